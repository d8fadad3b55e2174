"""A program is a graph with an example of each input. Here is what makes one valid, and its module and script."""

import ast
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests.engine.judge.message import describe
from layer_tests.fuzz.operators import operator_named
from layer_tests.graph import Graph, Node, Step, refs, running
from layer_tests.graph.from_source import GraphBuilder, SourceReader
from layer_tests.graph.source import source_of
from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.workload import Call, Workload
from layer_tests.reproducer import models
from layer_tests.reproducer.literals import tensor_source

Tensors = dict[int, torch.Tensor]
"""By their values in a graph."""

MAX_ELEMENTS, MAX_RANK = 1 << 14, 6


class Invalid(Exception):
    """PyTorch refuses the program, or does not define its result."""


@dataclass(frozen=True, eq=False)
class Program:
    graph: Graph
    inputs: Tensors

    @classmethod
    def of(cls, graph: Graph, inputs: Tensors) -> "Program":
        """Without the operations, weights and inputs that its outputs do not need."""
        graph = graph.pruned()
        used = {*graph.outputs, *(value for node in graph.nodes for value in node.reads)}
        kept = {value: tensor for value, tensor in inputs.items() if value in used}
        return cls(replace(graph, inputs=tuple(kept)), kept)

    @classmethod
    def read(cls, source: str, outputs: Sequence[str], **leaves: torch.Tensor) -> "Program":
        """From assignments such as `v0 = x0.tanh()`. The leaves whose names begin with x are its inputs."""
        builder = GraphBuilder()
        reader = SourceReader(builder, {name: builder.leaf(each, name[0] == "x") for name, each in leaves.items()})
        reader.statements(ast.parse(source).body)
        return cls.of(builder.graph(reader.names[name].value for name in outputs), builder.inputs)

    @property
    def leaves(self) -> Tensors:
        """Its inputs and its weights."""
        return dict(sorted({**self.inputs, **self.graph.weights}.items()))

    @property
    def operators(self) -> list[str]:
        """One for each step, as the table of operators names them."""
        return list(map(self.operator, self.graph.steps))

    @property
    def labels(self) -> dict[str, int]:
        """Its outputs, by the names that results give them."""
        stand_ins = tuple(torch.empty(0) for _ in self.graph.outputs)
        named = flatten(stand_ins if len(stand_ins) > 1 else stand_ins[0])
        return {output.name: value for output, value in zip(named, self.graph.outputs, strict=True)}

    def operator(self, step: Step) -> str:
        return operator_named(self.graph.head(step).op)

    def compute(self, node: Node, values: Mapping[int, Any]) -> Any:
        return valid_result(node, values, self.graph.weights)

    def run(self, compute: running.Compute | None = None) -> Tensors:
        """In the worker: every tensor, as it is at the end."""
        wanted = (*self.leaves, *sorted(self.graph.tensors.intersection(self.graph.producers)))
        graph = replace(self.graph, inputs=tuple(self.leaves), weights={}, outputs=wanted)
        results = running.run(graph, [each.clone() for each in self.leaves.values()], compute or self.compute)
        return dict(zip(wanted, results, strict=True))

    def workload(self) -> Workload:
        return Workload(_Unbuilt(self._model(longest=0), self._buffers), (Call(tuple(self.inputs.values()), {}),))

    def source(self) -> str:
        """For a script. It defines `model`."""
        buffers = (f'model.register_buffer("{name}", {tensor_source(each)})' for name, each in self._buffers.items())
        return "\n".join([self._model(), *buffers])

    def __str__(self) -> str:
        names, leaves = self._names(), {**self.inputs, **self.graph.weights}
        described = (f"{names[value]}: {describe(tensor)}" for value, tensor in leaves.items())
        return f"{'; '.join(source_of(self.graph, names))}  # {', '.join(described)}"

    @property
    def _buffers(self) -> dict[str, torch.Tensor]:
        names = self._names()
        return {names[value]: tensor for value, tensor in self.graph.weights.items()}

    def _names(self, owner: str = "") -> dict[int, str]:
        results = [step.results[0].value for step in self.graph.steps]
        groups = {"x": list(self.inputs), f"{owner}w": list(self.graph.weights), "v": results}
        return {value: f"{letter}{number}" for letter, group in groups.items() for number, value in enumerate(group)}

    def _model(self, longest: float = math.inf) -> str:
        names = self._names("self.")
        *lines, returned = source_of(self.graph, names, longest)
        body = "\n        ".join([*lines, f"return {returned}"])
        imports = "F = torch.nn.functional\n\n\n" * any(node.op.startswith("F.") for node in self.graph.nodes)
        forward = f"def forward(self, {', '.join(names[value] for value in self.inputs)}):\n        {body}"
        return f"{imports}class Model(torch.nn.Module):\n    {forward}\n\n\nmodel = Model().eval()"


def valid_result(node: Node, values: Mapping[int, Any], weights: Collection[int]) -> Any:
    for target in (values[value] for value in node.writes):
        # A module that changes its weights has state, and an operand that overlaps the target has no defined value.
        others = (values[value] for value in (*refs((node.args[1:], node.kwargs)), *weights))
        repeats = any(stride == 0 and size > 1 for size, stride in zip(target.shape, target.stride(), strict=True))
        if repeats or any(share_memory(target, other) for other in others):
            raise Invalid("it writes into a weight, or into memory that it reads")
    try:
        result = running.call(node, values)
    except Exception as error:
        raise Invalid(f"{node.op}: {error}") from None
    if isinstance(result, torch.Tensor) and not (0 < result.numel() <= MAX_ELEMENTS and result.dim() <= MAX_RANK):
        raise Invalid(f"the result of {node.op} is empty, or too large")
    return result


def share_memory(first: Any, second: Any) -> bool:
    are_tensors = isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor)
    return are_tensors and first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


@dataclass(frozen=True)
class _Unbuilt:
    """It arrives in the worker as the module."""

    source: str
    weights: Mapping[str, torch.Tensor]

    def __reduce__(self) -> tuple[Any, ...]:
        return _build, (self.source, self.weights)


def _build(source: str, weights: Mapping[str, torch.Tensor]) -> torch.nn.Module:
    model: torch.nn.Module = models.execute(source)["model"]
    for name, tensor in weights.items():
        model.register_buffer(name, tensor)
    return model
