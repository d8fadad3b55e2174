"""An `nncf.IgnoredScope` that holds for every conversion of the module.

Conversion numbers the nodes that it makes itself, such as a convolution with a batch norm folded in, and the numbers
change from run to run. Such a node is given by its neighbours, which are named after the module.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from layer_tests.saved_model import storage

_NUMBERED = re.compile(r"[A-Z]\w*_\d+(\.\d+)?")
_OF_NNCF = ("nncf_", "awq_mul")
# For a subgraph NNCF walks every path from its start, and each residual block after that doubles them.
_LONGEST_WALK = 5_000_000
_FEEDING = (
    "    *(n.input_value(0).get_node().get_friendly_name() for n in model.get_ops() if n.get_friendly_name() == {}),\n"
)


@dataclass(frozen=True)
class ScopeEntry:
    name: str
    start: str = ""
    end: str = ""
    """The nearest nodes before and after it whose names last, if its own does not."""


def entries_of(model: Any) -> Callable[[Any], ScopeEntry]:
    walks: dict[str, int] = {}
    for node in reversed(model.get_ordered_ops()):
        walks[node.get_name()] = (not _is_added(node)) + sum(walks.get(each.get_name(), 0) for each in _readers(node))

    def entry(node: Any) -> ScopeEntry:
        name, following = node.get_friendly_name(), _readers(node)
        if _lasts(node) or not (node.get_input_size() and following and _lasts(end := following[0])):
            return ScopeEntry(name)
        start = storage.source_node(node)
        while not _lasts(start) and start.get_input_size():
            start = storage.source_node(start)
        is_quick = _lasts(start) and walks[start.get_name()] - walks[end.get_name()] <= _LONGEST_WALK
        return ScopeEntry(name, start.get_friendly_name() * is_quick, end.get_friendly_name())

    return entry


def code_of(entries: Iterable[ScopeEntry]) -> str:
    """A Python expression. For a very deep network it reads `model`, the `ov.Model` that is to be compressed."""

    def text(name: str) -> str:
        return json.dumps(name, ensure_ascii=False)

    names = subgraphs = ""
    for each in dict.fromkeys(entries):
        if each.start:
            subgraphs += f"    nncf.Subgraph([{text(each.start)}], [{text(each.end)}]),\n"
        else:
            names += _FEEDING.format(text(each.end)) if each.end else f"    {text(each.name)},\n"
    given = (f"{key}=[\n{lines}]" for key, lines in (("names", names), ("subgraphs", subgraphs)) if lines)
    return f"nncf.IgnoredScope({', '.join(given)})"


def _readers(node: Any) -> list[Any]:
    return [target.get_node() for output in node.outputs() for target in output.get_target_inputs()]


def _is_added(node: Any) -> bool:
    return storage.kind(node) in storage.QUANTISERS or any(word in node.get_friendly_name() for word in _OF_NNCF)


def _lasts(node: Any) -> bool:
    return not (_is_added(node) or _NUMBERED.fullmatch(node.get_friendly_name()))
