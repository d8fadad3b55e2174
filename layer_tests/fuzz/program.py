"""A program: some tensors, and one line of Python for each operation on them."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

import torch

from layer_tests.engine.judge.message import describe
from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.workload import Call, Workload
from layer_tests.reproducer import models
from layer_tests.reproducer.literals import tensor_source

Values = dict[str, torch.Tensor]

NAME = re.compile(r"\b[xwv]\d+\b")
"""Of an input, a weight, or the value of a step."""
MAX_ELEMENTS, MAX_RANK = 1 << 14, 6
_GLOBALS = {"torch": torch, "F": torch.nn.functional}


class Invalid(Exception):
    """PyTorch refuses the program, or does not define its result."""


@dataclass(frozen=True)
class Statement:
    name: str
    operator: str
    expression: str

    @functools.cached_property
    def operands(self) -> tuple[str, ...]:
        return tuple(NAME.findall(self.expression))

    @property
    def writes(self) -> bool:
        """Into its first operand."""
        return self.operator.endswith("_")

    def renamed(self, names: Mapping[str, str]) -> "Statement":
        expression = NAME.sub(lambda found: names.get(found[0], found[0]), self.expression)
        return Statement(names.get(self.name, self.name), self.operator, expression)

    def compute(self, values: Values) -> torch.Tensor:
        if self.writes:
            _check_write(self.operands, values)
        value = evaluate(self.expression, values)
        if not (isinstance(value, torch.Tensor) and 0 < value.numel() <= MAX_ELEMENTS and value.dim() <= MAX_RANK):
            raise Invalid(f"{self.expression} is no tensor, or is empty, or too large")
        return value


@dataclass(frozen=True, eq=False)
class Program:
    leaves: Mapping[str, torch.Tensor]
    """Inputs, whose names begin with x, and weights, whose names begin with w."""
    steps: tuple[Statement, ...]
    outputs: tuple[str, ...]

    @property
    def inputs(self) -> list[str]:
        return [name for name in self.leaves if name.startswith("x")]

    @property
    def weights(self) -> Values:
        return {name: tensor for name, tensor in self.leaves.items() if name.startswith("w")}

    @property
    def labels(self) -> dict[str, str]:
        """Its outputs, by the names that results give them."""
        stand_ins = tuple(torch.empty(0) for _ in self.outputs)
        named = flatten(stand_ins if len(stand_ins) > 1 else stand_ins[0])
        return {output.name: name for output, name in zip(named, self.outputs, strict=True)}

    def run(self, compute: Callable[[Statement, Values], torch.Tensor] = Statement.compute) -> Values:
        """In the worker: every value, as it is at the end."""
        values = {name: tensor.clone() for name, tensor in self.leaves.items()}
        for step in self.steps:
            values[step.name] = compute(step, values)
        return values

    def needed_by(self, names: Iterable[str]) -> set[str]:
        needed = set(names)
        for step in reversed(self.steps):
            needed.update(step.operands if step.name in needed else ())
        return needed

    def pruned(self, keep_writes: bool = True) -> "Program":
        """Without what its outputs do not need. A write may reach them through any value that it descends from."""
        needed = self.needed_by(self.outputs)
        writes = [s.name for s in self.steps if keep_writes and s.writes and needed & self.needed_by(s.operands[:1])]
        needed |= self.needed_by(writes)
        leaves = {name: tensor for name, tensor in self.leaves.items() if name in needed}
        return replace(self, leaves=leaves, steps=tuple(step for step in self.steps if step.name in needed))

    def renumbered(self) -> "Program":
        groups = {"x": self.inputs, "w": list(self.weights), "v": [step.name for step in self.steps]}
        names = {old: f"{letter}{n}" for letter, group in groups.items() for n, old in enumerate(group)}
        leaves = {names[name]: tensor for name, tensor in self.leaves.items()}
        return Program(leaves, tuple(s.renamed(names) for s in self.steps), tuple(names[n] for n in self.outputs))

    def workload(self) -> Workload:
        call = Call(tuple(self.leaves[name] for name in self.inputs), {})
        lines = [*(f"{step.name} = {step.expression}" for step in self.steps), ", ".join(self.outputs)]
        return Workload(_Unbuilt(self._model(lines), self.weights), (call,))

    def source(self) -> str:
        """For a script. It defines `model`."""
        weights = (f'model.register_buffer("{name}", {tensor_source(each)})' for name, each in self.weights.items())
        return "\n".join([self._model(self._nested()), *weights])

    def __str__(self) -> str:
        leaves = (f"{name}: {describe(self.leaves[name])}" for name in (*self.inputs, *self.weights))
        return f"{'; '.join(self._nested())}  # {', '.join(leaves)}"

    def _nested(self) -> list[str]:
        """Its statements and then its outputs, with each value that is used once in the place of its name."""
        uses = [*self.outputs, *(name for step in self.steps for name in step.operands)]
        in_order = any(step.writes for step in self.steps)
        inlined: dict[str, str] = {}
        lines = []
        for step in self.steps:
            text = NAME.sub(lambda found: inlined.get(found[0], found[0]), step.expression)
            if in_order or uses.count(step.name) > 1:
                lines.append(f"{step.name} = {text}" if step.name in uses else text)
            else:
                bare = step.name in self.outputs or re.fullmatch(r"[\w.]+[(\[].*[)\]]", step.expression)
                inlined[step.name] = text if bare else f"({text})"
        return [*lines, ", ".join(inlined.get(name, name) for name in self.outputs)]

    def _model(self, lines: list[str]) -> str:
        """The last line is what it returns."""
        body = re.sub(r"\bw\d+\b", r"self.\g<0>", "\n        ".join([*lines[:-1], f"return {lines[-1]}"]))
        imports = "F = torch.nn.functional\n\n\n" if "F." in body else ""
        forward = f"def forward(self, {', '.join(self.inputs)}):\n        {body}"
        return f"{imports}class Model(torch.nn.Module):\n    {forward}\n\n\nmodel = Model().eval()"


def evaluate(expression: str, values: Values) -> Any:
    """Only text from the tables of operators and patterns comes here."""
    try:
        return eval(_compiled(expression), _GLOBALS, values)
    except Exception as error:
        raise Invalid(f"{expression}: {error}") from None


def share_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def _check_write(operands: tuple[str, ...], values: Values) -> None:
    target = values[operands[0]]
    # A module that changes its weights has state, and an operand that overlaps the target has no defined value.
    others = [*operands[1:], *(name for name in values if name.startswith("w"))]
    repeats = any(stride == 0 and size > 1 for size, stride in zip(target.shape, target.stride(), strict=True))
    if repeats or any(share_memory(target, values[name]) for name in others):
        raise Invalid("it writes into a weight, or into memory that it reads")


@functools.lru_cache(maxsize=1024)
def _compiled(expression: str) -> CodeType:
    return compile(expression, "<step>", "eval")


@dataclass(frozen=True)
class _Unbuilt:
    """It arrives in the worker as the module."""

    source: str
    weights: Values

    def __reduce__(self) -> tuple[Any, ...]:
        return _build, (self.source, self.weights)


def _build(source: str, weights: Values) -> torch.nn.Module:
    model: torch.nn.Module = models.execute(source)["model"]
    for name, tensor in weights.items():
        model.register_buffer(name, tensor)
    return model
