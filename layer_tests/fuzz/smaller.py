"""What is smaller than a program. `engine.shrinking` tries these; those that eager refuses cost next to nothing."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch

from layer_tests.engine import worker
from layer_tests.fuzz.operators import OPERATORS
from layer_tests.fuzz.program import Program, Tensors
from layer_tests.graph import Graph, Node, Ref, Step
from layer_tests.graph.editing import Edit, edited
from layer_tests.reproducer import literals
from layer_tests.results.result import Result

Smaller = Iterator[tuple[Hashable, Callable[[], Program]]]

_SECONDS = 60


def parts(program: Program, result: Result) -> Smaller:
    """Pieces of the program, in which each operation still gets the values that it got."""
    wrong = [program.labels[row.name] for row in result.outputs if row.status.failed and row.name in program.labels]
    graph, steps = program.graph, _steps(program)

    def fewer(name: Hashable, candidate: Program) -> Smaller:
        if (len(candidate.graph.steps), len(candidate.graph.outputs)) < (len(graph.steps), len(graph.outputs)):
            yield name, lambda: candidate

    for value in [*wrong, *graph.outputs, *steps]:
        # A write may reach it through any value that it descends from, so that is tried without and with those.
        needed = graph.ancestors([value])
        direct = replace(graph, nodes=tuple(node for node in graph.nodes if node.outputs[0] in needed))
        for keeps_writes, whole in ((False, direct), (True, graph)):
            yield from fewer(("only", value, keeps_writes), _returning(program, whole, [value]))
    for value in graph.outputs if len(graph.outputs) > 1 else ():
        others = [each for each in graph.outputs if each != value]
        yield ("without", value), functools.partial(_returning, program, graph, others)
    for value in reversed(steps):
        if any(value in node.reads for node in graph.nodes):
            yield ("given", value), functools.partial(_given, program, value)
    for value, step in steps.items():
        if value in graph.outputs and len(graph.outputs) > 1:
            for operand in steps.keys() & _operands(graph, step)[:1]:
                outputs = (operand if each == value else each for each in graph.outputs)
                yield from fewer(("before", value), _returning(program, graph, outputs))


def shorter(program: Program, result: Result) -> Smaller:
    """With an operation left out, or the plainest in its place, so that one defect ends as one kind."""
    graph, steps = program.graph, _steps(program)
    operands = {value: [v for v in _operands(graph, step) if v not in graph.weights] for value, step in steps.items()}
    for value in steps:
        for operand in operands[value]:
            yield ("skip", value, operand), functools.partial(_skipped, program, value, operand)
    for value, step in steps.items() if len(steps) > 1 else ():
        if program.operator(step) != "abs" and not graph.head(step).writes:
            for operand in operands[value][:1]:
                plain = Node("torch.Tensor.abs", (Ref(operand),), {}, (value,), shares=(operand,))
                yield ("plain", value), functools.partial(_with_nodes, program, plain)


def simpler(program: Program, result: Result) -> Smaller:
    """With smaller tensors, fewer arguments and rounder numbers."""
    sizes = sorted({size for tensor in program.leaves.values() for size in tensor.shape if size > 1}, reverse=True)
    for limit in (1, 2):
        if sizes and sizes[0] > limit:
            yield ("all", limit), functools.partial(_resized, program, dict.fromkeys(sizes, limit), True)
    for size in sizes:
        for new in _below(size):
            for in_lists in (False, True):
                yield ("size", size, new, in_lists), functools.partial(_resized, program, {size: new}, in_lists)
    for value, tensor in program.leaves.items():
        for dim, size in enumerate(tensor.shape):
            for new in _below(size):
                narrowed = {value: tensor.narrow(dim, 0, new)}
                yield ("axis", value, dim, new), functools.partial(_with_leaves, program, narrowed)
    for node in program.graph.nodes:
        for keyword in node.kwargs:
            bare = replace(node, kwargs={key: each for key, each in node.kwargs.items() if key != keyword})
            yield ("keyword", node.outputs, keyword), functools.partial(_with_nodes, program, bare)
    yield "values", functools.partial(_with_short_values, program)


def _below(size: int) -> list[int]:
    return sorted({new for new in (1, 2, 3, size // 2) if 0 < new < size})


def _steps(program: Program) -> dict[int, Step]:
    """By their results."""
    return {step.results[0].value: step for step in program.graph.steps}


def _operands(graph: Graph, step: Step) -> list[int]:
    """Those of which it takes only a size come last."""
    return sorted((tap.value for tap in graph.needs[step]), key=lambda value: value not in graph.head(step).reads)


def _returning(program: Program, graph: Graph, outputs: Iterable[int]) -> Program:
    return Program.of(graph.returning(list(dict.fromkeys(outputs))), program.inputs)


def _given(program: Program, value: int) -> Program:
    """The value becomes an input, or a weight if it was computed from weights alone."""
    outcome = worker.run(_when_computed, program, value, timeout=_SECONDS)
    if outcome.failure:
        # Shrinking passes over a program that it has had before, so this candidate is dropped.
        return program
    if program.graph.ancestors([value]).isdisjoint(program.inputs):
        return Program.of(edited(program.graph, [Edit((value,), (), weights={value: outcome.value})]), program.inputs)
    graph = replace(edited(program.graph, [Edit((value,), ())]), inputs=(*program.inputs, value))
    return Program.of(graph, {**program.inputs, value: outcome.value})


def _when_computed(program: Program, value: int) -> torch.Tensor:
    graph = replace(program.graph, nodes=program.graph.nodes[: program.graph.producers[value] + 1])
    return replace(program, graph=graph).run()[value].clone(memory_format=torch.contiguous_format)


def _skipped(program: Program, value: int, instead: int) -> Program:
    graph = program.graph
    nodes = tuple(node.renamed({value: instead}) for node in graph.nodes if node.outputs != (value,))
    outputs = (instead if each == value else each for each in graph.outputs)
    return _returning(program, replace(graph, nodes=nodes), outputs)


def _with_nodes(program: Program, *nodes: Node) -> Program:
    return Program.of(edited(program.graph, [Edit(node.outputs, (node,)) for node in nodes]), program.inputs)


def _with_leaves(program: Program, changed: Tensors) -> Program:
    leaves = program.leaves | {value: x.clone(memory_format=torch.contiguous_format) for value, x in changed.items()}
    inputs, weights = ({value: leaves[value] for value in group} for group in (program.inputs, program.graph.weights))
    return Program(replace(program.graph, weights=weights), inputs)


def _with_short_values(program: Program) -> Program:
    def short(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        # A script has one short expression for a stand-in.
        return (
            literals.stand_in(tensor) if literals.wants_stand_in(tensor) else (tensor.nan_to_num(1.0) * 10).round() / 10
        )

    return _with_leaves(program, {value: short(tensor) for value, tensor in program.leaves.items()})


def _resized(program: Program, sizes: dict[int, int], in_lists: bool) -> Program:
    """Equal sizes stay equal. `in_lists` takes those along that steps name in a list, such as a new shape."""

    def resized(argument: Any) -> Any:
        return [sizes.get(each, each) for each in argument] if isinstance(argument, list) else argument

    graph, groups = program.graph, ("reshape", "repeat", "norm") if in_lists else ()
    heads = [graph.head(step) for step in graph.steps if OPERATORS[program.operator(step)].group in groups]
    smaller = {value: x[tuple(slice(sizes.get(size)) for size in x.shape)] for value, x in program.leaves.items()}
    nodes = (replace(node, args=tuple(map(resized, node.args))) for node in heads)
    return _with_nodes(_with_leaves(program, smaller), *nodes)
