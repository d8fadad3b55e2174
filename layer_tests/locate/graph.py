"""A captured model as plain data, so that any part of it can be cut out and run again."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch

from layer_tests.locate.origin import Origin
from layer_tests.support.torch_private import tree_leaves
from layer_tests.support.torch_private.graphs import TypeSpec

START = -1
"""The position before the first node."""
_UNPACKING = ("prim.ListUnpack", "prim.TupleUnpack", "operator.getitem")


@dataclass(frozen=True)
class Ref:
    """A value of the graph, among a node's arguments."""

    value: int


@dataclass(frozen=True)
class Constant:
    """With its TorchScript type: a Python number may stand for a tensor, and an empty list is of something."""

    value: Any
    type: TypeSpec


@dataclass(frozen=True)
class Block:
    inputs: tuple[int, ...]
    nodes: tuple["Node", ...]
    outputs: tuple[Ref | Constant, ...]


@dataclass(frozen=True)
class Node:
    op: str
    """Such as aten.softplus.default."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: tuple[int, ...]
    origin: Origin = field(default_factory=Origin)
    writes: tuple[int, ...] = ()
    shares: tuple[int, ...] = ()
    """The values with which its outputs may share memory."""
    blocks: tuple[Block, ...] = ()

    @cached_property
    def reads(self) -> tuple[int, ...]:
        """With what its blocks take from outside."""
        found = refs((self.args, self.kwargs))
        for block in self.blocks:
            own = {*block.inputs, *(value for node in block.nodes for value in node.outputs)}
            inner = [*(value for node in block.nodes for value in node.reads), *refs(block.outputs)]
            found += [value for value in inner if value not in own]
        return tuple(dict.fromkeys(found))

    def nested(self) -> Iterator["Node"]:
        for block in self.blocks:
            for node in block.nodes:
                yield node
                yield from node.nested()


class Tap(NamedTuple):
    """A tensor as it is just after the node at a position. In-place operations give one tensor many."""

    value: int
    after: int


@dataclass(frozen=True, order=True)
class Step:
    """An operation that gives tensors or writes to them, with the nodes that unpack its result."""

    nodes: tuple[int, ...]
    results: tuple[Tap, ...]


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    inputs: tuple[int, ...]
    """One for each tensor of a call."""
    outputs: tuple[int, ...]
    weights: Mapping[int, torch.Tensor]
    tensors: frozenset[int]
    """The values that are tensors."""
    types: Mapping[int, TypeSpec] | None = None
    """Only a TorchScript graph has them."""
    numbers: tuple[int, ...] = ()
    """The outputs that are no tensors."""

    @cached_property
    def producers(self) -> dict[int, int]:
        return {value: position for position, node in enumerate(self.nodes) for value in node.outputs}

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        groups: dict[int, list[int]] = {}
        for position, node in enumerate(self.nodes):
            unpacks = node.op in _UNPACKING and len(node.reads) == 1 and node.reads[0] in self.producers
            head = self.producers[node.reads[0]] if unpacks else position
            groups.setdefault(head, [head]).append(position)
        steps = (self._step(tuple(sorted(set(positions)))) for positions in groups.values())
        return tuple(sorted(step for step in steps if step.results))

    @cached_property
    def final(self) -> tuple[Tap, ...]:
        return tuple(self.tap(value, len(self.nodes)) for value in self.outputs)

    @cached_property
    def dead(self) -> frozenset[Step]:
        """The steps on which no output depends, and which change no input or weight."""
        values = {*self.outputs, *self.numbers}
        memory = {self._memory.get(value, value) for value in (*values, *self.inputs, *self.weights)}
        alive = set()
        for position, node in reversed(list(enumerate(self.nodes))):
            if values.intersection(node.outputs) or any(self._memory.get(v, v) in memory for v in node.writes):
                alive.add(position)
                values.update(node.reads)
                memory.update(self._memory.get(value, value) for value in node.reads)
        return frozenset(step for step in self.steps if alive.isdisjoint(step.nodes))

    def head(self, step: Step) -> Node:
        """The node that a person would name. Of a branch that holds one operation, that is the operation."""
        node = self.nodes[step.nodes[0]]
        inner = [each for each in node.nested() if not each.blocks and self.tensors.intersection(each.outputs)]
        return inner[0] if node.op == "prim.If" and len(inner) == 1 else node

    def tap(self, value: int, before: int) -> Tap:
        """`value` as the node at `before` finds it."""
        born = self.producers.get(value, START)
        return Tap(value, max([born, *self.writers(value, born, before)]))

    def writers(self, value: int, after: int, before: int) -> list[int]:
        """The nodes strictly between two positions that may change `value`."""
        positions = self._writers.get(self._memory.get(value, value), [])
        return positions[bisect.bisect_right(positions, after) : bisect.bisect_left(positions, before)]

    def closure(self, positions: tuple[int, ...]) -> list[int]:
        """With the nodes that give them sizes, lists and all else that is no tensor, in order."""
        found, pending = set(positions), list(positions)
        while pending:
            position = pending.pop()
            for value in self.nodes[position].reads:
                if value not in self.tensors and value in self.producers:
                    born = self.producers[value]
                    changers = (p for p in self.writers(value, born, position) if value in self.nodes[p].writes)
                    new = {born, *changers} - found
                    found |= new
                    pending += new
        return sorted(found)

    @cached_property
    def needs(self) -> dict[Step, tuple[Tap, ...]]:
        """The tensors that each step takes."""

        def taken(step: Step) -> Iterator[Tap]:
            positions = self.closure(step.nodes)
            own = {value for position in positions for value in self.nodes[position].outputs}
            for position in positions:
                values = (value for value in self.nodes[position].reads if value in self.tensors and value not in own)
                yield from (self.tap(value, position) for value in values)

        return {step: tuple(dict.fromkeys(taken(step))) for step in self.steps}

    @cached_property
    def step_at(self) -> dict[int, Step]:
        return {position: step for step in self.steps for position in step.nodes}

    def _step(self, positions: tuple[int, ...]) -> Step:
        results = [Tap(value, p) for p in positions for value in self.nodes[p].outputs if value in self.tensors]
        written = [Tap(value, p) for p in positions for value in self.nodes[p].writes if value in self.tensors]
        return Step(positions, tuple(results or written))

    @cached_property
    def _memory(self) -> dict[int, int]:
        """For each value, one that stands for all that may share its memory."""
        parents: dict[int, int] = {}

        def root(value: int) -> int:
            while value in parents:
                value = parents[value]
            return value

        for node in self.nodes:
            if shared := [*node.shares, *(node.outputs if node.shares else ())]:
                first = root(shared[0])
                parents |= {other: first for other in map(root, shared) if other != first}
        return {value: root(value) for value in parents}

    @cached_property
    def _writers(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for position, node in enumerate(self.nodes):
            for memory in {self._memory.get(value, value) for value in node.writes}:
                found[memory].append(position)
        return found


def refs(arguments: Any) -> list[int]:
    return [leaf.value for leaf in tree_leaves(arguments) if isinstance(leaf, Ref)]
