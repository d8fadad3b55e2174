"""A graph without branches or loops, as the PyTorch code that a person would write."""

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch

from layer_tests.graph.from_source import METHOD
from layer_tests.graph.graph import Graph, Node, Ref, refs
from layer_tests.graph.running import named
from layer_tests.support.torch_private import op_name
from layer_tests.support.torch_private.decompositions import public_name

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
_BINARY = _INFIX | {"truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@", "ne": "!="}
_BINARY |= {"and_": "&", "or_": "|", "xor": "^"}
# A size is a number in eager, and a tensor while it is traced. Each of these holds for both.
_TEMPLATES = {
    **{f"operator.{name}": f"({{}} {symbol} {{}})" for name, symbol in _BINARY.items()},
    "operator.neg": "(-{})",
    "operator.invert": "(~{})",
    "torch.sym_float": "({} * 1.0)",
    "torch.sym_max": "(({0} + {1} + abs({0} - {1})) // 2)",
    "torch.sym_min": "(({0} + {1} - abs({0} - {1})) // 2)",
    "math.floor": "torch.as_tensor({}).floor().long()",
    "math.ceil": "torch.as_tensor({}).ceil().long()",
    "math.trunc": "torch.as_tensor({}).long()",
    "torch.sym_int": "torch.as_tensor({}).long()",
}


def source_of(graph: Graph, names: Mapping[int, str], longest: float = math.inf) -> list[str]:
    """The lines of a function's body. The last is the expression that it returns.

    `names` holds those of its inputs and weights, and may hold more. A value that is used once stands in the place
    of its name, unless that would change the order of writes, or it is a tensor whose code is past the `longest`.
    """
    written, lines = dict(names), list[str]()
    uses = Counter([*graph.outputs, *(value for node in graph.nodes for value in _uses(node))])
    user = {value: position for position, node in enumerate(graph.nodes) for value in node.reads}
    effects = [position for position, node in enumerate(graph.nodes) if _has_effect(node)]

    def text(value: Any) -> str:
        if isinstance(value, Ref):
            return written[value.value]
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(text, value))}]"
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        return json.dumps(value) if isinstance(value, str) else "..." if value is ... else repr(value)

    for position, node in enumerate(graph.nodes):
        (value,), expression = (
            node.outputs,
            (_of_operator if op_name(named(node.op)) else _of_python)(graph, node, text),
        )
        if value in graph.tensors:
            may_move = not effects and len(expression) <= longest
        else:
            may_move = not any(position <= each < user.get(value, len(graph.nodes)) for each in effects)
        if uses[value] == 1 and may_move:
            written[value] = expression
        else:
            name = written.setdefault(value, f"t{len(lines)}")
            lines.append(f"{name} = " * bool(uses[value]) + _bare(expression))
    return [*lines, ", ".join(_bare(written[value]) for value in graph.outputs)]


def _uses(node: Node) -> list[int]:
    return refs((node.args, node.kwargs)) * (2 if node.op in ("torch.sym_max", "torch.sym_min") else 1)


def _has_effect(node: Node) -> bool:
    return bool(node.writes) or torch.Tag.nondeterministic_seeded in getattr(named(node.op), "tags", ())


def _of_python(graph: Graph, node: Node, text: Callable[[Any], str]) -> str:
    args, keywords = list(map(text, node.args)), [f"{key}={text(value)}" for key, value in node.kwargs.items()]
    if node.op in _TEMPLATES:
        return _TEMPLATES[node.op].format(*args)
    if node.op == "operator.getitem":
        return f"{args[0]}[{_index(node.args[1], text)}]"
    if node.op == "builtins.getattr":
        return f"{args[0]}.{node.args[1]}"
    if node.op.startswith(METHOD):
        return f"{args[0]}.{node.op.removeprefix(METHOD)}({', '.join([*args[1:], *keywords])})"
    return f"{node.op}({', '.join([*args, *keywords])})"


