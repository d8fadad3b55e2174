"""A model that the user has converted and saved, in place of a new conversion."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.capture.base import Capture, Captured
from layer_tests.engine.capture.ir_damage import damage_of
from layer_tests.engine.capture.openvino_types import DTYPES
from layer_tests.inputs.workload import Call, Workload, parameters_of
from layer_tests.results.result import Stage

_SUPPLIED = {"position_ids", "beam_idx"}
PER_TOKEN = ("inputs_embeds", "token_type_ids")


@dataclass
class Stepped(Captured):
    """One call is several inferences, from a fresh state."""

    steps: Callable[..., list[torch.Tensor]] | None = None
    """It is given the function that makes one inference, the call, and such a function for each of `others`."""
    others: Sequence[Any] = ()
    """Further models that the steps run."""


@dataclass(frozen=True)
class SavedModel(Capture):
    """Its outputs come in the model's own order. Their names tell which of eager's they are."""

    path: str = ""
    decode: int | None = None
    """Each call holds a prompt and this many further tokens, which the model is given one by one."""

    def __call__(self, workload: Workload) -> Captured:
        progress.enter(Stage.CONVERT)
        model = read(self.path)
        ports = [Port.of(port, number) for number, port in enumerate(model.inputs)]
        logits = next((n for n, port in enumerate(model.outputs) if "logits" in port.names), 0)
        self.edit(model, workload)
        # Its weights are mapped from a file that the user may overwrite, so it is not cacheable.
        if self.decode is not None:
            return Stepped(model, cacheable=False, steps=functools.partial(_logits, ports, logits, self.decode))
        positions = bound(ports, workload.module, workload.calls[0])

        def feed(call: Call) -> list[torch.Tensor]:
            return [port.taking(call.tensors[at]) for port, at in zip(ports, positions, strict=True)]

        feed(workload.calls[0])
        return Captured(model, feed=feed, cacheable=False)

    def edit(self, model: Any, workload: Workload) -> None:
        """Changes the model in memory, to try a variant of it."""


def read(path: str, mapped: bool = True) -> Any:
    import openvino

    try:
        model = openvino.Core().read_model(path, config={} if mapped else {"ENABLE_MMAP": False})
    except RuntimeError as error:
        if damage := damage_of(Path(path)):
            raise ValueError(f"{damage}\n{type(error).__name__}: {error}") from None
        raise
    if not model.outputs:
        raise ValueError(damage_of(Path(path)) or f"{Path(path).name} has no outputs.")
    return model


@dataclass(frozen=True)
class Port:
    name: str
    names: frozenset[str]
    dtype: torch.dtype | None
    shape: Any

    @classmethod
    def of(cls, port: Any, number: int) -> "Port":
        name = max(sorted(port.names), key=str.isidentifier, default=str(number))
        return cls(name, frozenset(port.names), DTYPES.get(port.element_type.to_string()), port.partial_shape)

    def taking(self, tensor: torch.Tensor) -> torch.Tensor:
        fits = self.shape.compatible(type(self.shape)(list(tensor.shape)))
        if not tensor.is_complex() and not (fits and self.dtype in (None, tensor.dtype)):
            wanted, given = f"{self.dtype or 'any dtype'}{self.shape}", f"{tensor.dtype}{list(tensor.shape)}"
            raise ValueError(f"input {self.name!r} takes {wanted}, but {given} was given")
        return tensor


def bound(ports: Sequence[Port], module: Any, call: Call) -> list[int]:
    """For each input of the model, the position of its tensor: by name where that tells, else in order."""
    declared = parameters_of(module)
    arguments = dict(zip(declared, range(len(call.args)), strict=False)) | {name: name for name in call.kwargs}
    places = [place for place, leaf in call.leaves if isinstance(leaf, torch.Tensor)]
    # A tensor inside a dict goes by its key.
    known = {place[-1]: at for at, place in enumerate(places) if [p[-1] for p in places].count(place[-1]) == 1}
    known |= {name: places.index((key,)) for name, key in arguments.items() if (key,) in places}
    named = [next((known[name] for name in (port.name, *port.names) if name in known), None) for port in ports]
    rank = {key: declared.index(name) for name, key in arguments.items() if name in declared}
    left = sorted((at for at in range(len(places)) if at not in named), key=lambda at: rank.get(places[at][0], 1 << 30))
    unbound = [port for port, at in zip(ports, named, strict=True) if at is None]
    absent = ({*declared} | _SUPPLIED) - arguments.keys()
    if len(left) < len(unbound) or (len(unbound) < len(ports) and any(port.name in absent for port in unbound)):
        missing = [port.name for port in unbound]
        hint = " For a language model, decode=N (--decode N) supplies them." if "beam_idx" in missing else ""
        takes = ", ".join(port.name for port in ports)
        raise ValueError(f"these inputs are missing: {', '.join(missing)}. The saved model takes {takes}.{hint}")
    return [left.pop(0) if at is None else at for at in named]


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


def spans(length: int, steps: int) -> Iterator[tuple[int, int]]:
    """The prompt, and then each token."""
    ends = range(length - steps, length + 1)
    return zip([0, *ends], ends, strict=False)


def token_feed(ports: Sequence[Port], given: dict[str, torch.Tensor]) -> list[torch.Tensor]:
    if missing := [port.name for port in ports if port.names.isdisjoint(given)]:
        raise ValueError(f"these inputs are missing: {', '.join(missing)}. Name the folder that holds all parts.")
    tensors = (given[min(port.names & given.keys())] for port in ports)
    return [port.taking(each.to(port.dtype or each.dtype)) for port, each in zip(ports, tensors, strict=True)]


def _logits(ports: Sequence[Port], output: int, steps: int, infer: Any, call: Call) -> list[torch.Tensor]:
    ids, mask = call.args
    found = []
    for start, end in spans(ids.shape[1], steps):
        progress.enter(Stage.INFER)
        logits = infer(token_feed(ports, token_inputs(call, start, end)))[output]
        found.append(without_padding(logits, mask[:, start:end]))
    return found


def without_padding(logits: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """What a model predicts after a padding token is undefined."""
    return logits.masked_fill(mask[..., None] == 0, 0) if logits.shape[:-1] == mask.shape else logits
