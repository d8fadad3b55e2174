"""Writes into the inputs. Eager's caller sees them, and a converted model's caller does not."""

from collections.abc import Callable
from typing import Any

import torch

from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.workload import Workload
from layer_tests.support.torch_private import writes_to

_NOTE = "The module writes into {}, and a converted model does not. If you need the new values, return them."


class InputWrites:
    def __init__(self, workload: Workload) -> None:
        """Before any of its calls is made."""
        self._calls = enumerate([[(tensor, writes_to(tensor)) for tensor in call.tensors] for call in workload.calls])
        self._names = workload.input_names
        self._written: dict[tuple[int, int], torch.Tensor] = {}

    def after_call(self, result: Any) -> None:
        number, tensors = next(self._calls)
        for position, (tensor, count) in enumerate(tensors):
            if writes_to(tensor) != count and not any(_covers(each.tensor, tensor) for each in flatten(result)):
                self._written[number, position] = tensor

    def notes(self, fresh: Callable[[], Workload]) -> list[str]:
        """A write that leaves the values as they were does not count."""
        before = fresh().calls if self._written else ()
        changed = (at for (call, at), now in self._written.items() if not _same(before[call].tensors[at], now))
        names = dict.fromkeys(self._names[at] for at in changed)
        return [_NOTE.format(f"its input{'s' * (len(names) > 1)} {', '.join(names)}")] if names else []


def _covers(output: torch.Tensor, given: torch.Tensor) -> bool:
    if output is given or output.layout != torch.strided or output.numel() != given.numel():
        return output is given
    return _same(output.reshape(given.shape), given)


def _same(one: torch.Tensor, other: torch.Tensor) -> bool:
    if one.layout != torch.strided or (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    return bool(((one == other) | ((one != one) & (other != other))).all())
