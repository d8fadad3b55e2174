"""A causal language model as a module whose outputs are the logits of each step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.capture.tokens import PER_TOKEN, cached, spans, token_inputs, without_padding
from layer_tests.engine.judge.similarity import similarity
from layer_tests.engine.reference.eager import Fresh
from layer_tests.engine.reference.evaluation import evaluating
from layer_tests.inputs.outputs import Outputs, flatten, name_of
from layer_tests.inputs.workload import Call, parameters_of
from layer_tests.results.measures import Decoding
from layer_tests.results.result import Result, Stage

_OF_THE_ENCODER = ("encoder_hidden_states", "encoder_attention_mask")
_OF_TOKENS = frozenset({"input_ids", "attention_mask", "position_ids", "beam_idx"})
KNOWN_INPUTS = _OF_TOKENS | {"cache_position", *_OF_THE_ENCODER, *PER_TOKEN}
# transformers has had both names.
_CACHE_NAMES = ("past_key_values", "cache")


class Decoder(torch.nn.Module):
    """It takes the prompt with the tokens that follow, and computes all in one pass: the reference needs no cache.

    By keyword it also takes what an encoder has given, or the embeddings of the tokens where these hold an image.
    """

    def __init__(self, model: Any, steps: int, positions: bool) -> None:
        """Without `positions` the saved model counts them itself, and so must this."""
        super().__init__()
        self.model, self.steps = model, steps
        self.training = False
        self._names = (_OF_TOKENS - {"input_ids"} - (set() if positions else {"position_ids"})) & {
            *parameters_of(model)
        }
        self.cache_name = next((name for name in _CACHE_NAMES if {"use_cache", name} <= {*parameters_of(model)}), None)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, **context: torch.Tensor) -> dict[str, torch.Tensor]:
        call = Call((ids, mask), context)
        judged = mask * (torch.arange(ids.shape[1]) >= cached(call))
        logits = without_padding(self._run(call, 0, ids.shape[1], use_cache=False)[0], judged)
        return {_title(n): logits[:, start:end] for n, (start, end) in enumerate(spans(ids.shape[1], self.steps))}

    def continued(self, prompt: Call) -> Call:
        """With the tokens that eager chooses next."""
        ids, mask = (torch.nn.functional.pad(each, (0, self.steps), value=1) for each in prompt.args)
        with evaluating():
            context = self.extended(prompt.kwargs, ids)
            steps = self.each(ids, mask, **context)
            for end, logits in zip(range(ids.shape[1] - self.steps, ids.shape[1]), steps, strict=False):
                progress.enter(Stage.REFERENCE)
                ids[:, end] = logits[:, -1].argmax(-1)
                if "inputs_embeds" in context:
                    context["inputs_embeds"][:, end] = self.model.get_input_embeddings()(ids[:, end])
        return Call((ids, mask), context)

    def extended(self, context: Mapping[str, torch.Tensor], ids: torch.Tensor) -> dict[str, torch.Tensor]:
        """What comes with a prompt, for the tokens that follow it too."""
        later = ids[:, ids.shape[1] - self.steps :]
        more = {"token_type_ids": torch.zeros_like(later)}
        if "inputs_embeds" in context and self.steps:
            more["inputs_embeds"] = self.model.get_input_embeddings()(later)
        return {name: torch.cat([each, more[name]], 1) if name in more else each for name, each in context.items()}

    def each(self, ids: torch.Tensor, mask: torch.Tensor, **context: torch.Tensor) -> Iterator[torch.Tensor]:
        """The logits of one step after another, through the model's own cache if it has one."""
        known = cached(call := Call((ids, mask), context))

        def steps(cache: Any) -> Iterator[torch.Tensor]:
            for start, end in spans(ids.shape[1], self.steps):
                logits, cache = self._run(call, 0 if cache is None else start or known, end, True, cache)
                yield logits

        # The tokens whose cache the saved model is given belong to no step, so they run at once.
        return steps(self._run(call, 0, known, use_cache=True)[1] if known else None)

    def _run(self, call: Call, start: int, end: int, use_cache: bool, cache: Any = None) -> tuple[torch.Tensor, Any]:
        given = token_inputs(call, start, end)
        own = {"use_cache": use_cache, self.cache_name: cache} if self.cache_name else {}
        states, seen = map(given.get, _OF_THE_ENCODER)
        if states is not None:
            own |= {} if seen is None else {"attention_mask": seen}
            result = self.model(decoder_input_ids=given["input_ids"], encoder_outputs=(states,), **own)
        else:
            own |= {name: given[name] for name in (*self._names, *PER_TOKEN) if name in given}
            result = self.model(**own) if "inputs_embeds" in own else self.model(given["input_ids"], **own)
        named = result if isinstance(result, Mapping) else {}
        logits = named["logits"] if "logits" in named else flatten(result)[0].tensor
        if logits.shape[:-1] != given["input_ids"].shape:
            raise ValueError(f"it must return logits for each token, and returns a tensor of {list(logits.shape)}")
        return logits, named.get(self.cache_name)