def _index(index: Any, text: Callable[[Any], str]) -> str:
    if isinstance(index, tuple):
        return ", ".join(_index(each, text) for each in index)
    if isinstance(index, slice):
        bounds = (index.start, index.stop, *([] if index.step in (None, 1) else [index.step]))
        return ":".join("" if each is None else text(each) for each in bounds)
    return text(index)


def _of_operator(graph: Graph, node: Node, text: Callable[[Any], str]) -> str:
    """With the public function or method that calls it, where there is one."""
    args, result = list(map(text, node.args)), graph.types[node.outputs[0]]
    namespace, name = node.family.split(".")
    name = _RENAMED.get(name, name)
    kwargs = {key: text(value) for key, value in node.kwargs.items() if key not in _IGNORED}
    if name in _INFIX and len(args) == 2 and not kwargs and not _is_boolean(graph, node.args[0]):
        return f"({args[0]} {_INFIX[name]} {args[1]})"
    match name:
        case "sym_size":
            return f"{args[0]}.size({args[1]})"
        case "sym_numel":
            return f"{args[0]}.numel()"
        case "alias" | "detach" | "_local_scalar_dense":
            return args[0]
        case "_to_copy":
            return f"{args[0]}.to({result[1]})"
        case "_softmax" | "_log_softmax":
            return f"{args[0]}.{name[1:]}({args[1]})"
        case "scalar_tensor":
            if isinstance(node.args[0], Ref):
                return f"torch.as_tensor({args[0]}).to({result[1]})"
            return f"torch.tensor({args[0]}, dtype={result[1]})"
        case "_fft_r2c" | "_fft_c2c" | "_fft_c2r":
            return _transform(name, node.args, text)
        case "linalg_inv_ex":
            return f"[torch.linalg.inv({args[0]})]"
        case "slice":
            return _sliced(node.args, len(result[2]), text)
    receiver, args = args[0], list(map(_bare, args))
    rest = [*args[1:], *(f"{key}={value}" for key, value in kwargs.items())]
    if namespace == "aten" and not (name.startswith("index") and "None" in args[1]):
        if function := public_name(name):
            return f"{function}({', '.join([*args[:1], *rest])})"
        if hasattr(torch.Tensor, name):
            return f"{receiver}.{name}({', '.join(rest)})"
    target = f"aten.{name}" if namespace == "aten" else node.op
    return f"torch.ops.{target}({', '.join([*args[:1], *rest])})"


def _transform(name: str, args: Any, text: Callable[[Any], str]) -> str:
    """PyTorch writes every Fourier transform with three private ones. OpenVINO knows only the public n-d ones."""
    x, dims, scaling, last = args
    if name == "_fft_c2r":
        function, sizes = "irfftn", [*[-1] * (len(dims) - 1), last]
    else:
        function, sizes = (("fftn", "rfftn") if name == "_fft_r2c" else ("ifftn", "fftn"))[last], None
    norm = ("backward", "ortho", "forward")[2 - scaling if function.startswith("i") else scaling]
    return f"torch.fft.{function}({text(x)}, {text(sizes)}, {text(dims)}, {text(norm)})"


def _sliced(args: tuple[Any, ...], rank: int, text: Callable[[Any], str]) -> str:
    defaults: tuple[Any, ...] = (None, 0, None, None, 1)
    x, dim, start, end, step = args + defaults[len(args) :]
    end = None if isinstance(end, int) and end >= _TO_THE_END else end
    return f"{text(x)}[{_index((*[slice(None)] * (dim % rank), slice(start, end, step)), text)}]"


def _is_boolean(graph: Graph, argument: Any) -> bool:
    return isinstance(argument, Ref) and torch.bool in graph.types[argument.value][1:2]


def _bare(expression: str) -> str:
    """Without a pair of brackets around the whole."""
    depth = 0
    for character in expression[:-1]:
        depth += (character == "(") - (character == ")")
        if not depth:
            return expression
    return expression[1:-1] if expression.startswith("(") else expression
