"""Python expressions on tensors, such as `F.gelu(x).sum(-1) * 2`, as a `Graph`. Each call is made as it is read."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from layer_tests.graph.graph import ANY_TENSOR, NO_TENSOR, Graph, Node, Ref, refs
from layer_tests.graph.running import call, named

METHOD = "torch.Tensor."
SYMBOLS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow", ast.MatMult: "matmul"},
    **{ast.Mod: "mod", ast.FloorDiv: "floordiv", ast.USub: "neg", ast.Invert: "invert"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"},
    **{ast.Gt: "gt", ast.GtE: "ge", ast.Lt: "lt", ast.LtE: "le", ast.Eq: "eq", ast.NotEq: "ne"},
}
"""Their names in the module `operator`."""
_OF_TORCH = re.compile(r"(torch|F)(\.\w+)+")


class GraphBuilder:
    """A growing graph, with what each of its values now is."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.values: dict[int, Any] = {}
        self.inputs: dict[int, torch.Tensor] = {}
        self.weights: dict[int, torch.Tensor] = {}

    def leaf(self, tensor: torch.Tensor, is_input: bool) -> Ref:
        value = len(self.values)
        (self.inputs if is_input else self.weights)[value], self.values[value] = tensor, tensor.clone()
        return Ref(value)

    def call(self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A `Ref` to its result, or the number itself if it was computed from numbers alone."""
        value, taken = len(self.values), refs((args, kwargs))
        writes = taken[:1] if op.startswith(METHOD) and op.endswith("_") else []
        # Whether a result is a view can change with the sizes, so any may be.
        node = Node(op, tuple(args), dict(kwargs), (value,), writes=tuple(writes), shares=tuple(taken))
        result = self.compute(node)
        if not taken and not isinstance(result, torch.Tensor):
            return result
        self.values[value] = result
        self.nodes.append(node)
        return Ref(value)

    def compute(self, node: Node) -> Any:
        return call(node, self.values)

    def tensor_of(self, argument: Any) -> torch.Tensor | None:
        value = self.values[argument.value] if isinstance(argument, Ref) else None
        return value if isinstance(value, torch.Tensor) else None

    def undo(self, count: int) -> None:
        """Back to when it had this many values."""
        self.nodes = [node for node in self.nodes if node.outputs[0] < count]
        for held in (self.values, self.inputs, self.weights):
            for value in range(count, max(held, default=0) + 1):
                held.pop(value, None)

    def graph(self, outputs: Iterable[int]) -> Graph:
        types = {value: ANY_TENSOR if torch.is_tensor(each) else NO_TENSOR for value, each in self.values.items()}
        return Graph(tuple(self.nodes), tuple(self.inputs), tuple(outputs), dict(self.weights), types)


class SourceReader:
    """Adds to a graph. `names` holds the variables, and grows with each assignment."""

    def __init__(self, builder: GraphBuilder, names: dict[str, Any]) -> None:
        self.builder, self.names = builder, names

    def statements(self, statements: Iterable[ast.stmt]) -> Any:
        """The value of the last."""
        for statement in statements:
            if not isinstance(statement, ast.Assign | ast.Expr):
                raise SyntaxError(f"a graph cannot hold {ast.unparse(statement)}")
            last = self.value(statement.value)
            if isinstance(statement, ast.Assign):
                self.names[ast.unparse(statement.targets[0])] = last
        return last

    def value(self, node: ast.expr) -> Any:
        """As an argument of a node: a `Ref`, a literal, or a container of those."""
        match node:
            case ast.Name(id=name):
                return self.names[name]
            case ast.Constant(value=value):
                return value
            case ast.List(elts=items):
                return list(map(self.value, items))
            case ast.Tuple(elts=items):
                return tuple(map(self.value, items))
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(each and self.value(each) for each in (lower, upper, step)))
            case ast.Attribute(value=owner, attr=name):
                if _OF_TORCH.fullmatch(path := ast.unparse(node)):
                    return named(path)
                return self.call("builtins.getattr", [self.value(owner), name], {})
            case ast.Call(func=ast.Attribute(value=owner, attr=name) as function, args=arguments, keywords=keywords):
                is_function = _OF_TORCH.fullmatch(path := ast.unparse(function))
                args = list(map(self.value, arguments if is_function else [owner, *arguments]))
                kwargs = {str(each.arg): self.value(each.value) for each in keywords}
                return self.call(path if is_function else METHOD + name, args, kwargs)
            case ast.Subscript(value=owner, slice=index):
                return self.call("operator.getitem", [self.value(owner), self.value(index)], {})
            case ast.UnaryOp(op=symbol, operand=operand):
                return self.operation(symbol, [self.value(operand)])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self.operation(op, [self.value(left), self.value(right)])
        raise SyntaxError(f"a graph cannot hold {ast.unparse(node)}")

    def operation(self, symbol: ast.AST, operands: list[Any]) -> Any:
        return self.call(f"operator.{SYMBOLS[type(symbol)]}", operands, {})

    def call(self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.builder.call(op, args, kwargs)
