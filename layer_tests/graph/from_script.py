"""A traced or scripted module as a `Graph`."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from layer_tests.graph.graph import ANY_TENSOR, Body, Graph, Node, Ref, ScriptConstant, refs
from layer_tests.graph.provenance import ModulePaths, Provenance, line_in
from layer_tests.support.torch_private.graphs import TypeSpec, schema_of, type_spec

_CONTAINERS = ("prim.TupleConstruct", "prim.ListConstruct", "prim.DictConstruct")
_UNPACKING = ("prim::ListUnpack", "prim::TupleUnpack", "prim::TupleIndex", "prim::unchecked_cast")
_CALLED = re.compile(r"(?:^|\.)([^.()]+)\(")
_NO_MODULES = ("SELF", "UNKNOWN_INSTANCE")


class UnreadableNode(Exception):
    """The graph has a node that cannot be made again. The message names it."""


def read(program: torch.jit.ScriptModule, paths: ModulePaths) -> Graph:
    return _ScriptReader(paths).graph(program)


class _ScriptReader:
    def __init__(self, paths: ModulePaths) -> None:
        self._paths = paths
        self._ids = itertools.count()
        self._types: dict[int, TypeSpec] = {}
        self._weights: dict[int, torch.Tensor] = {}
        self._weight_ids: dict[int, int] = {}
        self._known: dict[int, Ref | ScriptConstant] = {}
        self._modules: dict[int, tuple[Any, str]] = {}
        self._near = ""

    def graph(self, program: torch.jit.ScriptModule) -> Graph:
        graph = program.inlined_graph
        owner, *given = graph.inputs()
        self._modules[owner.unique()] = program, ""
        inputs = self._define(given)
        nodes = tuple(self._nodes(graph))
        containers = {node.outputs[0]: node.reads for node in nodes if node.op in _CONTAINERS}

        def leaves(values: Iterable[int]) -> list[int]:
            return [leaf for v in values for leaf in (leaves(containers[v]) if v in containers else [v])]

        whole = Graph(nodes, inputs, (), self._weights, self._types, scripted=True)
        return whole.returning(leaves(refs(self._use(graph.outputs()))))

    def _nodes(self, block: Any) -> Iterator[Node]:
        for node in block.nodes():
            match node.kind():
                case "prim::Constant":
                    self._constant(node.output(), node.output().toIValue())
                case "prim::GetAttr":
                    self._attribute(node)
                case "prim::PythonOp" if node.hasAttribute("Subgraph"):
                    yield from self._inlined(node)
                case "prim::TupleUnpack" if (packed := node.input().node()).kind() == "prim::TupleConstruct":
                    self._known |= zip(
                        (each.unique() for each in node.outputs()), self._use(packed.inputs()), strict=True
                    )
                case _:
                    yield self._node(node)

    def _node(self, node: Any) -> Node:
        if node.hasAttributes() or any(value.unique() not in self._known for value in node.inputs()):
            raise UnreadableNode(f"it holds {node.kind()}")
        args, provenance = self._use(node.inputs()), self._provenance(node)
        bodies = tuple(
            Body(self._define(each.inputs()), tuple(self._nodes(each)), self._use(each.outputs()))
            for each in node.blocks()
        )
        outputs = self._define(node.outputs())
        if node.schema() != "(no schema)" and node.kind() not in _UNPACKING:
            schema = schema_of(node.schema())
            writes, shares = (tuple(refs([args[n] for n in places])) for places in (schema.written, schema.shared))
            keywords = dict(zip(schema.arguments[schema.positional :], args[schema.positional :], strict=False))
            positional = args[: schema.positional] if keywords else args
            return Node(schema.name, positional, keywords, outputs, provenance, writes, shares)
        plain = Node(node.kind().replace("::", "."), args, {}, outputs, provenance, bodies=bodies)
        # What a block does to the tensors from outside is not followed in detail.
        changes = any(inner.writes for inner in plain.nested())
        touched = tuple(v for v in plain.reads if v not in self._weights and self._holds_tensors(v))
        inner_writes = [value for inner in plain.nested() for value in inner.writes if value in plain.reads]
        writes = tuple(dict.fromkeys([*inner_writes, *(touched if changes else ())]))
        shares = touched if bodies or node.kind() in _UNPACKING else ()
        return Node(plain.op, args, {}, outputs, provenance, writes, shares, bodies)

    def _inlined(self, node: Any) -> list[Node]:
        """An autograd function. OpenVINO converts the graph that the tracer recorded inside it."""
        inner, outer = node.g("Subgraph"), self._known
        self._known = dict(zip((value.unique() for value in inner.inputs()), self._use(node.inputs()), strict=False))
        nodes, results = list(self._nodes(inner)), self._use(inner.outputs())
        self._known = outer | dict(zip((value.unique() for value in node.outputs()), results, strict=True))
        return nodes

    def _attribute(self, node: Any) -> None:
        owner, path = self._modules[node.input().unique()]
        value, path = getattr(owner, node.s("name")), f"{path}.{node.s('name')}"
        if isinstance(value, torch.jit.ScriptModule):
            self._modules[node.output().unique()] = value, path
        elif isinstance(value, torch.Tensor):
            self._near = path.removeprefix(".module.")
            if id(value) not in self._weight_ids:
                number = self._weight_ids[id(value)] = next(self._ids)
                self._weights[number], self._types[number] = value, ANY_TENSOR
            self._known[node.output().unique()] = Ref(self._weight_ids[id(value)])
        else:
            self._constant(node.output(), value)

    def _constant(self, value: Any, constant: Any) -> None:
        if value.type().kind() not in ("ClassType", "FunctionType"):
            self._known[value.unique()] = ScriptConstant(constant, type_spec(value.type()))

    def _define(self, values: Iterable[Any]) -> tuple[int, ...]:
        defined = {next(self._ids): value for value in values}
        for number, value in defined.items():
            self._known[value.unique()], self._types[number] = Ref(number), type_spec(value.type())
        return tuple(defined)

    def _use(self, values: Iterable[Any]) -> tuple[Ref | ScriptConstant, ...]:
        return tuple(self._known[value.unique()] for value in values)

    def _holds_tensors(self, value: int) -> bool:
        return "TensorType" in str(self._types[value])

    def _provenance(self, node: Any) -> Provenance:
        source = line_in(node.sourceRange(), innermost_first=True)
        _, scoped, path = node.scopeName().rpartition("__module.module")
        if scoped and path[1:] in self._paths.traced:
            return Provenance(self._paths.canonical(path[1:]), source)
        # Branches and loops do not know their module, but the nodes in them do.
        inner = (each.getModuleHierarchy() for block in node.blocks() for each in block.nodes())
        hierarchy = node.getModuleHierarchy() or min(filter(None, inner), key=len, default="")
        names = [name for name in _CALLED.findall(hierarchy) if name not in _NO_MODULES]
        return Provenance(self._paths.called(names[1:], self._near), source)
