"""A module of torch.fx, such as an exported program's, as a `Graph`."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

from layer_tests.graph.graph import ANY_TENSOR, NO_TENSOR, Graph, Node, Ref, refs
from layer_tests.graph.provenance import ModulePaths, Provenance, line_in
from layer_tests.support.torch_private import op_name
from layer_tests.support.torch_private.graphs import TypeSpec, schema_of

# Each of these wraps a graph: where among its arguments the graph is, and the switch that must be off.
_WRAPPERS = {"wrap_with_set_grad_enabled": (1, None), "wrap_with_autocast": (4, 2)}


def read(module: Any, given: Sequence[Any], paths: ModulePaths | None = None, prefix: str = "") -> Graph:
    """`given` holds the leaves of a call in the module's order, with a `Ref` to its position for each input."""
    inputs = tuple(sorted(refs(given)))
    reader = _FxReader(paths or ModulePaths(None), prefix, inputs)
    returned = refs(reader.run(module, given))
    return Graph(tuple(reader.nodes), inputs, (), reader.weights, reader.types).returning(returned)


class _FxReader:
    def __init__(self, paths: ModulePaths, prefix: str, inputs: Sequence[int]) -> None:
        self._paths, self._prefix = paths, prefix
        self._ids = itertools.count(len(inputs))
        self._weight_ids: dict[int, int] = {}
        self.nodes: list[Node] = []
        self.weights: dict[int, torch.Tensor] = {}
        self.types = dict.fromkeys(inputs, ANY_TENSOR)

    def run(self, module: Any, given: Sequence[Any]) -> Any:
        known: dict[torch.fx.Node, Any] = {}
        arguments: Iterator[Any] = iter(given)

        def use(value: Any) -> Any:
            return _plain(map_aggregate(value, lambda each: known[each] if isinstance(each, torch.fx.Node) else each))

        for node in module.graph.nodes:
            if node.op == "placeholder":
                known[node] = next(arguments)
                self.types |= dict.fromkeys(refs(known[node]), _type(node.meta["val"])) if "val" in node.meta else {}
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
            number = self._weight_ids[id(value)] = next(self._ids)
            self.weights[number], self.types[number] = value, _type(value)
        return Ref(self._weight_ids[id(value)])

    def _call(self, node: torch.fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        target: Any = node.target
        if target.__name__ in _WRAPPERS:
            place, switch = _WRAPPERS[target.__name__]
            if switch is None or not args[switch]:
                return self.run(args[place], args[place + 1 :])
        if target.__name__ == "getitem" and isinstance(args[0], tuple | list):
            return args[0][args[1]]
        self.types[output := next(self._ids)] = _type(node.meta.get("val"))
        writes: list[int] = []
        if op_name(target):
            schema = schema_of(target)
            name, named = schema.name, dict(zip(schema.arguments, args, strict=False)) | kwargs
            writes = refs([named.get(schema.arguments[n]) for n in schema.written])
            shares = refs([named.get(schema.arguments[n]) for n in schema.shared])
        else:
            name = f"{target.__module__.lstrip('_').removeprefix('torch.ops.')}.{target.__name__}"
            shares = refs(args) if target.__name__ == "getitem" else []
        self.nodes.append(Node(name, args, kwargs, (output,), self._provenance(node), tuple(writes), tuple(shares)))
        return Ref(output)

    def _provenance(self, node: torch.fx.Node) -> Provenance:
        path = next((path for path, _ in reversed(node.meta.get("nn_module_stack", {}).values())), "")
        inside = f"{path}.".startswith(self._prefix)
        path = f"{path}."[len(self._prefix) : -1] if inside else ""
        return Provenance(
            self._paths.canonical(path), line_in(node.meta.get("stack_trace") or "", innermost_first=False)
        )


def _type(example: Any) -> TypeSpec:
    """Its sizes may be symbols, so only their number is kept."""
    return ("TensorType", example.dtype, [None] * example.dim()) if isinstance(example, torch.Tensor) else NO_TENSOR


def _plain(value: Any) -> Any:
    """Without the immutable containers of torch.fx."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value
