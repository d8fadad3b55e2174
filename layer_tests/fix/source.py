"""Recorded aten operations as the PyTorch code that a person would write."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from layer_tests.support.torch_private import op_name
from layer_tests.support.torch_private.decompositions import public_name

_LONGEST_INLINED = 60
_IGNORED = ("device", "layout", "pin_memory", "memory_format", "non_blocking", "implicit")
_TO_THE_END = 2**62
_RENAMED = {
    "view": "reshape",
    "_unsafe_view": "reshape",
    "lift_fresh_copy": "clone",
    "_unsafe_index": "index",
    "_unsafe_index_put": "index_put",
}
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "=="}
# A size is a number in eager, and a tensor while it is traced. Each of these holds for both.
_OF_SIZES: dict[Any, str] = {
    operator.add: "({} + {})",
    operator.sub: "({} - {})",
    operator.mul: "({} * {})",
    operator.truediv: "({} / {})",
    operator.floordiv: "({} // {})",
    operator.mod: "({} % {})",
    operator.pow: "({} ** {})",
    operator.neg: "(-{})",
    operator.getitem: "{}[{}]",
    torch.sym_float: "({} * 1.0)",
    torch.sym_max: "(({0} + {1} + abs({0} - {1})) // 2)",
    torch.sym_min: "(({0} + {1} - abs({0} - {1})) // 2)",
    math.floor: "torch.as_tensor({}).floor().long()",
    math.ceil: "torch.as_tensor({}).ceil().long()",
    math.trunc: "torch.as_tensor({}).long()",
    torch.sym_int: "torch.as_tensor({}).long()",
}


def source_of(graph: fx.Graph, parameters: list[str]) -> list[str]:
    """The lines of a function's body. The last is the expression that it returns."""
    written: dict[fx.Node, str] = dict(zip(graph.find_nodes(op="placeholder"), parameters, strict=True))
    in_order = any(node.is_impure() for node in graph.nodes if node.op == "call_function")
    lines: list[str] = []

    def text(value: Any) -> str:
        if isinstance(value, fx.Node):
            return written[value]
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(text, value))}]"
        return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)

    for node in graph.nodes:
        if node.op == "get_attr":
            written[node] = node.target.lstrip("_")
        elif node.op == "call_function":
            expression = _expression(node, text)
            uses = sum(_count(node, user) for user in node.users)
            if uses == 1 and not in_order and len(expression) <= _LONGEST_INLINED:
                written[node] = expression
            else:
                written[node] = f"t{len(lines)}"
                lines.append(f"{written[node]} = {_bare(expression)}")
        elif node.op == "output":
            last = ", ".join(map(text, node.args[0]))
            if lines and lines[-1].startswith(f"{last} = "):
                last = lines.pop().removeprefix(f"{last} = ")
            lines.append(_bare(last))
    return lines


def _expression(node: fx.Node, text: Callable[[Any], str]) -> str:
    args = list(map(text, node.args))
    if not (qualified := op_name(node.target)):
        return _OF_SIZES[node.target].format(*args)
    name = qualified.partition("::")[2]
    name = _RENAMED.get(name, name)
    kwargs = {key: text(value) for key, value in node.kwargs.items() if key not in _IGNORED}
    if name in _INFIX and len(args) == 2 and not kwargs and not _is_boolean(node.args[0]):
        return f"({args[0]} {_INFIX[name]} {args[1]})"
    match name:
        case "sym_size":
            return f"{args[0]}.size({args[1]})"
        case "sym_numel":
            return f"{args[0]}.numel()"
        case "alias" | "detach" | "_local_scalar_dense":
            return args[0]
        case "_to_copy":
            return f"{args[0]}.to({node.meta['val'].dtype})"
        case "_softmax" | "_log_softmax":
            return f"{args[0]}.{name[1:]}({args[1]})"
        case "scalar_tensor":
            made = f"torch.as_tensor({args[0]})" if isinstance(node.args[0], fx.Node) else ""
            dtype = node.meta["val"].dtype
            return f"{made}.to({dtype})" if made else f"torch.tensor({args[0]}, dtype={dtype})"
        case "_fft_r2c" | "_fft_c2c" | "_fft_c2r":
            return _transform(name, node.args, text)
        case "linalg_inv_ex":
            return f"[torch.linalg.inv({args[0]})]"
        case "slice":
            return _sliced(node, text)
    receiver, args = args[0], list(map(_bare, args))
    rest = [*args[1:], *(f"{key}={value}" for key, value in kwargs.items())]
    if qualified.startswith("aten::") and not (name.startswith("index") and "None" in args[1]):
        if function := public_name(name):
            return f"{function}({', '.join([*args[:1], *rest])})"
        if hasattr(torch.Tensor, name):
            return f"{receiver}.{name}({', '.join(rest)})"
    target = f"aten.{name}" if qualified.startswith("aten::") else node.target
    return f"torch.ops.{target}({', '.join([*args[:1], *rest])})"


def _transform(name: str, args: Any, text: Callable[[Any], str]) -> str:
    """PyTorch writes every Fourier transform with three private ones. OpenVINO knows only the public n-d ones."""
    x, dims, scaling, last = args
    if name == "_fft_c2r":
        function, sizes = "irfftn", [*[-1] * (len(dims) - 1), last]
    else:
        function, sizes = (("fftn", "rfftn") if name == "_fft_r2c" else ("ifftn", "fftn"))[last], None
    norm = ("backward", "ortho", "forward")[2 - scaling if function.startswith("i") else scaling]
    return f"torch.fft.{function}({text(x)}, {text(sizes)}, {text(dims)}, {norm!r})"


def _sliced(node: fx.Node, text: Callable[[Any], str]) -> str:
    defaults: tuple[Any, ...] = (None, 0, None, None, 1)
    x, dim, start, end, step = node.args + defaults[len(node.args) :]
    assert isinstance(dim, int)
    end = None if isinstance(end, int) and end >= _TO_THE_END else end
    bounds = ":".join("" if each is None else text(each) for each in (start, end, *([step] if step != 1 else [])))
    return f"{text(x)}[{':, ' * (dim % node.meta['val'].dim())}{bounds}]"


def _is_boolean(value: Any) -> bool:
    return isinstance(value, fx.Node) and getattr(value.meta.get("val"), "dtype", None) == torch.bool


def _count(node: fx.Node, user: fx.Node) -> int:
    found: list[fx.Node] = []
    fx.map_arg((user.args, user.kwargs), found.append)
    return found.count(node) * (2 if user.target in (torch.sym_max, torch.sym_min) else 1)


def _bare(expression: str) -> str:
    """Without a pair of brackets around the whole."""
    depth = 0
    for character in expression[:-1]:
        depth += (character == "(") - (character == ")")
        if not depth:
            return expression
    return expression[1:-1] if expression.startswith("(") else expression
