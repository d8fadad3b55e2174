"""A graph with some of its nodes replaced."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from layer_tests.graph.graph import Graph, Node, Ref
from layer_tests.support.torch_private import tree_map
from layer_tests.support.torch_private.graphs import TypeSpec


@dataclass(frozen=True)
class Edit:
    """These nodes stand in for the one that defines `outputs`, in any graph that has it."""

    outputs: tuple[int, ...]
    nodes: tuple[Node, ...]
    types: Mapping[int, TypeSpec] = field(default_factory=dict)
    """Of the values that are new."""
    weights: Mapping[int, torch.Tensor] = field(default_factory=dict)


def edited(graph: Graph, edits: Iterable[Edit]) -> Graph:
    for edit in edits:
        nodes = tuple(new for node in graph.nodes for new in (edit.nodes if node.outputs == edit.outputs else [node]))
        weights, types = {**graph.weights, **edit.weights}, {**graph.types, **edit.types}
        graph = replace(graph, nodes=nodes, weights=weights, types=types)
    return graph


def arguments_of(graph: Graph, node: Node) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """With TorchScript's lists spelt out, as export has them."""

    def spelt(each: Any) -> Any:
        maker = graph.maker(each.value) if isinstance(each, Ref) else None
        if maker is None or maker.op != "prim.ListConstruct":
            return each
        return each if any(each.value in other.writes for other in graph.nodes) else list(maker.args)

    return tree_map(spelt, (node.args, node.kwargs))
