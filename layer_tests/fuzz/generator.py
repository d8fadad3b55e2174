"""A random valid program for each seed and number. It grows line by line, and eager says which lines are valid."""

import ast
import random
import re
from collections.abc import Callable
from typing import Any

import torch

from layer_tests.fuzz import operators, patterns
from layer_tests.fuzz.arguments import Arguments, Tensors
from layer_tests.fuzz.operators import FAMILIES, operator_of, parsed
from layer_tests.fuzz.program import NAME, Invalid, Program, Statement, evaluate, share_memory

# A program grows until it has this many. Half of its time goes to having a model at all, so very short ones find less.
_STEPS = (2, 3, 4, 6)
_PATTERN_SHARE = 0.4
_NEAR_MISS = 0.06
"""The chance that one operation or number of a pattern is changed."""
_TRIES = 6
_PARTS = operators.PARTS | patterns.PARTS
_DTYPES = {
    "f": (*[torch.float32] * 30, torch.float16, torch.float64),
    "i": (torch.int32, torch.int64),
    "b": (torch.bool,),
}


def generate(seed: int, number: int) -> Program:
    """In the worker."""
    builder = _Builder(random.Random(f"{seed}/{number}"))
    wanted = builder.rng.choice(_STEPS)
    while len(builder.steps) < wanted:
        builder.grow()
    return builder.program()


def _sort(tensor: torch.Tensor) -> str:
    return "f" if tensor.is_floating_point() else "b" if tensor.dtype == torch.bool else "i"


class _Builder(Tensors):
    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.steps: list[Statement] = []
        self._ends: list[str] = []

    def grow(self) -> None:
        if self.rng.random() < _PATTERN_SHARE:
            self.add(
                self.rng.choice(list(patterns.PATTERNS.values())), "f", self.rng.choice((0, _NEAR_MISS, 2 * _NEAR_MISS))
            )
        else:
            (family,) = self.rng.choices(list(FAMILIES.values()), [family.weight for family in FAMILIES.values()])
            self.add(self.rng.choice(family.lines), family.takes)

    def add(self, line: str, takes: str, near_miss: float = 0) -> None:
        """To the latest value if it can be, or else to an earlier one, or to a new input."""
        for attempt in range(_TRIES):
            values, steps = len(self.values), len(self.steps)
            try:
                end = _Line(self, self._subject(takes, attempt), near_miss).expand(line)
            except Invalid:
                del self.steps[steps:]
                for name in list(self.values)[values:]:
                    del self.values[name]
                    self.leaves.pop(name, None)
            else:
                self._ends.append(end)
                return

    def emit(self, operator: str, expression: str) -> str:
        step = Statement(self.name("v"), operator, expression)
        if step.writes and any(share_memory(self.values[step.operands[0]], self.values[x]) for x in self.leaves):
            raise Invalid("models leave their inputs alone")
        self.values[step.name] = step.compute(self.values)
        self.steps.append(step)
        return step.name

    def program(self) -> Program:
        """It returns what nothing uses, what a write has changed, and now and then a value from the middle."""
        used = {name for step in self.steps for name in step.operands}
        outputs = [step.name for step in self.steps if step.name not in used or self.rng.random() < 0.05]
        for write in (step for step in self.steps if step.writes):
            changed = [s.name for s in self.steps if share_memory(self.values[s.name], self.values[write.name])]
            outputs += [changed[0], self.rng.choice(changed)]
        return Program(self.leaves, tuple(self.steps), tuple(dict.fromkeys(outputs))).pruned().renumbered()

    def _subject(self, takes: str, attempt: int) -> str:
        def suitable(names: list[str]) -> list[str]:
            return [name for name in names if name[0] != "w" and _sort(self.values[name]) in takes]

        latest, earlier = suitable(self._ends[-1:]), suitable(list(self.values))
        if latest and attempt < 2 and self.rng.random() < 0.8:
            return latest[0]
        if earlier and attempt < _TRIES - 2:
            return self.rng.choice(earlier)
        return self.input(self.rng.choice(_DTYPES[takes[0] if self.rng.random() < 0.85 else self.rng.choice(takes)]))


