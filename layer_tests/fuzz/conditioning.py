"""Whether a program's values can tell anything. A random one may divide by nearly 0, or floor a number at an edge."""

import math

import torch

from layer_tests.fuzz.operators import OPERATORS
from layer_tests.fuzz.program import Invalid, Program, Statement, Values, share_memory

# What a sound device's approximations may be off by in float32, where they are fused and reordered.
_LEAST_NOISE = 1e-5
# Below this, float32 holds every integer and no product of a few values overflows.
_LARGEST = 1e7
_DRAWS = 3


def sensitivity(program: Program, precision: torch.dtype) -> dict[str, float]:
    """In the worker: how far each output moves when every inexact operation is slightly off.

    It is infinite if any value on the way is not finite or is huge, since a device may then compute anything.
    """
    try:
        plain = program.run(_bounded)
        # Each draw is also made with the other sign, so that a value at an edge is pushed across it.
        runs = [program.run(_Noisy(precision, seed, sign)) for seed in range(_DRAWS) for sign in (1, -1)]
    except Invalid:
        return dict.fromkeys(program.labels, math.inf)
    return {
        label: max(float((run[name].double() - plain[name].double()).abs().max()) for run in runs)
        for label, name in program.labels.items()
    }


def _bounded(step: Statement, values: Values) -> torch.Tensor:
    value = step.compute(values)
    if not all(
        bool((each.double().abs() < _LARGEST).all()) for each in (value, *map(values.__getitem__, step.operands))
    ):
        raise Invalid("a value is huge, or not finite")
    return value


class _Noisy:
    def __init__(self, precision: torch.dtype, seed: int, sign: int) -> None:
        self._least = max(_LEAST_NOISE, torch.finfo(precision).eps)
        self._sign, self._generator = sign, torch.Generator().manual_seed(seed)

    def __call__(self, step: Statement, values: Values) -> torch.Tensor:
        # A device that computes in a narrow type rounds even what it only moves.
        if OPERATORS[step.operator].exact and (self._least == _LEAST_NOISE or _is_view(step, values)):
            return _bounded(step, values)
        read = step.operands[step.writes :]
        value = _bounded(step, values | {name: self._moved(values[name]) for name in read})
        return value.copy_(self._moved(value)) if step.writes else self._moved(value)

    def _moved(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        # Small elements are as a rule the result of cancellation, and have the error of the large ones.
        size = tensor.double().abs()
        size += max(0.1, float(size.median()))
        noise = torch.randint(2, tensor.shape, generator=self._generator) * 2 - 1
        noise = noise * (0.5 + torch.rand(tensor.shape, generator=self._generator) / 2)
        share = self._sign * max(self._least, torch.finfo(tensor.dtype).eps)
        return torch.empty_like(tensor).copy_(tensor + share * noise * size)


def _is_view(step: Statement, values: Values) -> bool:
    value = step.compute(values)
    return any(share_memory(value, values[name]) for name in step.operands)
