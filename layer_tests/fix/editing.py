"""A graph with some of its nodes replaced, and a graph as a module."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import torch

from layer_tests.locate.executors import Bind, Emit, Instruction
from layer_tests.locate.graph import START, Graph, Node, Ref, Tap
from layer_tests.locate.subgraph import Plan, Subgraph
from layer_tests.support.torch_private import tree_map
from layer_tests.support.torch_private.graphs import TypeSpec

_OF_SIZES = {"size", "sym_size", "numel", "sym_numel", "dim", "len"}
_OF_TYPES = {"prim.dtype", "prim.device", "prim.layout"}
_UNPREDICTABLE = ("rand", "empty", "new_empty", "normal", "bernoulli", "multinomial", "poisson")


class Dependence(IntEnum):
    """What a value can change with."""

    NOTHING = 0
    SIZES = 1
    VALUES = 2


@dataclass(frozen=True)
class Edit:
    """These nodes stand in for the one that defines `outputs`, in any graph that has it."""

    outputs: tuple[int, ...]
    nodes: tuple[Node, ...]
    tensors: frozenset[int] = frozenset()
    types: Mapping[int, TypeSpec] = field(default_factory=dict)
    weights: Mapping[int, torch.Tensor] = field(default_factory=dict)


def edited(graph: Graph, edits: Iterable[Edit]) -> Graph:
    for edit in edits:
        nodes = (new for node in graph.nodes for new in (edit.nodes if node.outputs == edit.outputs else [node]))
        graph = replace(
            graph,
            nodes=tuple(nodes),
            weights={**graph.weights, **edit.weights},
            tensors=graph.tensors | edit.tensors,
            types=None if graph.types is None else {**graph.types, **edit.types},
        )
    return graph


def unused_value(graph: Graph) -> int:
    defined = (value for node in graph.nodes for value in node.outputs)
    return 1 + max(itertools.chain(defined, graph.tensors, graph.types or ()), default=0)


def renamed(node: Node, names: Mapping[int, int]) -> Node:
    def new(values: Sequence[int]) -> tuple[int, ...]:
        return tuple(names.get(value, value) for value in values)

    args, kwargs = tree_map(lambda x: Ref(*new([x.value])) if isinstance(x, Ref) else x, (node.args, node.kwargs))
    return replace(
        node, args=args, kwargs=kwargs, outputs=new(node.outputs), writes=new(node.writes), shares=new(node.shares)
    )


def family(node: Node) -> str:
    """Its operator without the overload, such as aten.add."""
    return ".".join(node.op.split(".")[:2])


def cut_out(graph: Graph, plan: Plan) -> Graph | None:
    """A graph that takes the plan's feeds and gives its taps. None if something outside changes a feed midway."""
    inputs = tuple(tap.value for tap in plan.feeds)
    nodes = tuple(each for each in plan.instructions if isinstance(each, Node))
    if len(set(inputs)) < len(inputs):
        return None
    outputs = tuple(tap.value for tap in plan.taps)
    used = {*outputs, *(value for node in nodes for value in node.reads)}
    weights = {value: weight for value, weight in graph.weights.items() if value in used and value not in inputs}
    return replace(graph, nodes=nodes, inputs=inputs, outputs=outputs, weights=weights)


def plan_of(graph: Graph, values: Sequence[int], before: int | None = None) -> Plan:
    """Runs the graph, or its nodes `before` a position, and then gives these values. They need not be tensors."""
    if before is None:
        # Without dead code, and without the lists and sizes that only a replaced node took.
        alive = (step for step in graph.steps if step not in graph.dead)
        positions: Iterable[int] = graph.closure(tuple(position for step in alive for position in step.nodes))
    else:
        positions = range(before)
    taps = tuple(Tap(value, len(graph.nodes)) for value in values)
    instructions: list[Instruction] = [Bind(value, feed) for feed, value in enumerate(graph.inputs)]
    instructions += [*(graph.nodes[position] for position in positions), *map(Emit, taps)]
    return Plan(tuple(instructions), tuple(Tap(value, START) for value in graph.inputs), taps)


class Rewritten(Subgraph):
    """A whole graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, plan_of(graph, graph.outputs))

    def forward(self, *feeds: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # OpenVINO computes with complex tensors, but cannot return one.
        return tuple(torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in super().forward(*feeds))


def dependences(graph: Graph) -> dict[int, Dependence]:
    found = dict.fromkeys(graph.inputs, Dependence.VALUES)
    written = {value for node in graph.nodes for value in node.writes}

    def is_written(value: int) -> bool:
        return bool(written) and bool(graph.writers(value, START, len(graph.nodes)))

    found |= {value: Dependence.VALUES if is_written(value) else Dependence.NOTHING for value in graph.weights}
    shaped_by_values = False
    for node in graph.nodes:
        name = family(node).partition(".")[2]
        level = max((found.get(value, Dependence.VALUES) for value in node.reads), default=Dependence.NOTHING)
        # From here on, a size may tell of values.
        shaped_by_values |= level is Dependence.VALUES and _shapes_by_values(graph, node, name)
        if family(node) in _OF_TYPES:
            level = Dependence.NOTHING
        elif name in _OF_SIZES and not shaped_by_values:
            level = min(level, Dependence.SIZES)
        elif name.startswith(_UNPREDICTABLE) or not node.op.startswith(("aten.", "prim.", "operator.", "math.")):
            level = Dependence.VALUES
        found |= {value: Dependence.VALUES if is_written(value) else level for value in node.outputs}
    return found


def _shapes_by_values(graph: Graph, node: Node, name: str) -> bool:
    if name.lstrip("_").startswith(("nonzero", "unique", "masked_select", "argwhere", "bincount")):
        return True
    if name in ("Int", "item", "ScalarImplicit", "_local_scalar_dense") or (name == "where" and len(node.args) == 1):
        return True
    if name != "index" or graph.types is None:
        return False
    lists = (graph.nodes[graph.producers[value]] for value in node.reads[1:] if value in graph.producers)
    return any(torch.bool in graph.types[value][1:2] for each in lists for value in each.reads)


def branches_on_values(graph: Graph) -> bool:
    """Tracing would keep only the way that the example takes."""
    levels = dependences(graph)

    def decides(node: Node) -> bool:
        if any(family(inner) == "aten.Bool" for inner in node.nested()):
            return True
        return any(isinstance(each, Ref) and levels[each.value] is Dependence.VALUES for each in node.args[:2])

    return any(decides(node) for node in graph.nodes if node.blocks)


def arguments_of(graph: Graph, node: Node) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """With TorchScript's lists spelt out, as export has them."""

    def spelt(each: Any) -> Any:
        if not isinstance(each, Ref) or each.value not in graph.producers:
            return each
        maker = graph.nodes[graph.producers[each.value]]
        appended = any(each.value in other.writes for other in graph.nodes)
        return list(maker.args) if maker.op == "prim.ListConstruct" and not appended else each

    return tree_map(spelt, (node.args, node.kwargs))