class _Line:
    """Turns one line of a table into steps. Its parts become source, and each that gives a tensor becomes a step."""

    def __init__(self, builder: _Builder, subject: str, near_miss: float) -> None:
        self._builder, self._rng, self._near_miss = builder, builder.rng, near_miss
        self._names = {"X": subject}
        self._arguments = Arguments(builder, builder.values[subject])

    def expand(self, line: str) -> str:
        """The name of its result."""
        for statement in parsed(line):
            assert isinstance(statement, ast.Assign | ast.Expr)
            last = self._source(statement.value)
            if isinstance(statement, ast.Assign):
                self._names[ast.unparse(statement.targets[0])] = last
        return last

    def _source(self, node: ast.expr) -> str:
        match node:
            case ast.Name(id=name):
                return self._name(name)
            case ast.Constant(value=float(number)) if self._misses():
                return repr(self._rng.choice((-number, round(number * 1.02, 6), number + 1)))
            case ast.Constant(value=value):
                return "..." if value is ... else f'"{value}"' if isinstance(value, str) else repr(value)
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return self._macro(name, arguments)
            case ast.Starred(value=inner):
                return f"*{self._source(inner)}"
            case ast.List(elts=items):
                return f"[{', '.join(map(self._source, items))}]"
            case ast.Tuple(elts=items):
                return ", ".join(map(self._source, items))
            case ast.Slice(lower=lower, upper=upper):
                return ":".join(self._source(end) if end else "" for end in (lower, upper))
            case ast.Attribute(value=owner, attr=name):
                return f"{self._source(owner)}.{name}"
        return self._operation(node)

    def _operation(self, node: ast.expr) -> str:
        match node:
            case ast.Call(func=function, args=arguments, keywords=keywords):
                callee, given = self._source(function), list(map(self._source, arguments))
                text = f"{callee}({', '.join([*given, *(f'{k.arg}={self._source(k.value)}' for k in keywords)])})"
            case ast.Subscript(value=owner, slice=index):
                text = f"{self._source(owner)}[{self._source(index)}]"
            case ast.UnaryOp(op=symbol, operand=operand):
                text = ast.unparse(ast.UnaryOp(symbol, ast.Name(self._source(operand))))
            case ast.Compare(left=left, ops=symbols, comparators=[right]):
                text = ast.unparse(ast.Compare(ast.Name(self._source(left)), symbols, [ast.Name(self._source(right))]))
            case ast.BinOp(left=left, op=binary, right=right):
                sides = [ast.Name(self._source(side)) for side in (left, right)]
                if isinstance(binary, ast.Add | ast.Sub | ast.Mult) and self._misses():
                    binary = self._rng.choice((ast.Add(), ast.Sub(), ast.Mult()))
                    self._rng.shuffle(sides)
                node = ast.BinOp(sides[0], binary, sides[1])
                text = ast.unparse(node)
            case _:
                raise SyntaxError(f"a line cannot hold {ast.unparse(node)}")
        operator = operator_of(node)
        # A size or a tuple stays a part of the step that uses it.
        if not NAME.search(text) and operator != "arange":
            return text
        if not operator.endswith("_") and not isinstance(evaluate(text, self._builder.values), torch.Tensor):
            return text
        name = self._builder.emit(operator, text)
        if self._misses():
            name = self._apply(self._rng.choice(("scale", "clamp", "transpose", "reshape", "copy")), name)
        return self._seen(name)

    def _name(self, name: str) -> str:
        if re.fullmatch(r"X\d", name):
            if self._builder.values[self._names["X"]].dim() != int(name[1]):
                raise Invalid("another rank")
            name = "X"
        if name in self._names:
            return self._seen(self._names[name])
        return name if name in ("torch", "F") else str(self._arguments[name])

    def _macro(self, name: str, arguments: list[ast.expr]) -> str:
        if name == "pick":
            return self._source(self._rng.choice(arguments))
        if name in FAMILIES or name in _PARTS:
            return self._seen(self._apply(name, self._source(arguments[0])))
        subject = self._arguments.subject
        numbers = evaluate(f"[{', '.join(map(self._source, arguments))}]", self._builder.values)
        self._arguments.subject = subject
        makers: dict[str, Callable[..., Any]] = {"weight": self._builder.weight, "tensor": self._builder.tensor}
        return str(numbers[0] if name == "fixed" else makers[name](numbers, subject.dtype))

    def _apply(self, family: str, subject: str) -> str:
        if subject not in self._builder.values:
            raise Invalid("it is no tensor")
        if family in FAMILIES and _sort(self._builder.values[subject]) not in FAMILIES[family].takes:
            raise Invalid("another dtype")
        lines = _PARTS.get(family) or FAMILIES[family].lines
        rank = str(self._builder.values[subject].dim())
        suitable = [line for line in lines if rank in (re.findall(r"\bX(\d)", line) or [rank])]
        return _Line(self._builder, subject, 0).expand(self._rng.choice(suitable or lines))

    def _seen(self, name: str) -> str:
        self._arguments.subject = self._builder.values.get(name, self._arguments.subject)
        return name

    def _misses(self) -> bool:
        return self._rng.random() < self._near_miss
