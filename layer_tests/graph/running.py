"""Runs a graph, in Python or in TorchScript, so that OpenVINO meets the very nodes that it met in the whole model."""

import builtins
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from layer_tests.graph.graph import Graph, Node, Ref, ScriptConstant
from layer_tests.support.torch_private import tree_map
from layer_tests.support.torch_private.graphs import function_of, insert_number_as_tensor, new_graph, script_type

Compute = Callable[[Node, Mapping[int, Any]], Any]
"""Gives a node's result from the values so far."""

_MODULES = {"operator": operator, "math": math, "builtins": builtins, "torch": torch, "F": torch.nn.functional}
_UNPACKING = ("prim.ListUnpack", "prim.TupleUnpack")
_PRIMITIVES: dict[str, Callable[..., Any]] = {
    "prim.ListConstruct": lambda *items: list(items),
    "prim.TupleConstruct": lambda *items: items,
    "prim.NumToTensor.Scalar": torch.tensor,
    **dict.fromkeys(_UNPACKING, lambda items: items),
}


@functools.cache
def named(op: str) -> Any:
    """What a node's `op` stands for. A name that begins with no module of Python's is one in `torch.ops`."""
    if op in _PRIMITIVES:
        return _PRIMITIVES[op]
    first, *rest = op.split(".")
    return functools.reduce(getattr, rest, _MODULES[first] if first in _MODULES else getattr(torch.ops, first))


def call(node: Node, values: Mapping[int, Any], device: torch.device | None = None) -> Any:
    """One node's result. `device` takes the place of any that the node names."""

    def argument(leaf: Any) -> Any:
        leaf = leaf.value if isinstance(leaf, ScriptConstant) else leaf
        if isinstance(leaf, Ref):
            return values[leaf.value]
        return device if device and isinstance(leaf, torch.device) else leaf

    args, kwargs = tree_map(argument, (node.args, node.kwargs))
    return named(node.op)(*args, **kwargs)


def run(graph: Graph, inputs: Sequence[Any], compute: Compute = call) -> tuple[Any, ...]:
    """Its outputs, node by node in Python. Each other value is let go after its last use."""
    values: dict[int, Any] = {**graph.weights, **dict(zip(graph.inputs, inputs, strict=True))}
    last_use = {value: position for position, node in enumerate(graph.nodes) for value in node.reads}
    last_use |= dict.fromkeys(graph.outputs, len(graph.nodes))
    for position, node in enumerate(graph.nodes):
        result = compute(node, values)
        several = node.op in _UNPACKING or len(node.outputs) > 1
        values.update(zip(node.outputs, result if several else [result], strict=False))
        for value in node.reads:
            if last_use[value] == position:
                del values[value]
    return tuple(values[value] for value in graph.outputs)


class GraphModule(torch.nn.Module):
    """A graph as a module, which the engine can check like any other."""

    def __init__(self, graph: Graph, in_python: bool = False) -> None:
        """`in_python` makes the calls from Python even where they came from TorchScript, so that they can be seen."""
        super().__init__()
        self.training = False
        graph = graph.trimmed()
        self._held = sorted(graph.weights)
        for value in self._held:
            self.register_buffer(f"weight_{value}", graph.weights[value].detach())
        in_python = in_python and all(node.op in _PRIMITIVES or not node.op.startswith("prim.") for node in graph.nodes)
        # The weights come after the inputs, from the buffers, which a capture or a move to a device may replace.
        inputs, scripted = (*graph.inputs, *self._held), graph.scripted and not in_python
        self._graph = replace(graph, inputs=inputs, weights={}, scripted=scripted)
        self._function: Any = None
        self._anchor = _Anchor(torch.empty(1, device="cpu"))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        tensors = (*inputs, *(getattr(self, f"weight_{value}") for value in self._held))
        if not self._graph.scripted:
            return run(self._graph, tensors, functools.partial(call, device=self._anchor.device))
        if self._function is None:
            # Kept, because a trace refers to the function without owning it.
            self._function = _ScriptBuilder(self._graph, self._anchor.device).function()
        with torch.jit.optimized_execution(False):
            return tuple(_run_script(self._function, *tensors))


class _Anchor:
    """Knows the device on which a payload was opened, and is no part of a module's state."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self.device = tensor, tensor.device

    def __reduce__(self) -> tuple[Any, ...]:
        return _Anchor, (self._tensor,)


@torch.overrides.wrap_torch_function(lambda function, *tensors: tensors)
def _run_script(function: Any, *tensors: torch.Tensor) -> Any:
    """Whoever records torch's calls would miss TorchScript's, and take its results for constants."""
    return function(*tensors)


class _ScriptBuilder:
    def __init__(self, graph: Graph, device: torch.device) -> None:
        self._graph, self._device, self._script = graph, device, new_graph()
        self._values: dict[int, Any] = {value: self._script.addInput() for value in graph.inputs}

    def function(self) -> Any:
        for node in self._graph.nodes:
            self._add(node)
        return function_of(self._script, [self._values[value] for value in self._graph.outputs])

    def _add(self, node: Node) -> None:
        inputs = [self._argument(each) for each in (*node.args, *node.kwargs.values())]
        made = self._script.insertNode(self._script.create(node.family.replace(".", "::"), inputs, len(node.outputs)))
        for body in node.bodies:
            inner = made.addBlock()
            self._define(body.inputs, [inner.addInputToBlock() for _ in body.inputs])
            with self._script.insert_point_guard(inner):
                for each in body.nodes:
                    self._add(each)
                for output in body.outputs:
                    inner.registerOutput(self._argument(output))
        self._define(node.outputs, list(made.outputs()))

    def _define(self, numbers: Sequence[int], values: Sequence[Any]) -> None:
        for number, value in zip(numbers, values, strict=True):
            self._values[number] = value.setType(script_type(self._graph.types[number]))

    def _argument(self, argument: Ref | ScriptConstant) -> Any:
        if isinstance(argument, Ref):
            return self._values[argument.value]
        value, spec = argument.value, argument.type
        if spec[0] == "TensorType" and not isinstance(value, torch.Tensor):
            return insert_number_as_tensor(self._script, value)
        if spec[0] == "ListType":
            items = [self._argument(ScriptConstant(item, spec[1])) for item in value]
            made = self._script.insertNode(self._script.create("prim::ListConstruct", items, 1))
            return made.output().setType(script_type(spec))
        return self._script.insertConstant(self._device if isinstance(value, torch.device) else value)
