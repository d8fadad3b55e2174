"""In the worker: what can be learnt of the reference before the first case."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests.check_kernel import dimensions, gpu
from layer_tests.check_kernel.cases import Cases, KernelCase
from layer_tests.check_kernel.dimensions import Dimensions
from layer_tests.check_kernel.example import Example
from layer_tests.check_kernel.lateness import lazy_classes
from layer_tests.check_kernel.observer import Observer, moved, parameter_name
from layer_tests.check_kernel.parameters import is_copy, module_of, paired, trainable
from layer_tests.check_kernel.shipping import Functions, Shipped
from layer_tests.engine import progress
from layer_tests.engine.worker.server import imported
from layer_tests.inputs.home import at_home_on
from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.workload import Call
from layer_tests.results.result import Stage
from layer_tests.support.torch_private import DispatchMode, tree_leaves
from layer_tests.support.torch_private.kernels import times_written


@dataclass
class ReferenceTraits:
    """The caller has what was learnt even if the worker then dies."""

    loaded: bool = False
    imports: tuple[str, ...] = ()
    """What the worker has needed for that."""
    changed: tuple[int, ...] = ()
    differentiable: bool = False
    parameters: tuple[tuple[str, str], ...] = ()
    subclasses: frozenset[str] = frozenset()
    """These two are as in `Observer`."""
    unpaired: tuple[str, ...] = ()
    """The parameters that have a gradient, and no twin in the kernel."""
    dimensions: Dimensions | None = None
    """Known once the reference has taken the example."""


class Counting(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.made: list[int] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        self.made += [leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        return result


def survey(shipped: Shipped, example: Example, vary: bool, with_triton: bool = False) -> None:
    found = progress.track(ReferenceTraits())
    with progress.loading(Stage.REFERENCE):
        with gpu.waking(example.device, with_triton):
            reference = shipped.open().reference
        gpu.exact_floats(example.roles)
        found.loaded, found.imports = True, tuple(imported())

    def run(call: Call) -> tuple[list[torch.Size], tuple[int, ...]]:
        """The shapes of the outputs, and the sizes of all that was made."""
        progress.enter(Stage.REFERENCE)
        shapes = [tensor.shape for tensor in call.tensors]
        try:
            with torch.no_grad(), Counting() as counting:
                outputs = flatten(call(reference))
        finally:
            gpu.settle()
        if shapes != [tensor.shape for tensor in call.tensors]:
            raise ValueError("the reference resizes an input")
        found.subclasses |= lazy_classes(outputs)
        return [output.tensor.shape for output in outputs], tuple(counting.made)

    call = moved(example.call, example.roles).copy()
    before = list(map(times_written, call.tensors))
    outputs, made = run(call)
    found.changed = tuple(
        at
        for at, (tensor, known) in enumerate(zip(call.tensors, example.call.tensors, strict=True))
        if times_written(tensor) != before[at] or not torch.equal(_bytes(tensor), _bytes(known.to(tensor.device)))
    )
    roles = tuple(replace(role, writable=role.writable or at in found.changed) for at, role in enumerate(example.roles))
    if not outputs and not found.changed:
        raise ValueError("the reference returns no tensor and writes to no input")
    _learn_gradients(found, shipped.open(), example.call, Observer(roles))
    found.dimensions = Dimensions(tuple(tuple(tensor.shape) for tensor in call.tensors))
    # A reference may ignore the buffer that the kernel fills, which must still have the result's shape.
    buffers = [
        (at, outputs.index(x.shape)) for at, x in enumerate(call.tensors) if roles[at].writable and x.shape in outputs
    ]

    def ask(some: Dimensions, sizes: tuple[int, ...]) -> tuple[int, ...] | None:
        cases, case = Cases(example, some), KernelCase(sizes)
        with at_home_on(cases.device_of(case)):
            resized = cases.first_call(case)
        try:
            shapes, made = run(moved(resized.copy(), roles))
            return made if all(resized.tensors[at].shape == shapes[output] for at, output in buffers) else None
        except gpu.DeviceLost:
            raise
        except Exception:
            return None

    if vary:
        found.dimensions = dimensions.learn(example, made, ask)


def _learn_gradients(found: ReferenceTraits, functions: Functions, call: Call, observer: Observer) -> None:
    module = module_of(functions.kernel)
    trains = not observer.only_parameters or (module is not None and module.training)
    own = trainable(functions.reference) if trains else {}
    if observer.only_parameters and not own:
        return
    observer = replace(observer, parameters=tuple((name, name) for name in own))
    try:
        gradients = observer.gradients(functions.reference, moved(call, observer.roles).copy(), torch.Tensor.to, False)
    except RuntimeError:
        # A module that is meant for inference may have no backward pass.
        if observer.only_parameters:
            return
        raise
    finally:
        gpu.settle()
    connected = {name for name, (_, gradient) in gradients[1].items() if gradient is not None}
    own = {name: each for name, each in own.items() if parameter_name(name) in connected}
    twins = paired(own, trainable(functions.kernel), is_copy)
    found.parameters, found.unpaired = tuple(twins.items()), tuple(name for name in own if name not in twins)
    found.differentiable = bool(twins) or any(role.name in connected for role in observer.roles)


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)
