"""Which of a program's values can tell anything. A random one may divide by nearly 0, or floor a number at an edge."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import torch

from layer_tests.engine.judge.sensitivity import MARGIN, allowance, exceeds
from layer_tests.fuzz.operators import OPERATORS
from layer_tests.fuzz.program import Invalid, Program, Tensors, share_memory
from layer_tests.graph import Node
from layer_tests.support.torch_private import tree_leaves

# What a sound device's approximations may be off by in float32, where they are fused and reordered.
_LEAST_NOISE = 1e-5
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
    got = ((label, value) for label, value in program.labels.items() if label in outputs)
    return {label for label, value in got if exceeds(plain[value], outputs[label], allowed[value])}


def _allowances(program: Program, plain: Tensors, precision: torch.dtype) -> Tensors:
    typical = {value: _typical_size(tensor, precision) for value, tensor in plain.items()}
    # Each draw is also made with the other sign and with the margin in it, to push a value across an edge nearby.
    draws = itertools.product(range(_DRAWS), (1, -1, MARGIN, -MARGIN))
    noisy = [(program.run(_Noisy(program, precision, typical, draw, strength)), strength) for draw, strength in draws]
    arbitrary, allowed = _arbitrary_runs(program, precision), {}
    for value in program.graph.outputs:
        moved = [(run[value], strength) for run, strength in noisy]
        each = allowance(plain[value], moved, [run[value] for run in arbitrary], precision)
        allowed[value] = each if _TESTS_OF_EQUALITY.isdisjoint(program.operators) else each.max()
    return allowed


def _arbitrary_runs(program: Program, precision: torch.dtype) -> list[Tensors]:
    """With other values in the place of those that are huge or not finite."""
    generator = torch.Generator().manual_seed(0)

    def replaced(anything: float, node: Node, values: Mapping[int, Any]) -> Any:
        result = program.compute(node, values)
        if not isinstance(result, torch.Tensor) or not (wild := _is_wild(result, precision)).any():
            return result
        other = torch.where(wild, (anything * _shares(result, generator)).to(result.dtype), result)
        return result.copy_(other) if node.writes else other

    return [program.run(functools.partial(replaced, each)) for each in _ANYTHING]


def _typical_size(tensor: torch.Tensor, precision: torch.dtype) -> float:
    """Each value counts once, or a mask's -10000 would be typical."""
    sizes = tensor[~_is_wild(tensor, precision)].double().abs().unique()
    return max(0.1, float(sizes.median())) if len(sizes) else 0.1


def _is_wild(tensor: torch.Tensor, precision: torch.dtype) -> torch.Tensor:
    return ~(tensor.double().abs() < min(_LARGEST, torch.finfo(precision).max))


def _shares(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return 0.5 + torch.rand(like.shape, generator=generator) / 2


class _Noisy:
    def __init__(
        self, program: Program, precision: torch.dtype, typical: Mapping[int, float], draw: int, strength: int
    ) -> None:
        self._program, self._least = program, max(_LEAST_NOISE, torch.finfo(precision).eps)
        self._typical, self._strength, self._generator = typical, strength, torch.Generator().manual_seed(draw)

    def __call__(self, node: Node, values: Mapping[int, Any]) -> Any:
        if not self._rounds(node, values):
            return self._program.compute(node, values)
        read = (value for value in node.reads if value in self._typical and value not in node.writes)
        result = self._program.compute(node, {**values, **{value: self._moved(value, values[value]) for value in read}})
        if not isinstance(result, torch.Tensor):
            return result
        moved = self._moved(node.outputs[0], result)
        return result.copy_(moved) if node.writes else moved

    def _rounds(self, node: Node, values: Mapping[int, Any]) -> bool:
        graph = self._program.graph
        if not (step := graph.step_at.get(graph.producers[node.outputs[0]])):
            return False
        if not OPERATORS[self._program.operator(step)].exact:
            return True
        # A device that computes in a narrow type rounds even what it only moves.
        return self._least > _LEAST_NOISE and not self._is_view(node, values)

    def _is_view(self, node: Node, values: Mapping[int, Any]) -> bool:
        results, taken = tree_leaves(self._program.compute(node, values)), tree_leaves([values[v] for v in node.reads])
        return any(share_memory(result, each) for result in results for each in taken)

    def _moved(self, value: int, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        # Small elements are as a rule the result of cancellation, and have the error of the large ones.
        size = tensor.double().abs() + self._typical[value]
        noise = (torch.randint(2, tensor.shape, generator=self._generator) * 2 - 1) * _shares(tensor, self._generator)
        share = self._strength * max(self._least, torch.finfo(tensor.dtype).eps)
        return torch.empty_like(tensor).copy_(tensor + share * noise * size)
