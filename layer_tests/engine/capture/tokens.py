"""A saved language model, given a prompt and then one token at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.capture.ports import Port
from layer_tests.inputs.workload import Call
from layer_tests.results.result import Stage

PER_TOKEN = ("inputs_embeds", "token_type_ids")
PAST, _PRESENT = "past_key_values.", "present."
"""How the names of a cache begin, where that is no state but goes in and out."""

Infer = Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]


@dataclass(frozen=True)
class Stepper:
    ports: Sequence[Port]
    outputs: Sequence[str]
    is_stateful: bool

    @classmethod
    def of(cls, model: Any) -> "Stepper":
        ports = [Port.of(port, number) for number, port in enumerate(model.inputs)]
        names = [
            min(port.names, key=lambda name: (name != "logits", not name.startswith(_PRESENT)), default="")
            for port in model.outputs
        ]
        return cls(ports, names, bool(model.get_variables()))

    def logits(self, steps: int, infer: Infer, call: Call) -> list[torch.Tensor]:
        """Of the prompt and of each step."""
        length = call.args[0].shape[1]
        if self.is_stateful:
            return [self.step(infer, call, *span, {}) for span in spans(length, steps)]
        if known := cached(call):
            # It was made for the steps after the prompt, so it takes only one token at a time.
            cache: dict[str, torch.Tensor] = {}
            later = torch.cat([self.step(infer, call, at, at + 1, cache) for at in range(known, length)], 1)
            every = torch.nn.functional.pad(later, (0, 0, known, 0))
        else:
            every = self.step(infer, call, 0, length, {})
        return [every[:, start:end] for start, end in spans(length, steps)]

    def step(self, infer: Infer, call: Call, start: int, end: int, cache: dict[str, torch.Tensor]) -> torch.Tensor:
        """The logits of these tokens. It updates `cache`."""
        progress.enter(Stage.INFER)
        got = dict(zip(self.outputs, outputs := infer(self.feed(token_inputs(call, start, end) | cache)), strict=False))
        cache |= {PAST + name.removeprefix(_PRESENT): x for name, x in got.items() if name.startswith(_PRESENT)}
        return without_padding(got.get("logits", outputs[0]), call.args[1][:, start:end])

    def feed(self, given: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        if missing := [port.name for port in self.ports if port.names.isdisjoint(given)]:
            raise ValueError(f"these inputs are missing: {', '.join(missing)}. Name the folder that holds all parts.")
        tensors = (given[min(port.names & given.keys())] for port in self.ports)
        return [port.taking(each.to(port.dtype or each.dtype)) for port, each in zip(self.ports, tensors, strict=True)]


def token_inputs(call: Call, start: int, end: int) -> dict[str, torch.Tensor]:
    """What a language model is given for the tokens from `start` to `end`, as `generate` makes it."""
    ids, mask = call.args
    return {
        **{name: each[:, start:end] if name in PER_TOKEN else each for name, each in call.kwargs.items()},
        "input_ids": ids[:, start:end],
        "attention_mask": mask[:, :end],
        "position_ids": (mask.long().cumsum(-1) - 1).clamp(min=0)[:, start:end],
        "beam_idx": torch.arange(len(ids), dtype=torch.int32),
        "cache_position": torch.arange(start, end),
    }


def cached(call: Call) -> int:
    """For how many of its tokens a call brings the cache. The logits of those count as 0."""
    first = call.kwargs.get(f"{PAST}0.decoder.key")
    return 0 if first is None else first.shape[2]


def spans(length: int, steps: int) -> Iterator[tuple[int, int]]:
    """The prompt, and then each token."""
    ends = range(length - steps, length + 1)
    return zip([0, *ends], ends, strict=False)


def without_padding(logits: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """What a model predicts after a padding token is undefined."""
    return logits.masked_fill(mask[..., None] == 0, 0) if logits.shape[:-1] == mask.shape else logits
