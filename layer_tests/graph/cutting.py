"""Some steps of a graph, cut out as a graph of their own."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch

from layer_tests.graph.graph import ANY_TENSOR, START, Graph, Node, Ref, Step, Tap
from layer_tests.support.torch_private.graphs import TypeSpec


@dataclass(frozen=True)
class Cut:
    graph: Graph
    """Its values keep their numbers, except where it has one of them twice."""
    feeds: tuple[Tap, ...]
    """Where in the whole graph each of its inputs is."""
    taps: tuple[Tap, ...]
    """Where each of its outputs is."""


def together(graph: Graph, steps: Sequence[Step], taps: Iterable[Tap] | None = None, measure: bool = False) -> Cut:
    """The steps feed each other as they do in the model. It gives `taps`, or all that leaves these steps.

    With `measure` it gives only the number of elements of each.
    """
    cutter = _Cutter(graph)
    cutter.add(steps, _leaving(graph, steps) if taps is None else taps)
    return cutter.finished(measure)


def apart(graph: Graph, steps: Sequence[Step]) -> Cut:
    """Side by side, each on inputs of its own, so that one conversion tries them all."""
    cutter = _Cutter(graph)
    for step in steps:
        cutter.add([step], step.results)
    return cutter.finished()


def _leaving(graph: Graph, steps: Sequence[Step]) -> list[Tap]:
    inside = set(steps)
    positions = {position for step in steps for position in step.nodes}
    taken = {tap.after for step in steps for tap in graph.needs[step]}
    outside = [tap for step in graph.steps if step not in inside for tap in graph.needs[step]]
    # A write to a view also changes its base, which these steps may know nothing of.
    known = {value for p in positions for value in (*graph.nodes[p].reads, *graph.nodes[p].outputs)}
    leaving = [tap for tap in (*outside, *graph.final) if tap.after in positions and tap.value in known]
    taken |= {tap.after for tap in leaving}
    return leaving + [tap for step in steps if taken.isdisjoint(step.nodes) for tap in step.results]


class _Cutter:
    def __init__(self, whole: Graph) -> None:
        self._whole, self._unused = whole, itertools.count(whole.unused)
        self._nodes: list[Node] = []
        self._types, self._defined = dict(whole.types), set[int]()
        self._weights: dict[int, torch.Tensor] = {}
        self._weight_names: dict[int, int] = {}
        self._inputs: dict[tuple[Tap, Step | None], int] = {}
        """By their place in the whole graph, and by the step that has a copy of its own."""
        self._outputs: list[tuple[Tap, int, int]] = []
        """Each with its value, and with the number of nodes that come before it."""

    def add(self, steps: Sequence[Step], taps: Iterable[Tap]) -> None:
        """They take nothing from the steps that were added before."""
        graph = self._whole
        positions = graph.closure(tuple(position for step in steps for position in step.nodes))
        included, changes = set(positions), any(graph.nodes[position].writes for position in positions)
        names: dict[int, int] = {}
        held: dict[int, int] = {}
        due: dict[int, list[Tap]] = {}
        # A view and its base share no memory once either is fed. These are the fed tensors that each value may be
        # a view of, and those that each node writes to.
        views: dict[int, set[Tap]] = defaultdict(set)
        written: dict[int, list[set[Tap]]] = {}
        for tap in dict.fromkeys(taps):
            due.setdefault(tap.after, []).append(tap)

        def is_current(value: int, before: int) -> bool:
            since = held.get(value, START if value in graph.weights else None)
            if since is None or not included.issuperset(writers := graph.writers(value, since, before)):
                return False
            return all(any(each == views[value] or each & views[value] for each in written[at]) for at in writers)

        def name(value: int) -> int:
            return names[value] if value in names else names.setdefault(value, self._weight(value))

        for position in positions:
            node, wanted = graph.nodes[position], due.get(position, ())
            # An input can be wanted before anything has read it, where a branch may have made it share memory.
            unread = (tap.value for tap in wanted if tap.value in graph.inputs and tap.value not in held)
            for value in (*node.reads, *unread):
                if value in graph.tensors and not is_current(value, position):
                    tap = graph.tap(value, position)
                    names[value], held[value] = self._input(tap, steps[0] if changes else None), tap.after
                    views[value] = {tap} if value in graph.producers else set()
            written[position] = [views[value] for value in node.writes]
            views |= {new: {tap for value in node.shares for tap in views[value]} for new in node.outputs}
            names |= {value: self._define(value) for value in node.outputs}
            held |= dict.fromkeys(node.outputs, position)
            self._nodes.append(node.renamed({value: name(value) for value in (*node.reads, *node.outputs)}))
            given = (tap for tap in wanted if is_current(tap.value, position + 1))
            self._outputs += [(tap, name(tap.value), len(self._nodes)) for tap in given]

    def finished(self, measure: bool = False) -> Cut:
        """An output is copied where an in-place operation follows."""
        last_write = max((position for position, node in enumerate(self._nodes) if node.writes), default=START)
        nodes, outputs, done = list[Node](), [], 0
        for _, value, before in self._outputs:
            nodes += self._nodes[done:before]
            done = before
            if measure:
                nodes.append(Node("aten.numel.default", (Ref(value),), {}, (self._new(("IntType",)),)))
                nodes.append(Node("prim.NumToTensor.Scalar", (Ref(*nodes[-1].outputs),), {}, (self._new(ANY_TENSOR),)))
            elif before <= last_write:
                nodes.append(self._whole.copying(value, self._new(ANY_TENSOR)))
            outputs.append(nodes[-1].outputs[0] if measure or before <= last_write else value)
        graph = replace(
            self._whole,
            nodes=(*nodes, *self._nodes[done:]),
            inputs=tuple(self._inputs.values()),
            outputs=tuple(outputs),
            weights=self._weights,
            types=self._types,
            numbers=(),
        )
        return Cut(graph.trimmed(), tuple(tap for tap, _ in self._inputs), tuple(tap for tap, *_ in self._outputs))

    def _input(self, tap: Tap, owner: Step | None) -> int:
        if (tap, owner) not in self._inputs:
            self._inputs[tap, owner] = self._define(tap.value)
        return self._inputs[tap, owner]

    def _weight(self, value: int) -> int:
        if value not in self._weight_names:
            self._weight_names[value] = self._define(value)
            self._weights[self._weight_names[value]] = self._whole.weights[value]
        return self._weight_names[value]

    def _define(self, value: int) -> int:
        if value in self._defined:
            return self._new(self._types[value])
        self._defined.add(value)
        return value

    def _new(self, spec: TypeSpec) -> int:
        self._types[value := next(self._unused)] = spec
        return value
