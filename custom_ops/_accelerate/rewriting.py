"""Finds the places in a `forward` where one kernel could do several steps, and compiles a copy that calls it there.

A place is found by its form alone. What its callee computes is for proofs.py to say. Everything else in the function
stays as it is written, its branches and its line numbers included.
"""

import ast
import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache, reduce
from itertools import takewhile
from typing import Any

from custom_ops._accelerate import source
from custom_ops._accelerate.kernels import Keywords

_TEMPORARY = "_custom_ops_normalized"
_NOT_ALWAYS_RUN = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.comprehension, ast.NamedExpr, ast.Yield, ast.YieldFrom)


class Kind(Enum):
    GATE = "callee(x) * mul"
    RESIDUAL = "callee(a + b)"
    ROPE = "query, key = callee(query, key, cos, sin)"


@dataclass(frozen=True)
class Site:
    kind: Kind
    on_self: bool
    path: tuple[str, ...]
    """Of the callee: from the module if `on_self`, and otherwise from the function's globals."""
    keywords: Keywords

    def resolve(self, module: Any) -> Any:
        start = inspect.unwrap(type(module).forward).__globals__.get(self.path[0])
        root, names = (module, self.path) if self.on_self else (start, self.path[1:])
        return reduce(lambda owner, name: getattr(owner, name, None), names, root)


def attribute_of(index: int) -> str:
    """Under which the rewritten function finds what runs at this site."""
    return f"_custom_ops_site_{index}"


@cache
def sites_of(forward: Callable[..., Any]) -> tuple[Site, ...] | None:
    """None if the function's source is not to be had."""
    found = source.read(forward)
    return None if found is None else tuple(site for site, _ in _Finder(found.definition).places())


def rewritten(forward: Callable[..., Any], chosen: Sequence[bool]) -> Callable[..., Any]:
    found = source.read(forward)
    if found is None:
        raise RuntimeError(f"the source of {forward.__qualname__} has changed while it was being read")
    finder = _Finder(found.definition)
    for index, (_, change) in enumerate(list(finder.places())):
        if chosen[index]:
            change(finder.expression(f"{finder.self}.{attribute_of(index)}.run"))
    return found.compiled()


Change = Callable[[ast.expr], None]
Place = tuple[Site, Change]


def _named(node: ast.AST, name: str) -> list[ast.Name]:
    return [each for each in ast.walk(node) if isinstance(each, ast.Name) and each.id == name]


