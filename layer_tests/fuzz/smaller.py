"""What is smaller than a program. `engine.shrinking` tries these; those that eager refuses cost next to nothing."""

import functools
import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

import torch

from layer_tests.engine import worker
from layer_tests.fuzz.operators import OPERATORS
from layer_tests.fuzz.program import Program, Statement, Values
from layer_tests.reproducer import literals
from layer_tests.results.result import Result

Smaller = Iterator[tuple[Hashable, Callable[[], Program]]]

_SECONDS = 60
_KEYWORD = re.compile(r", \w+=(\[[^]]*\]|[^,)]+)")


def parts(program: Program, result: Result) -> Smaller:
    """Pieces of the program, in which each operation still gets the values that it got."""
    wrong = [program.labels[row.name] for row in result.outputs if row.status.failed and row.name in program.labels]
    names = [step.name for step in program.steps]

    def fewer(name: Hashable, candidate: Program) -> Smaller:
        if (len(candidate.steps), len(candidate.outputs)) < (len(program.steps), len(program.outputs)):
            yield name, lambda: candidate

    for name in [*wrong, *program.outputs, *names]:
        for keep_writes in (False, True):
            yield from fewer(("only", name, keep_writes), replace(program, outputs=(name,)).pruned(keep_writes))
    for name in program.outputs if len(program.outputs) > 1 else ():
        others = tuple(each for each in program.outputs if each != name)
        yield ("without", name), replace(program, outputs=others).pruned
    for step in reversed(program.steps):
        if any(step.name in later.operands for later in program.steps):
            yield ("given", step.name), functools.partial(_given, program, step)
    for step in program.steps:
        if step.name in program.outputs and len(program.outputs) > 1:
            for operand in set(names).intersection(step.operands[:1]):
                outputs = dict.fromkeys(operand if name == step.name else name for name in program.outputs)
                yield from fewer(("before", step.name), replace(program, outputs=tuple(outputs)).pruned())


def shorter(program: Program, result: Result) -> Smaller:
    """With an operation left out, or the plainest in its place, so that one defect ends as one kind."""
    for step in program.steps:
        for operand in dict.fromkeys(name for name in step.operands if not name.startswith("w")):
            yield ("skip", step.name, operand), functools.partial(_skipped, program, step, operand)
    for step in program.steps if len(program.steps) > 1 else ():
        if step.operator != "abs" and not step.writes:
            for operand in [name for name in step.operands if not name.startswith("w")][:1]:
                plain = Statement(step.name, "abs", f"{operand}.abs()")
                yield ("plain", step.name), functools.partial(_with_step, program, plain)


def simpler(program: Program, result: Result) -> Smaller:
    """With smaller tensors, fewer arguments and rounder numbers."""
    sizes = sorted({size for tensor in program.leaves.values() for size in tensor.shape if size > 1}, reverse=True)
    for limit in (1, 2):
        if sizes and sizes[0] > limit:
            yield ("all", limit), functools.partial(_resized, program, dict.fromkeys(sizes, limit), True)
    for size in sizes:
        for new in _below(size):
            for in_text in (False, True):
                yield ("size", size, new, in_text), functools.partial(_resized, program, {size: new}, in_text)
    for name, tensor in program.leaves.items():
        for dim, size in enumerate(tensor.shape):
            for new in _below(size):
                yield ("axis", name, dim, new), functools.partial(_with_leaf, program, name, tensor.narrow(dim, 0, new))
    for step in program.steps:
        for keyword in _KEYWORD.finditer(step.expression):
            bare = replace(step, expression=step.expression.replace(keyword[0], ""))
            yield ("keyword", step.name, keyword[0]), functools.partial(_with_step, program, bare)
    yield "values", functools.partial(_with_short_values, program)


def _below(size: int) -> list[int]:
    return sorted({new for new in (1, 2, 3, size // 2) if 0 < new < size})


def _given(program: Program, step: Statement) -> Program:
    """The step's value becomes an input, or a weight if it was computed from weights alone."""
    outcome = worker.run(_value_of, program, step.name, timeout=_SECONDS)
    if outcome.failure or (value := outcome.value) is None:
        return program
    name = ("x" if program.needed_by([step.name]) & set(program.inputs) else "w") + step.name[1:] + "000"
    return _skipped(replace(program, leaves={**program.leaves, name: value}), step, name)


def _value_of(program: Program, name: str) -> torch.Tensor:
    end = [step.name for step in program.steps].index(name) + 1
    values: Values = replace(program, steps=program.steps[:end]).run()
    return values[name].clone(memory_format=torch.contiguous_format)


def _skipped(program: Program, step: Statement, instead: str) -> Program:
    steps = tuple(each.renamed({step.name: instead}) for each in program.steps if each is not step)
    outputs = dict.fromkeys(instead if name == step.name else name for name in program.outputs)
    return replace(program, steps=steps, outputs=tuple(outputs)).pruned()


def _with_step(program: Program, step: Statement) -> Program:
    return replace(program, steps=tuple(step if each.name == step.name else each for each in program.steps)).pruned()


def _with_leaf(program: Program, name: str, tensor: torch.Tensor) -> Program:
    return replace(program, leaves={**program.leaves, name: tensor.clone(memory_format=torch.contiguous_format)})


def _with_short_values(program: Program) -> Program:
    def short(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        # A script has one short expression for a stand-in.
        return (
            literals.stand_in(tensor) if literals.wants_stand_in(tensor) else (tensor.nan_to_num(1.0) * 10).round() / 10
        )

    return replace(program, leaves={name: short(tensor) for name, tensor in program.leaves.items()})


def _resized(program: Program, sizes: dict[int, int], in_text: bool) -> Program:
    """Equal sizes stay equal. `in_text` takes those along that steps name in a list, such as a new shape."""

    def in_list(listed: re.Match[str]) -> str:
        return re.sub(r"(?<![-\d])\d+", lambda size: str(sizes.get(int(size[0]), size[0])), listed[0])

    for name, tensor in program.leaves.items():
        program = _with_leaf(program, name, tensor[tuple(slice(sizes.get(size)) for size in tensor.shape)])
    for step in program.steps if in_text else ():
        if OPERATORS[step.operator].group in ("reshape", "repeat", "norm"):
            program = _with_step(program, replace(step, expression=re.sub(r"\[[-\d, ]+\]", in_list, step.expression)))
    return program
