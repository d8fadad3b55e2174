"""What each value of a graph can change with: the inputs' values, only their sizes, or nothing."""

from enum import IntEnum

import torch

from layer_tests.graph.graph import START, Graph, Node, Ref

_OF_SIZES = {"size", "sym_size", "numel", "sym_numel", "dim", "len"}
_OF_TYPES = {"prim.dtype", "prim.device", "prim.layout"}
_UNPREDICTABLE = ("rand", "empty", "new_empty", "normal", "bernoulli", "multinomial", "poisson")


class Dependence(IntEnum):
    NOTHING = 0
    SIZES = 1
    VALUES = 2


def dependences(graph: Graph) -> dict[int, Dependence]:
    found = dict.fromkeys(graph.inputs, Dependence.VALUES)
    written = {value for node in graph.nodes for value in node.writes}

    def is_written(value: int) -> bool:
        return bool(written) and bool(graph.writers(value, START, len(graph.nodes)))

    found |= {value: Dependence.VALUES if is_written(value) else Dependence.NOTHING for value in graph.weights}
    shaped_by_values = False
    for node in graph.nodes:
        name = node.family.partition(".")[2]
        level = max((found.get(value, Dependence.VALUES) for value in node.reads), default=Dependence.NOTHING)
        # From here on, a size may tell of values.
        shaped_by_values |= level is Dependence.VALUES and _shapes_by_values(graph, node, name)
        if node.family in _OF_TYPES:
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
    if name != "index" or not graph.scripted:
        return False
    lists = filter(None, map(graph.maker, node.reads[1:]))
    return any(torch.bool in graph.types[value][1:2] for each in lists for value in each.reads)


def branches_on_values(graph: Graph) -> bool:
    """Tracing would keep only the way that the example takes."""
    levels = dependences(graph)

    def decides(node: Node) -> bool:
        if any(inner.family == "aten.Bool" for inner in node.nested()):
            return True
        return any(isinstance(each, Ref) and levels[each.value] is Dependence.VALUES for each in node.args[:2])

    return any(decides(node) for node in graph.nodes if node.bodies)