def _target(statement: ast.stmt) -> str | None:
    """The name, if the statement assigns to one and to nothing else."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name
    return None


def _is_straight(statement: ast.stmt) -> bool:
    simple = isinstance(statement, (ast.Assign, ast.Return))
    return simple and not any(isinstance(each, _NOT_ALWAYS_RUN) for each in ast.walk(statement))


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    """In the order in which they are made."""
    for child in ast.iter_child_nodes(node):
        yield from _calls(child)
    if isinstance(node, ast.Call):
        yield node


def _may_change(later: Sequence[ast.AST], x: ast.expr) -> bool:
    """Whether this code could write to the value of `x`, which an activation would now read only after it."""
    calls = [call for each in later for call in _calls(each)]
    in_place = any(isinstance(call.func, ast.Attribute) and call.func.attr.endswith("_") for call in calls)
    in_place |= any(keyword.arg in ("inplace", "out") for call in calls for keyword in call.keywords)
    names = [] if isinstance(x, ast.Call) else [each.id for each in ast.walk(x) if isinstance(each, ast.Name)]
    return in_place or any(_named(call, name) for call in calls for name in names)


class _Finder:
    def __init__(self, definition: ast.FunctionDef) -> None:
        self.definition = definition
        self.self = next((each.arg for each in [*definition.args.posonlyargs, *definition.args.args]), "")
        names = [each for each in ast.walk(definition) if isinstance(each, ast.Name)]
        self.assigned = {each.id for each in names if not isinstance(each.ctx, ast.Load)}
        self.locals = self.assigned | {each.arg for each in ast.walk(definition) if isinstance(each, ast.arg)}

    def places(self) -> Iterator[Place]:
        if not self.self or self.self in self.assigned:
            return
        taken: set[ast.AST] = set()
        for block in self._blocks(self.definition):
            for index, statement in enumerate(block):
                if _is_straight(statement):
                    yield from self._rope(statement)
                    yield from self._residuals(block, index)
                    yield from self._gates(block, index, taken)

    def expression(self, text: str) -> ast.expr:
        node = ast.parse(text, mode="eval").body
        for each in ast.walk(node):  # so that it takes the position of what it replaces
            for field in ("lineno", "col_offset", "end_lineno", "end_col_offset"):
                vars(each).pop(field, None)
        return node

    def _blocks(self, node: ast.AST) -> Iterator[list[ast.stmt]]:
        for block in (getattr(node, "body", []), getattr(node, "orelse", [])):
            yield block
            for statement in block:
                if isinstance(statement, (ast.If, ast.For, ast.While, ast.With)):
                    yield from self._blocks(statement)

    def _site(self, kind: Kind, call: ast.AST, arguments: int) -> Site | None:
        """If it calls an attribute of the module or a global, with so many arguments and constant keywords."""
        if not isinstance(call, ast.Call) or len(call.args) != arguments:
            return None
        keywords = [
            (each.arg, each.value.value) for each in call.keywords if each.arg and isinstance(each.value, ast.Constant)
        ]
        if len(keywords) < len(call.keywords) or any(isinstance(each, ast.Starred) for each in call.args):
            return None
        root, *path = ast.unparse(call.func).split(".")
        if not all(each.isidentifier() for each in (root, *path)):
            return None
        if root == self.self:
            return Site(kind, True, tuple(path), tuple(keywords)) if path else None
        return None if root in self.locals else Site(kind, False, (root, *path), tuple(keywords))

    def _replace(self, old: ast.AST, new: ast.expr) -> None:
        class Replacer(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                return ast.copy_location(new, old) if node is old else self.generic_visit(node)

        Replacer().visit(self.definition)

    def _rope(self, statement: ast.stmt) -> Iterator[Place]:
        match statement:
            case ast.Assign(targets=[ast.Tuple(elts=[_, _])], value=ast.Call() as call):
                if site := self._site(Kind.ROPE, call, 4):
                    yield site, lambda run: self._replace(call, ast.Call(run, [call.func, *call.args], []))

    def _residuals(self, block: list[ast.stmt], index: int) -> Iterator[Place]:
        """`norm(a + b)`, and `h = a + b` where the next thing that is computed is `norm(h)`."""
        statement = block[index]
        for call in _calls(statement):
            site = self._site(Kind.RESIDUAL, call, 1)
            if site and isinstance(total := call.args[0], ast.BinOp) and isinstance(total.op, ast.Add):

                def inline(run: ast.expr, call: ast.Call = call, total: ast.BinOp = total) -> None:
                    both = ast.Call(run, [total.left, total.right, call.func], [])
                    self._replace(call, ast.Subscript(both, ast.Constant(0), ast.Load()))

                yield site, inline

        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.BinOp(op=ast.Add()) as total):
                yield from self._residual_ahead(block, statement, total, {name})

    def _residual_ahead(
        self, block: list[ast.stmt], start: ast.Assign, total: ast.BinOp, names: set[str]
    ) -> Iterator[Place]:
        for user in block[block.index(start) + 1 :]:
            match user:
                case ast.Assign(targets=[ast.Name(id=alias)], value=ast.Name(id=name)) if name in names:
                    names.add(alias)
                    continue
            break
        else:
            return
        call = next(_calls(user), None) if _is_straight(user) else None
        site = call and self._site(Kind.RESIDUAL, call, 1)
        if not (call and site and isinstance(call.args[0], ast.Name) and call.args[0].id in names):
            return

        def change(run: ast.expr) -> None:
            # Each sum has a name of its own, since the statement that uses one may make the next.
            name = f"{_TEMPORARY}_{start.lineno}_{start.col_offset}"
            start.targets = [ast.Tuple([ast.Name(name, ast.Store()), start.targets[0]], ast.Store())]
            start.value = ast.Call(run, [total.left, total.right, copy.deepcopy(call.func)], [])
            self._replace(call, ast.Name(name, ast.Load()))
            block.insert(block.index(user) + 1, ast.copy_location(ast.Delete([ast.Name(name, ast.Del())]), user))

        yield site, change

    def _gates(self, block: list[ast.stmt], index: int, taken: set[ast.AST]) -> Iterator[Place]:
        """`act(x) * mul` in either order, and `g = act(x)` where a product is the only use of g."""
        statement = block[index]
        for product in _products(statement):
            for mul_first, call in ((False, product.left), (True, product.right)):
                site = self._site(Kind.GATE, call, 1)
                if (
                    site
                    and isinstance(call, ast.Call)
                    and (mul_first or not _may_change([product.right], call.args[0]))
                ):
                    yield site, self._gating(product, mul_first, call, None, taken)

        name = _target(statement)
        if not (name and isinstance(statement, ast.Assign) and isinstance(call := statement.value, ast.Call)):
            return
        later = block[index + 1 :]
        between = list(takewhile(lambda each: _is_straight(each) and not _named(each, name), later))
        site, user = self._site(Kind.GATE, call, 1), next(iter(later[len(between) :]), None)
        if not (site and user and _is_straight(user) and all(map(_target, between))):
            return
        uses = [each for each in _named(self.definition, name) if isinstance(each.ctx, ast.Load)]
        here = [each for each in _named(user, name) if each in uses]
        scopes = sum(isinstance(each, (ast.Lambda, ast.FunctionDef)) for each in ast.walk(self.definition))
        is_last = len(uses) == 1 or (scopes == 1 and (isinstance(user, ast.Return) or _target(user) == name))
        for product in _products(user) if is_last and len(here) == 1 else ():
            if here[0] in (product.left, product.right):
                earlier = [each for each in _calls(user) if product not in ast.walk(each)]
                if not _may_change([*between, *earlier], call.args[0]):
                    yield site, self._gating(product, here[0] is product.right, call, statement, taken)

    def _gating(
        self, product: ast.BinOp, mul_first: bool, call: ast.Call, ahead: ast.Assign | None, taken: set[ast.AST]
    ) -> Change:
        def change(run: ast.expr) -> None:
            if product in taken:  # both of its factors are activations
                return
            taken.add(product)
            factor, mul = (product.right, product.left) if mul_first else (product.left, product.right)
            if ahead:
                ahead.value = call.args[0]
            gate = [ast.keyword("callee", call.func), ast.keyword("x", factor if ahead else call.args[0])]
            in_order = [ast.keyword("mul", mul), *gate] if mul_first else [*gate, ast.keyword("mul", mul)]
            self._replace(product, ast.Call(run, [], [*in_order, ast.keyword("mul_first", ast.Constant(mul_first))]))

        return change


def _products(statement: ast.stmt) -> list[ast.BinOp]:
    products = [each for each in ast.walk(statement) if isinstance(each, ast.BinOp) and isinstance(each.op, ast.Mult)]
    return [each for each in products if not any(isinstance(side, ast.Constant) for side in (each.left, each.right))]
