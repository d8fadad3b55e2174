"""An operation with its arguments, in one line: `softplus(float32[1, 32], beta=3, threshold=20)`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from layer_tests.engine.judge.message import describe
from layer_tests.graph import Graph, Node, Ref, ScriptConstant
from layer_tests.graph.running import named
from layer_tests.support.torch_private.graphs import schema_of

_SHOWN, _DEPTH = 12, 4
_CONTAINERS = ("prim.ListConstruct", "prim.TupleConstruct")
_TO_NUMBER = ("aten.Int.Tensor", "aten.Float.Tensor", "aten.ScalarImplicit.default")
# TorchScript gives a dtype by its number.
_DTYPES = dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]))
_DTYPES |= {9: "complex64", 10: "complex128", 11: "bool", 15: "bfloat16"}


def of_node(graph: Graph, node: Node, tensors: Mapping[int, torch.Tensor]) -> str:
    """`tensors` holds what it takes, by value."""

    def spelled(value: Any, depth: int = 0) -> str:
        def inner(each: Any) -> str:
            return spelled(each, depth + 1)

        if not isinstance(value, Ref):
            return _literal(value.value if isinstance(value, ScriptConstant) else value, inner)
        if value.value in tensors:
            return _literal(tensors[value.value], inner)
        if (maker := graph.maker(value.value)) is None or depth > _DEPTH:
            return "…"
        if maker.op in _CONTAINERS:
            return inner(maker.args)
        if maker.op in _TO_NUMBER:
            return inner(maker.args[0])
        return f"{_name(maker.op)}({', '.join(map(inner, maker.args))})"

    names = _argument_names(node.op)
    given = [*zip([*names, *[""] * len(node.args)], node.args, strict=False), *node.kwargs.items()]
    return _call(_name(node.op), [(name, spelled(value)) for name, value in given])


def of_function(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """As eager called it."""

    def spelled(value: Any) -> str:
        return _literal(value, spelled)

    return _call(name, [*(("", spelled(each)) for each in args), *((k, spelled(v)) for k, v in kwargs.items())])


def _call(name: str, arguments: Sequence[tuple[str, str]]) -> str:
    """The first argument needs no name, and a named one that is None is left out."""
    parts = []
    for position, (key, text) in enumerate(arguments):
        text = _DTYPES.get(int(text), text) if key == "dtype" and text.isdecimal() else text
        if not key or text != "None":
            parts.append(f"{key}={text}" if key and position else text)
    return f"{name}({', '.join(parts)})"


def _literal(value: Any, inner: Callable[[Any], str]) -> str:
    if isinstance(value, torch.Tensor):
        return _scalar(value) if value.dim() == 0 and not value.is_meta else describe(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join([*map(inner, value[:_SHOWN]), *['…'] * (len(value) > _SHOWN)])}]"
    if isinstance(value, slice):
        return ":".join("" if each is None else inner(each) for each in (value.start, value.stop, value.step))
    if isinstance(value, torch.dtype | torch.device | torch.layout | torch.memory_format):
        return str(value).removeprefix("torch.")
    return repr(value) if isinstance(value, int | float | complex | str | None) else "…"


def _scalar(tensor: torch.Tensor) -> str:
    number = f"{tensor.item():.8g}" if tensor.is_floating_point() else repr(tensor.item())
    # The tracer makes such a tensor of every number and size.
    if tensor.dtype in (torch.int64, torch.float64):
        return number
    return f"{str(tensor.dtype).removeprefix('torch.')}({number})"


def _name(op: str) -> str:
    return op.split(".")[:2][-1]


def _argument_names(op: str) -> tuple[str, ...]:
    try:
        return schema_of(named(op)).arguments
    except AttributeError:
        # Python's operators and TorchScript's branches and containers have no schema.
        return ()
