"""Operator schemas, and TorchScript graphs built by hand."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

TypeSpec = tuple[Any, ...]
"""A TorchScript type as plain data."""

_CONTAINERS = ("ListType", "OptionalType", "DictType")


@dataclass(frozen=True)
class Schema:
    name: str
    """Such as aten.add.Tensor."""
    arguments: tuple[str, ...]
    positional: int
    written: tuple[int, ...]
    """The positions of the arguments that it writes to."""
    shared: tuple[int, ...]
    """The positions of the arguments with which its result may share memory."""


@functools.cache
def schema_of(operator: Any) -> Schema:
    """Of an overload in `torch.ops`, or of the text that a TorchScript node gives."""
    schema = torch._C.parse_schema(operator) if isinstance(operator, str) else operator._schema
    marked = [(n, argument.alias_info) for n, argument in enumerate(schema.arguments) if argument.alias_info]
    return Schema(
        f"{schema.name.replace('::', '.')}.{schema.overload_name or 'default'}",
        tuple(argument.name for argument in schema.arguments),
        sum(not argument.kwarg_only for argument in schema.arguments),
        tuple(n for n, info in marked if info.is_write),
        tuple(n for n, _ in marked),
    )


def exported_arguments(program: torch.export.ExportedProgram) -> tuple[list[str], int, dict[str, Any]]:
    """The names of its arguments in the graph's order, how many are positional, and an example of each."""
    specs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    leaves = [getattr(s.arg, "value", node.meta.get("val")) for s, node in specs if s.kind.name == "USER_INPUT"]
    signature: Any = program.module_call_graph[0].signature
    args, kwargs = signature.in_spec.unflatten(leaves)
    positional = (signature.forward_arg_names or [f"arg_{n}" for n in range(len(args))])[: len(args)]
    return [*positional, *kwargs], len(args), dict(zip(positional, args, strict=True)) | kwargs


def type_spec(kind: Any) -> TypeSpec:
    if kind.kind() == "TensorType":
        return "TensorType", kind.dtype(), kind.sizes()
    return kind.kind(), *map(type_spec, kind.containedTypes())


def script_type(spec: TypeSpec) -> Any:
    kind, *parts = spec
    if kind == "TensorType":
        dtype, sizes = parts
        if dtype is None or sizes is None:
            return torch._C.TensorType.get()
        return torch._C.TensorType.create_from_tensor(torch.empty((), dtype=dtype, device="cpu").expand(sizes))
    if kind == "TupleType":
        return torch._C.TupleType([script_type(part) for part in parts])
    return getattr(torch._C, kind)(*map(script_type, parts)) if kind in _CONTAINERS else getattr(torch._C, kind).get()


def new_graph() -> Any:
    return torch._C.Graph()


def insert_number_as_tensor(graph: Any, number: complex) -> Any:
    """The tracer's constant for `x * 2`: a tensor that promotes dtypes as a number does. Python cannot make one."""
    node = _traced_product(repr(number), number).findNode("aten::mul").inputsAt(1).node()
    return graph.insertNode(graph.createClone(node, lambda same: same)).output()


@functools.lru_cache(maxsize=1024)
def _traced_product(spelling: str, number: complex) -> Any:
    """The spelling keeps 1, 1.0 and the two zeros apart."""
    outer = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        return torch.jit.trace(lambda x: x * number, torch.ones(1, device="cpu"), check_trace=False).graph
    finally:
        torch._C._set_tracing_state(outer)  # type: ignore[attr-defined]


def function_of(graph: Any, outputs: Sequence[Any]) -> Any:
    """A ScriptFunction that returns these values as a tuple."""
    together = graph.insertNode(graph.create("prim::TupleConstruct", list(outputs), 1)).output()
    graph.registerOutput(together.setType(torch._C.TupleType([value.type() for value in outputs])))
    return torch._C._create_function_from_graph("__torch__.subgraph", graph)
