"""Which of a program's values can tell anything. A random one may divide by nearly 0, or floor a number at an edge."""

import functools
import itertools
import math
from collections.abc import Mapping

import torch

from layer_tests.fuzz.operators import OPERATORS
from layer_tests.fuzz.program import Invalid, Program, Statement, Values, share_memory

# What a sound device's approximations may be off by in float32, where they are fused and reordered.
_LEAST_NOISE = 1e-5
# A difference counts if it is this many times what slight errors in each operation lead to.
_MARGIN = 8
# Below this, float32 holds every integer and no product of a few values overflows.
_LARGEST = 1e7
# Past it a device may compute anything, for which these stand in.
_ANYTHING = (0.0, 1.0, -1.0, 3e4, -3e4)
_DRAWS = 4
# Noise can part equal values, but cannot make others equal, as a device's rounding may.
_TESTS_OF_EQUALITY = {"eq", "ne", "bool", "type_as"}


def clearly_wrong(program: Program, precision: torch.dtype, outputs: Mapping[str, torch.Tensor]) -> set[str]:
    """In the worker: those of a device's outputs with an element that slight errors cannot have moved so far.

    Each element stands for itself, so one that lies at an edge, or depends on a NaN, does not excuse the others.
    """
    try:
        plain = program.run()
        allowed = _allowances(program, plain, precision)
    except Invalid:
        return set()
    return {
        label
        for label, name in program.labels.items()
        if label in outputs and _exceeds(outputs[label].double(), plain[name].double(), allowed[name])
    }


def _exceeds(got: torch.Tensor, wanted: torch.Tensor, allowed: torch.Tensor) -> bool:
    # A NaN or an infinity is wrong wherever the number is known at all.
    difference = torch.where(got.isfinite(), (got - wanted).abs(), wanted.abs().clamp(min=1))
    return bool((difference > allowed).any())


def _allowances(program: Program, plain: Values, precision: torch.dtype) -> Values:
    allowed = {name: torch.zeros_like(plain[name], dtype=torch.float64) for name in program.outputs}
    typical = {name: _typical_size(value, precision) for name, value in plain.items()}
    # Each draw is also made with the other sign and with the margin in it, to push a value across an edge nearby.
    for draw, strength in itertools.product(range(_DRAWS), (1, -1, _MARGIN, -_MARGIN)):
        run = program.run(_Noisy(precision, typical, draw, strength))
        for name, so_far in allowed.items():
            moved = (run[name].double() - plain[name].double()).abs().nan_to_num(math.inf, math.inf)
            allowed[name] = so_far.maximum(moved * _MARGIN / abs(strength))
    unknown = _unknown(program, plain, precision)
    by_element = _TESTS_OF_EQUALITY.isdisjoint(step.operator for step in program.steps)
    for name, each in allowed.items():
        # Even what is only copied is rounded, if it is wider than the device's type.
        least = plain[name].double().abs() * torch.finfo(precision).eps * plain[name].is_floating_point()
        each = each.maximum(least).masked_fill(unknown[name], math.inf)
        allowed[name] = each if by_element else each.max()
    return allowed


def _unknown(program: Program, plain: Values, precision: torch.dtype) -> Values:
    """For each output, the elements that depend on a value which is huge or not finite."""
    generator = torch.Generator().manual_seed(0)

    def replaced(anything: float, step: Statement, values: Values) -> torch.Tensor:
        value = step.compute(values)
        if not (wild := _is_wild(value, precision)).any():
            return value
        other = torch.where(wild, (anything * _shares(value, generator)).to(value.dtype), value)
        return value.copy_(other) if step.writes else other

    runs = [program.run(functools.partial(replaced, each)) for each in _ANYTHING]
    return {name: torch.stack([run[name] != plain[name] for run in runs]).any(0) for name in program.outputs}


def _typical_size(tensor: torch.Tensor, precision: torch.dtype) -> float:
    """Each value counts once, or a mask's -10000 would be typical."""
    sizes = tensor[~_is_wild(tensor, precision)].double().abs().unique()
    return max(0.1, float(sizes.median())) if len(sizes) else 0.1


def _is_wild(tensor: torch.Tensor, precision: torch.dtype) -> torch.Tensor:
    return ~(tensor.double().abs() < min(_LARGEST, torch.finfo(precision).max))


def _shares(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return 0.5 + torch.rand(like.shape, generator=generator) / 2


class _Noisy:
    def __init__(self, precision: torch.dtype, typical: Mapping[str, float], draw: int, strength: int) -> None:
        self._least = max(_LEAST_NOISE, torch.finfo(precision).eps)
        self._typical, self._strength, self._generator = typical, strength, torch.Generator().manual_seed(draw)

    def __call__(self, step: Statement, values: Values) -> torch.Tensor:
        # A device that computes in a narrow type rounds even what it only moves.
        if OPERATORS[step.operator].exact and (self._least == _LEAST_NOISE or _is_view(step, values)):
            return step.compute(values)
        read = step.operands[step.writes :]
        value = step.compute(values | {name: self._moved(name, values[name]) for name in read})
        moved = self._moved(step.name, value)
        return value.copy_(moved) if step.writes else moved

    def _moved(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        # Small elements are as a rule the result of cancellation, and have the error of the large ones.
        size = tensor.double().abs() + self._typical[name]
        noise = (torch.randint(2, tensor.shape, generator=self._generator) * 2 - 1) * _shares(tensor, self._generator)
        share = self._strength * max(self._least, torch.finfo(tensor.dtype).eps)
        return torch.empty_like(tensor).copy_(tensor + share * noise * size)


def _is_view(step: Statement, values: Values) -> bool:
    value = step.compute(values)
    return any(share_memory(value, values[name]) for name in step.operands)
