"""From a function to its syntax tree and back, under whatever decorators it has."""

import __future__

import ast
import inspect
import linecache
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType
from typing import Any

_FUTURE_ANNOTATIONS = __future__.annotations.compiler_flag


@dataclass(frozen=True)
class Source:
    function: Callable[..., Any]
    tree: ast.Module
    definition: ast.FunctionDef
    """The function's part of the tree. `compiled()` follows changes to it."""

    def compiled(self) -> Callable[..., Any]:
        code = _compile(ast.fix_missing_locations(self.tree), inspect.unwrap(self.function).__code__)
        assert code is not None
        return _with_code(self.function, code)


def read(function: Callable[..., Any]) -> Source | None:
    """None unless its file, as it is now, compiles to the very code that the function runs."""
    layers = list(_layers(function))
    if not all(isinstance(each, FunctionType) for each in layers):
        return None
    if not all(any(_holds(cell, each.__wrapped__) for cell in each.__closure__ or ()) for each in layers[:-1]):
        return None
    code = layers[-1].__code__
    try:
        with warnings.catch_warnings(action="ignore"):
            whole = ast.parse("".join(linecache.getlines(code.co_filename, layers[-1].__globals__)))
    except (SyntaxError, ValueError):
        return None
    for statement in whole.body:
        for node in ast.walk(statement):
            if isinstance(node, ast.FunctionDef) and (node.name, _first_line(node)) == (
                code.co_name,
                code.co_firstlineno,
            ):
                for tree in (whole, ast.Module([statement], [])):  # a notebook compiles each statement by itself
                    if _compile(tree, code) == code:
                        return Source(function, tree, node)
    return None


def _layers(function: Any) -> Iterator[Any]:
    yield function
    if hasattr(function, "__wrapped__"):
        yield from _layers(function.__wrapped__)


def _holds(cell: CellType, value: Any) -> bool:
    try:
        return cell.cell_contents is value
    except ValueError:
        return False


def _first_line(node: ast.FunctionDef) -> int:
    return min([node.lineno, *(each.lineno for each in node.decorator_list)])


def _compile(tree: ast.Module, like: CodeType) -> CodeType | None:
    """The code in the tree that has the name and the line of `like`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            found = [compile(tree, like.co_filename, "exec", like.co_flags & _FUTURE_ANNOTATIONS, dont_inherit=True)]
    except SyntaxError:
        return None
    for code in found:
        if (code.co_qualname, code.co_firstlineno) == (like.co_qualname, like.co_firstlineno):
            return code
        found += [each for each in code.co_consts if isinstance(each, CodeType)]
    return None


def _with_code(function: Any, code: CodeType) -> Callable[..., Any]:
    """A copy of the function, or of its decorators' wrappers around such a copy."""
    closure, members = function.__closure__, dict(vars(function))
    if inner := members.get("__wrapped__"):
        members["__wrapped__"] = _with_code(inner, code)
        closure = tuple(CellType(members["__wrapped__"]) if _holds(cell, inner) else cell for cell in closure)
    copy = FunctionType(
        function.__code__ if inner else code, function.__globals__, None, function.__defaults__, closure
    )
    for name in ("__name__", "__qualname__", "__module__", "__doc__", "__kwdefaults__", "__annotations__"):
        setattr(copy, name, getattr(function, name))
    vars(copy).update(members)
    return copy
