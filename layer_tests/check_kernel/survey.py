"""In the worker: what can be learnt of the reference before the first case."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests.check_kernel import dimensions, gpu
from layer_tests.check_kernel.cases import Cases, KernelCase
from layer_tests.check_kernel.dimensions import Dimensions
from layer_tests.check_kernel.example import Example
from layer_tests.check_kernel.observer import NoBackward, ObservedReference, Observer, moved
from layer_tests.check_kernel.shipping import Shipped
from layer_tests.engine import progress
from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.workload import Call
from layer_tests.results.result import Stage
from layer_tests.support.torch_private import DispatchMode, tree_leaves
from layer_tests.support.torch_private.kernels import times_written


@dataclass
class ReferenceTraits:
    """The caller has what was learnt even if the worker then dies."""

    loaded: bool = False
    changed: tuple[int, ...] = ()
    differentiable: bool = False
    dimensions: Dimensions | None = None
    """Known once the reference has taken the example."""


class _Counting(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.made: list[int] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        self.made += [leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        return result


def survey(shipped: Shipped, example: Example, vary: bool) -> None:
    found = progress.track(ReferenceTraits())
    with progress.loading(Stage.REFERENCE):
        reference = shipped.open().reference
        gpu.exact_floats(example.roles)
        found.loaded = True

    def run(call: Call) -> tuple[list[torch.Size], tuple[int, ...]]:
        """The shapes of the outputs, and the sizes of all that was made."""
        progress.enter(Stage.REFERENCE)
        shapes = [tensor.shape for tensor in call.tensors]
        try:
            with torch.no_grad(), _Counting() as counting:
                outputs = flatten(call(reference))
        finally:
            gpu.settle()
        if shapes != [tensor.shape for tensor in call.tensors]:
            raise ValueError("the reference resizes an input")
        return [output.tensor.shape for output in outputs], tuple(counting.made)

    call = moved(example.call.copy(), example.roles)
    before = list(map(times_written, call.tensors))
    outputs, made = run(call)
    found.changed = tuple(
        at
        for at, (tensor, known) in enumerate(zip(call.tensors, example.call.tensors, strict=True))
        if times_written(tensor) != before[at] or not torch.equal(_bytes(tensor), _bytes(known))
    )
    roles = tuple(replace(role, writable=role.writable or at in found.changed) for at, role in enumerate(example.roles))
    if not outputs and not found.changed:
        raise ValueError("the reference returns no tensor and writes to no input")
    if any(role.gradient for role in roles):
        try:
            example.call.copy()(ObservedReference(shipped, Observer(roles, backward=True)))
            found.differentiable = True
        except NoBackward:
            pass
    found.dimensions = Dimensions(tuple(tuple(tensor.shape) for tensor in call.tensors))
    # A reference may ignore the buffer that the kernel fills, which must still have the result's shape.
    buffers = [
        (at, outputs.index(x.shape)) for at, x in enumerate(call.tensors) if roles[at].writable and x.shape in outputs
    ]

    def ask(some: Dimensions, sizes: tuple[int, ...]) -> tuple[int, ...] | None:
        resized = Cases(example, some).first_call(KernelCase(sizes))
        try:
            shapes, made = run(moved(resized.copy(), roles))
            return made if all(resized.tensors[at].shape == shapes[output] for at, output in buffers) else None
        except gpu.DeviceLost:
            raise
        except Exception:
            return None

    if vary:
        found.dimensions = dimensions.learn(example, made, ask)


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.cpu().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)
