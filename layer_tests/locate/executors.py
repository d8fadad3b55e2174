"""Two ways to run a subgraph, so that OpenVINO meets the very nodes that it met in the whole model."""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.locate.graph import Constant, Node, Ref, Tap
from layer_tests.support.torch_private import tree_map
from layer_tests.support.torch_private.graphs import (
    TypeSpec,
    function_of,
    insert_number_as_tensor,
    new_graph,
    script_type,
)


@dataclass(frozen=True)
class Bind:
    """From here on, a value is one of the subgraph's inputs."""

    value: int
    feed: int


@dataclass(frozen=True)
class Emit:
    """A value is the next output. It is copied where an in-place operation follows."""

    tap: Tap
    measure: bool = False
    """Only its number of elements."""


class Anchor:
    """Knows the device on which a payload was opened, and is no part of a module's state."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self.device = tensor, tensor.device

    def __reduce__(self) -> tuple[Any, ...]:
        return Anchor, (self._tensor,)


Instruction = Node | Bind | Emit

_PRIMITIVES: dict[str, Callable[..., Any]] = {
    "prim.ListConstruct": lambda *items: list(items),
    "prim.TupleConstruct": lambda *items: items,
    "prim.NumToTensor.Scalar": torch.tensor,
}
_UNPACKING = ("prim.ListUnpack", "prim.TupleUnpack")


def runs_in_python(node: Node) -> bool:
    return node.op in _PRIMITIVES or node.op in _UNPACKING or not node.op.startswith("prim.")


def in_python(
    instructions: Sequence[Instruction],
    feeds: Sequence[torch.Tensor],
    weights: Mapping[int, torch.Tensor],
    device: torch.device,
) -> tuple[torch.Tensor, ...]:
    values: dict[int, Any] = dict(weights)
    outputs = []
    last_use = {value: n for n, each in enumerate(instructions) for value in _reads(each)}
    last_write = _last_write(instructions)

    def argument(leaf: Any) -> Any:
        leaf = leaf.value if isinstance(leaf, Constant) else leaf
        return values[leaf.value] if isinstance(leaf, Ref) else device if isinstance(leaf, torch.device) else leaf

    for number, each in enumerate(instructions):
        if isinstance(each, Bind):
            values[each.value] = feeds[each.feed]
        elif isinstance(each, Emit):
            tensor = values[each.tap.value]
            if each.measure:
                tensor = torch.tensor(tensor.numel())
            outputs.append(tensor.clone() if number < last_write else tensor)
        else:
            args, kwargs = tree_map(argument, (each.args, each.kwargs))
            result = args[0] if each.op in _UNPACKING else _function(each.op)(*args, **kwargs)
            several = each.op in _UNPACKING or len(each.outputs) > 1
            values.update(zip(each.outputs, result if several else [result], strict=False))
        for value in _reads(each):
            if last_use[value] == number:
                del values[value]
    return tuple(outputs)


def _last_write(instructions: Sequence[Instruction]) -> int:
    return max((n for n, each in enumerate(instructions) if isinstance(each, Node) and each.writes), default=0)


def _reads(instruction: Instruction) -> tuple[int, ...]:
    if isinstance(instruction, Bind):
        return ()
    return (instruction.tap.value,) if isinstance(instruction, Emit) else instruction.reads


@functools.cache
def _function(op: str) -> Any:
    if op in _PRIMITIVES:
        return _PRIMITIVES[op]
    first, *rest = op.split(".")
    if first in ("operator", "math", "builtins", "torch"):
        return functools.reduce(getattr, rest, importlib.import_module(first))
    return functools.reduce(getattr, [first, *rest], torch.ops)


class ScriptBuilder:
    """Makes a ScriptFunction that takes the feeds and then the weights."""

    def __init__(self, types: Mapping[int, TypeSpec], device: torch.device) -> None:
        self._types, self._device = types, device
        self._graph = new_graph()
        self._values: dict[int, Any] = {}

    def function(self, instructions: Sequence[Instruction], feeds: int, weights: Sequence[int]) -> Any:
        inputs = [self._graph.addInput() for _ in range(feeds + len(weights))]
        self._values = dict(zip(weights, inputs[feeds:], strict=True))
        last_write = _last_write(instructions)
        outputs = []
        for number, each in enumerate(instructions):
            if isinstance(each, Bind):
                self._values[each.value] = inputs[each.feed]
            elif isinstance(each, Emit):
                value = self._values[each.tap.value]
                if each.measure:
                    value = self._graph.insert("prim::NumToTensor", [self._graph.insert("aten::numel", [value])])
                elif number < last_write:
                    value = self._graph.insert("aten::clone", [value])
                outputs.append(value)
            else:
                self._add(each)
        return function_of(self._graph, outputs)

    def _add(self, node: Node) -> None:
        kind = "::".join(node.op.split(".")[:2])
        inputs = [self._argument(each) for each in (*node.args, *node.kwargs.values())]
        made = self._graph.insertNode(self._graph.create(kind, inputs, len(node.outputs)))
        for block in node.blocks:
            inner = made.addBlock()
            self._define(block.inputs, [inner.addInputToBlock() for _ in block.inputs])
            with self._graph.insert_point_guard(inner):
                for each in block.nodes:
                    self._add(each)
                for output in block.outputs:
                    inner.registerOutput(self._argument(output))
        self._define(node.outputs, list(made.outputs()))

    def _define(self, numbers: Sequence[int], values: Sequence[Any]) -> None:
        for number, value in zip(numbers, values, strict=True):
            self._values[number] = value.setType(script_type(self._types[number]))

    def _argument(self, argument: Ref | Constant) -> Any:
        if isinstance(argument, Ref):
            return self._values[argument.value]
        value, spec = argument.value, argument.type
        if spec[0] == "TensorType" and not isinstance(value, torch.Tensor):
            return insert_number_as_tensor(self._graph, value)
        if spec[0] == "ListType":
            items = [self._argument(Constant(item, spec[1])) for item in value]
            made = self._graph.insertNode(self._graph.create("prim::ListConstruct", items, 1))
            return made.output().setType(script_type(spec))
        return self._graph.insertConstant(self._device if isinstance(value, torch.device) else value)
