"""A random valid program for each seed and number. It grows line by line, and eager says which lines are valid."""

import ast
import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from layer_tests.fuzz import operators, patterns
from layer_tests.fuzz.arguments import Arguments, Operands
from layer_tests.fuzz.operators import FAMILIES, parsed
from layer_tests.fuzz.program import Invalid, Program, share_memory, valid_result
from layer_tests.graph import Node, Ref
from layer_tests.graph.from_source import SourceReader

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
    builder = _ProgramBuilder(random.Random(f"{seed}/{number}"))
    wanted = builder.rng.choice(_STEPS)
    while len(builder.results) < wanted:
        builder.grow()
    return builder.program()


def _sort(tensor: torch.Tensor) -> str:
    return "f" if tensor.is_floating_point() else "b" if tensor.dtype == torch.bool else "i"


class _ProgramBuilder(Operands):
    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self._ends: list[Ref] = []

    @property
    def results(self) -> list[int]:
        """One for each step."""
        return [value for node in self.nodes for value in node.outputs if torch.is_tensor(self.values[value])]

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
            before = len(self.values)
            try:
                end = _Line(self, self._subject(takes, attempt), near_miss).statements(parsed(line))
            except Invalid:
                self.undo(before)
            else:
                self._ends.append(end)
                return

    def compute(self, node: Node) -> Any:
        if any(share_memory(self.values[target], self.values[x]) for target in node.writes for x in self.inputs):
            raise Invalid("models leave their inputs alone")
        return valid_result(node, self.values, self.weights)

    def program(self) -> Program:
        """It returns what nothing uses, what a write has changed, and now and then a value from the middle."""
        graph, results = self.graph(()), self.results
        used = {tap.value for taps in graph.needs.values() for tap in taps}
        outputs = [value for value in results if value not in used or self.rng.random() < 0.05]
        for written in (self.values[value] for node in self.nodes for value in node.writes):
            changed = [value for value in results if share_memory(self.values[value], written)]
            outputs += [changed[0], self.rng.choice(changed)]
        return Program.of(graph.returning(list(dict.fromkeys(outputs))), self.inputs)

    def _subject(self, takes: str, attempt: int) -> Ref:
        earlier = [ref for ref, each in self.tensors if ref.value not in self.weights and _sort(each) in takes]
        latest = [ref for ref in self._ends[-1:] if ref in earlier]
        if latest and attempt < 2 and self.rng.random() < 0.8:
            return latest[0]
        if earlier and attempt < _TRIES - 2:
            return self.rng.choice(earlier)
        return self.input(self.rng.choice(_DTYPES[takes[0] if self.rng.random() < 0.85 else self.rng.choice(takes)]))


class _Line(SourceReader):
    """Reads one line of a table: it draws what the line leaves open, and now and then misses it a little."""

    def __init__(self, builder: _ProgramBuilder, subject: Ref, near_miss: float) -> None:
        super().__init__(builder, {"X": subject})
        self._builder, self._rng, self._near_miss = builder, builder.rng, near_miss
        self._arguments = Arguments(builder, builder.values[subject.value])

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name):
                return self._name(name)
            case ast.Constant(value=float(number)) if self._misses():
                return self._rng.choice((-number, round(number * 1.02, 6), number + 1))
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return self._macro(name, arguments)
        return super().value(node)

    def operation(self, symbol: ast.AST, operands: list[Any]) -> Any:
        if isinstance(symbol, ast.Add | ast.Sub | ast.Mult) and self._misses():
            symbol = self._rng.choice((ast.Add(), ast.Sub(), ast.Mult()))
            self._rng.shuffle(operands)
        return super().operation(symbol, operands)

    def call(self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = super().call(op, args, kwargs)
        if self.builder.tensor_of(result) is not None and self._misses():
            result = self._apply(self._rng.choice(("scale", "clamp", "transpose", "reshape", "copy")), result)
        return self._seen(result)

    def _name(self, name: str) -> Any:
        if re.fullmatch(r"X\d", name):
            if self.builder.values[self.names["X"].value].dim() != int(name[1]):
                raise Invalid("another rank")
            name = "X"
        return self._seen(self.names[name]) if name in self.names else self._arguments[name]

    def _macro(self, name: str, arguments: list[ast.expr]) -> Any:
        if name == "pick":
            return self.value(self._rng.choice(arguments))
        if name in FAMILIES or name in _PARTS:
            return self._seen(self._apply(name, self.value(arguments[0])))
        subject = self._arguments.subject
        numbers = [number for each in arguments for number in self._numbers(each)]
        self._arguments.subject = subject
        makers: dict[str, Callable[..., Any]] = {"weight": self._builder.weight, "tensor": self._builder.tensor}
        return numbers[0] if name == "fixed" else makers[name](numbers, subject.dtype)

    def _numbers(self, node: ast.expr) -> list[int]:
        """What it is now. The nodes that read these sizes are left as dead code."""
        argument = self.value(node.value if isinstance(node, ast.Starred) else node)
        now = self.builder.values[argument.value] if isinstance(argument, Ref) else argument
        return list(now) if isinstance(node, ast.Starred) else [now]

    def _apply(self, family: str, subject: Any) -> Any:
        if (tensor := self.builder.tensor_of(subject)) is None:
            raise Invalid("it is no tensor")
        if family in FAMILIES and _sort(tensor) not in FAMILIES[family].takes:
            raise Invalid("another dtype")
        lines, rank = _PARTS.get(family) or FAMILIES[family].lines, str(tensor.dim())
        suitable = [line for line in lines if rank in (re.findall(r"\bX(\d)", line) or [rank])]
        return _Line(self._builder, subject, 0).statements(parsed(self._rng.choice(suitable or lines)))

    def _seen(self, argument: Any) -> Any:
        if (tensor := self.builder.tensor_of(argument)) is not None:
            self._arguments.subject = tensor
        return argument

    def _misses(self) -> bool:
        return self._rng.random() < self._near_miss
