"""A module with any number of inputs, which are read as their turn comes. A single input is a data set of one."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from layer_tests.inputs.workload import Call, Workload

NamedCall = tuple[str, Call]
_ONE_INPUT = tuple | list | Mapping | torch.Tensor | np.ndarray | Call | str | bytes


@dataclass(frozen=True)
class Batch:
    """Inputs that are checked together. Each batch begins with the first input, from which a model is converted."""

    workload: Workload
    start: int = 0
    """How many inputs the earlier batches have covered."""

    @property
    def own(self) -> slice:
        """The calls that no earlier batch has covered."""
        return slice(bool(self.start), None)

    def number_of(self, call: int) -> int:
        """Its place in the data set."""
        return call + self.start - 1 if self.start and call else call


@dataclass(frozen=True)
class DataSet:
    held: Workload
    """The module and the first inputs. These always run in order, through one model."""
    rest: Iterable[NamedCall] | None = None
    """It is read once."""
    count: int | None = None
    """Of all inputs, if that is known."""

    @classmethod
    def of(cls, module: Any, inputs: Any, more_inputs: Any = ()) -> "DataSet":
        """`inputs` is one input or an iterable of them, such as a DataLoader. A list as `more_inputs` is held whole."""
        is_many = isinstance(inputs, Iterable) and not isinstance(inputs, _ONE_INPUT)
        if isinstance(more_inputs, tuple | list) and not is_many:
            return cls(held := Workload.of(module, inputs, more_inputs), count=len(held.calls))
        if not isinstance(more_inputs, tuple | list) and (
            isinstance(more_inputs, _ONE_INPUT) or not isinstance(more_inputs, Iterable)
        ):
            kind = type(more_inputs).__name__
            raise TypeError(f"more_inputs must be a list of inputs, or another iterable of them, not {kind}")
        first = _named(inputs, "inputs", module) if is_many else [("inputs", Call.of(inputs))]
        sizes = [_length(inputs) if is_many else 1, _length(more_inputs)]
        count = None if None in sizes else sum(filter(None, sizes))
        return cls.of_calls(module, itertools.chain(first, _named(more_inputs, "more_inputs", module)), count)

    @classmethod
    def of_calls(cls, module: Any, calls: Iterable[NamedCall], count: int | None) -> "DataSet":
        rest = iter(calls)
        if (first := next(rest, None)) is None:
            raise ValueError("inputs is empty, so there is nothing to check")
        if count == 1:
            return cls(Workload.of(module, first[1]), count=1)
        return cls(Workload.of(module, first[1], names=[first[0]]), rest, count)

    def whole(self) -> Workload:
        return self.held if self.rest is None else self.held.joined(self.rest)

    def batches(self, share_of: Callable[[Call], float]) -> Iterator[Batch]:
        """`share_of` tells how much of a batch an input fills."""
        rest, start = iter(self.rest or ()), 0
        while True:
            filled, chosen = 0.0, []
            while filled < 1 and (named := next(rest, None)):
                filled += share_of(named[1])
                chosen.append(named)
            if start and not chosen:
                return
            yield Batch(self.held.joined(chosen), start)
            start += len(chosen) + (0 if start else len(self.held.calls))


def split(stacked: Call, rows: int | None) -> Iterator[Call]:
    """Along the first dimension, into inputs of so many rows. With None, each row loses that dimension."""
    parts = (tensor.unbind() if rows is None else tensor.split(rows) for tensor in stacked.tensors)
    return (stacked.with_tensors(tensors).copy() for tensors in zip(*parts, strict=True))


def _length(inputs: Any) -> int | None:
    try:
        return len(inputs) if isinstance(inputs, Sized) else None
    except TypeError:
        # A DataLoader has a length only if its data set has one.
        return None


def _named(inputs: Iterable[Any], argument: str, module: Any) -> Iterator[NamedCall]:
    for number, each in enumerate(inputs):
        # A copy, since a loader may fill the same tensors again.
        yield f"{argument}[{number}]", _without_label(Call.of(each), module).copy()


def _without_label(call: Call, module: Any) -> Call:
    """A loader of labelled data gives one value more than the module takes."""
    try:
        signature = inspect.signature(getattr(module, "forward", module))
    except (TypeError, ValueError):
        return call

    def takes(candidate: Call) -> bool:
        try:
            candidate(signature.bind)
        except TypeError:
            return False
        return True

    shorter = Call(call.args[:-1], {name: each for name, each in call.kwargs.items() if not name.startswith("label")})
    return shorter if not takes(call) and takes(shorter) else call