def unwrapped(module: Any) -> Any:
    """The user's module, to which paths refer."""
    module = module.model if isinstance(module, Decoder) else module
    return getattr(module, "__self__", module)


def prompt_of(call: Call, module: Any) -> Call:
    """Its tokens and its mask."""
    given = dict(zip(["input_ids", *parameters_of(module)[1:]], call.args, strict=False)) | call.kwargs
    ids = given.get("input_ids", next(iter(call.tensors), None))
    if not isinstance(ids, torch.Tensor) or ids.dim() != 2 or ids.is_floating_point() or not ids.numel():
        raise ValueError("with decode, each input is a prompt: input_ids, as integers of the shape [batch, tokens]")
    mask = torch.ones_like(ids) if given.get("attention_mask") is None else given["attention_mask"]
    if mask.shape != ids.shape:
        raise ValueError(f"attention_mask has the shape {list(mask.shape)}, but input_ids {list(ids.shape)}")
    kept = (*_OF_THE_ENCODER, *(PER_TOKEN if "inputs_embeds" in given else ()))
    return Call((ids.long(), mask.long()), {name: given[name] for name in kept if name in given})


def continued(fresh: Fresh) -> tuple[Call, ...]:
    """In the worker."""
    with progress.loading(Stage.REFERENCE):
        workload = fresh().ready()
    return tuple(map(workload.module.continued, workload.calls))


def differing_tokens(wanted: Outputs, got: Outputs) -> tuple[int, int]:
    """How many tokens are chosen in one prompt's steps, and how many of them differ."""
    total = differing = 0
    for one, other in zip(wanted, got, strict=False):
        if one.tensor.shape == other.tensor.shape:
            found = similarity(*(replace(each, place=(), tensor=each.tensor[:, -1]) for each in (one, other)))
            total, differing = total + found.rows, differing + found.rows - found.rows_agreeing
    return total, differing


def without_first_position(wanted: Outputs, got: Outputs) -> tuple[Outputs, Outputs]:
    """A language model keeps huge values there, which rounding ruins. Generation reads only the prompt's last."""
    # The logits of padding are 0.
    position = wanted[0].tensor.ne(0).any(-1, keepdim=True).cumsum(1)
    is_unread = position == 1
    is_unread[:, -1] = False
    ours, theirs = ((replace(x[0], tensor=x[0].tensor.masked_fill(is_unread, 0)), *x[1:]) for x in (wanted, got))
    return ours, theirs


def first_wrong(result: Result, steps: int) -> tuple[int, int, str] | None:
    """The first step that the judge refuses, with its call and its message."""
    numbers = {name_of((_title(step),)): step for step in range(steps + 1)}
    return min(
        ((numbers[row.name], row.call, row.message) for row in result.outputs if row.status.failed), default=None
    )


def told(result: Result, steps: int, wrong: int | None, counts: Sequence[tuple[int, int]]) -> Result:
    tokens, differing = (sum(column) for column in zip(*counts, strict=True))
    lines = [result.message, f"Over the prompt and {steps} steps, {differing} of {tokens} top tokens differ."]
    if wrong is not None:
        before = "the prompt" if not wrong else "the prompt is right" if wrong == 1 else "all before it is right"
        lines.insert(0, f"The first step that is wrong is step {wrong} ({before}).")
    return replace(result, message="\n".join(filter(None, lines)), decoding=Decoding(steps, wrong, tokens, differing))


def _title(step: int) -> str:
    return f"logits of step {step}"
