"""An exported program as a `Graph`."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

from layer_tests.locate.graph import Graph, Node, Ref, refs
from layer_tests.locate.origin import ModulePaths, Origin, source_of
from layer_tests.support.torch_private import op_name
from layer_tests.support.torch_private.graphs import schema_of

# Each of these wraps a graph: where among its arguments the graph is, and the switch that must be off.
_WRAPPERS = {"wrap_with_set_grad_enabled": (1, None), "wrap_with_autocast": (4, 2)}


def read(program: torch.export.ExportedProgram, given: Sequence[Any], paths: ModulePaths, prefix: str) -> Graph:
    """`given` holds the leaves of a call in the program's order, with a `Ref` to its position for each tensor."""
    reader = _Reader(paths, prefix, inputs=len(refs(given)))
    returned = refs(reader.run(program.module(), given))
    inputs = tuple(sorted(refs(given)))
    tensors = frozenset([*inputs, *reader.weights, *reader.tensors])
    outputs, numbers = (tuple(v for v in returned if (v in tensors) is wanted) for wanted in (True, False))
    return Graph(tuple(reader.nodes), inputs, outputs, reader.weights, tensors, numbers=numbers)


class _Reader:
    def __init__(self, paths: ModulePaths, prefix: str, inputs: int) -> None:
        self._paths, self._prefix = paths, prefix
        self._ids = itertools.count(inputs)
        self._weight_ids: dict[int, int] = {}
        self.nodes: list[Node] = []
        self.weights: dict[int, torch.Tensor] = {}
        self.tensors: set[int] = set()

    def run(self, module: Any, given: Sequence[Any]) -> Any:
        known: dict[torch.fx.Node, Any] = {}
        arguments: Iterator[Any] = iter(given)

        def use(value: Any) -> Any:
            return _plain(map_aggregate(value, lambda each: known[each] if isinstance(each, torch.fx.Node) else each))

        for node in module.graph.nodes:
            if node.op == "placeholder":
                known[node] = next(arguments)
            elif node.op == "get_attr":
                known[node] = self._attribute(functools.reduce(getattr, node.target.split("."), module))
            elif node.op == "call_function":
                known[node] = self._call(node, use(node.args), use(node.kwargs))
            elif node.op == "output":
                return use(node.args[0])

    def _attribute(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._weight_ids:
            self._weight_ids[id(value)] = next(self._ids)
            self.weights[self._weight_ids[id(value)]] = value
        return Ref(self._weight_ids[id(value)])

    def _call(self, node: torch.fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        target: Any = node.target
        if target.__name__ in _WRAPPERS:
            place, switch = _WRAPPERS[target.__name__]
            if switch is None or not args[switch]:
                return self.run(args[place], args[place + 1 :])
        if target.__name__ == "getitem" and isinstance(args[0], tuple | list):
            return args[0][args[1]]
        output = next(self._ids)
        if isinstance(node.meta.get("val"), torch.Tensor):
            self.tensors.add(output)
        writes: list[int] = []
        if op_name(target):
            schema = schema_of(target)
            name, named = schema.name, dict(zip(schema.arguments, args, strict=False)) | kwargs
            writes = refs([named.get(schema.arguments[n]) for n in schema.written])
            shares = refs([named.get(schema.arguments[n]) for n in schema.shared])
        else:
            name = f"{target.__module__.lstrip('_').removeprefix('torch.ops.')}.{target.__name__}"
            shares = refs(args) if target.__name__ == "getitem" else []
        self.nodes.append(Node(name, args, kwargs, (output,), self._origin(node), tuple(writes), tuple(shares)))
        return Ref(output)

    def _origin(self, node: torch.fx.Node) -> Origin:
        path = next((path for path, _ in reversed(node.meta.get("nn_module_stack", {}).values())), "")
        inside = f"{path}.".startswith(self._prefix)
        path = f"{path}."[len(self._prefix) : -1] if inside else ""
        return Origin(self._paths.canonical(path), source_of(node.meta.get("stack_trace") or "", innermost_first=False))


def _plain(value: Any) -> Any:
    """Without the immutable containers of torch.fx."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value
