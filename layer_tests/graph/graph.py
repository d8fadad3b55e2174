"""A computation as plain data, so that any part of it can be cut out, changed and run again.

torch.fx does not serve here. It cannot hold TorchScript's branches, loops and typed constants, and OpenVINO's defects
often show only on those very nodes.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch

from layer_tests.graph.provenance import Provenance
from layer_tests.support.torch_private import tree_leaves, tree_map
from layer_tests.support.torch_private.graphs import TypeSpec

START = -1
"""The position before the first node."""
ANY_TENSOR: TypeSpec = ("TensorType", None, None)
NO_TENSOR: TypeSpec = ("AnyType",)
_UNPACKING = ("prim.ListUnpack", "prim.TupleUnpack", "operator.getitem")


@dataclass(frozen=True)
class Ref:
    """A value of the graph, among a node's arguments."""

    value: int


@dataclass(frozen=True)
class ScriptConstant:
    """With its TorchScript type: a Python number may stand for a tensor, and an empty list is of something."""

    value: Any
    type: TypeSpec


@dataclass(frozen=True)
class Body:
    """Of a loop, or of one side of a branch."""

    inputs: tuple[int, ...]
    nodes: tuple["Node", ...]
    outputs: tuple[Ref | ScriptConstant, ...]


@dataclass(frozen=True)
class Node:
    op: str
    """An operator such as aten.softplus.default, or a function of Python such as torch.Tensor.sum or operator.add."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: tuple[int, ...]
    provenance: Provenance = field(default_factory=Provenance)
    writes: tuple[int, ...] = ()
    shares: tuple[int, ...] = ()
    """The values with which its outputs may share memory."""
    bodies: tuple[Body, ...] = ()

    @property
    def family(self) -> str:
        return family(self.op)

    @cached_property
    def reads(self) -> tuple[int, ...]:
        """With what its bodies take from outside."""
        found = refs((self.args, self.kwargs))
        for body in self.bodies:
            own = {*body.inputs, *(value for node in body.nodes for value in node.outputs)}
            inner = [*(value for node in body.nodes for value in node.reads), *refs(body.outputs)]
            found += [value for value in inner if value not in own]
        return tuple(dict.fromkeys(found))

    def nested(self) -> Iterator["Node"]:
        for body in self.bodies:
            for node in body.nodes:
                yield node
                yield from node.nested()

    def renamed(self, names: Mapping[int, int]) -> "Node":
        """With other numbers for some of the values that it takes and gives."""
        if all(names.get(value, value) == value for value in (*self.reads, *self.outputs)):
            return self

        def new(values: Iterable[int]) -> tuple[int, ...]:
            return tuple(names.get(value, value) for value in values)

        def moved(arguments: Any) -> Any:
            return tree_map(lambda each: Ref(*new([each.value])) if isinstance(each, Ref) else each, arguments)

        bodies = (Body(b.inputs, tuple(node.renamed(names) for node in b.nodes), moved(b.outputs)) for b in self.bodies)
        args, kwargs = moved((self.args, self.kwargs))
        return Node(
            self.op, args, kwargs, new(self.outputs), self.provenance, new(self.writes), new(self.shares), (*bodies,)
        )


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
    types: Mapping[int, TypeSpec]
    """Of each value. A tensor's holds its dtype and its sizes, or None for what is not known."""
    scripted: bool = False
    """Its nodes are TorchScript's, and run as such."""
    numbers: tuple[int, ...] = ()
    """The outputs that are no tensors."""

    @cached_property
    def tensors(self) -> frozenset[int]:
        return frozenset(value for value, spec in self.types.items() if spec[0] == "TensorType")

    @property
    def unused(self) -> int:
        """From this number on, values can be named freely."""
        return 1 + max(self.types, default=0)

    @cached_property
    def producers(self) -> dict[int, int]:
        return {value: position for position, node in enumerate(self.nodes) for value in node.outputs}

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        groups: dict[int, list[int]] = {}
        for position, node in enumerate(self.nodes):
            unpacks = node.op in _UNPACKING and len(node.reads) == 1 and node.reads[0] not in self.tensors
            head = self.producers.get(node.reads[0], position) if unpacks else position
            groups.setdefault(head, [head]).append(position)
        steps = (self._step(tuple(sorted(set(positions)))) for positions in groups.values())
        return tuple(sorted(step for step in steps if step.results))

    @cached_property
    def final(self) -> tuple[Tap, ...]:
        return tuple(self.tap(value, len(self.nodes)) for value in self.outputs)

    @cached_property
    def dead(self) -> frozenset[Step]:
        """The steps on which no output depends, and which change no input or weight."""
        return frozenset(step for step in self.steps if self._alive.isdisjoint(step.nodes))

    def returning(self, values: Sequence[int]) -> "Graph":
        outputs, numbers = (tuple(v for v in values if (v in self.tensors) is wanted) for wanted in (True, False))
        return replace(self, outputs=outputs, numbers=numbers)

    def pruned(self) -> "Graph":
        """Without dead code."""
        return replace(self, nodes=tuple(self.nodes[position] for position in sorted(self._alive))).trimmed()

    def trimmed(self) -> "Graph":
        """Without the weights and the types that nothing in it has, so that it is quick to send."""
        nodes = [*self.nodes, *(inner for node in self.nodes for inner in node.nested())]
        used = {
            *self.inputs,
            *self.outputs,
            *self.numbers,
            *(v for node in nodes for v in (*node.reads, *node.outputs)),
        }
        used.update(value for node in nodes for body in node.bodies for value in body.inputs)
        weights = {value: weight for value, weight in self.weights.items() if value in used}
        return replace(self, weights=weights, types={value: self.types[value] for value in sorted(used)})

    def maker(self, value: int) -> Node | None:
        """None for an input or a weight."""
        return self.nodes[self.producers[value]] if value in self.producers else None

    def ancestors(self, values: Iterable[int], among: Callable[[int], bool] = lambda value: True) -> set[int]:
        """These values and all that they are computed from, as far as an unbroken chain `among` some leads."""
        found, pending = set[int](), list(values)
        while pending:
            if (value := pending.pop()) not in found and among(value):
                found.add(value)
                pending += maker.reads if (maker := self.maker(value)) else ()
        return found

    def copying(self, value: int, new: int) -> Node:
        """A node that would define `new` as a copy of `value`."""
        kwargs = {"memory_format": ScriptConstant(None, ("NoneType",))} if self.scripted else {}
        return Node("aten.clone.default", (Ref(value),), kwargs, (new,))

    def head(self, step: Step) -> Node:
        """The node that a person would name. Of a branch that holds one operation, that is the operation."""
        node = self.nodes[step.nodes[0]]
        inner = [each for each in node.nested() if not each.bodies and self.tensors.intersection(each.outputs)]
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
    def _alive(self) -> set[int]:
        values = {*self.outputs, *self.numbers}
        memory = {self._memory.get(value, value) for value in (*values, *self.inputs, *self.weights)}
        alive = set()
        for position, node in reversed(list(enumerate(self.nodes))):
            if values.intersection(node.outputs) or any(self._memory.get(v, v) in memory for v in node.writes):
                alive.add(position)
                values.update(node.reads)
                memory.update(self._memory.get(value, value) for value in node.reads)
        return alive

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


def family(op: str) -> str:
    """An operator without its overload: aten.add for aten.add.Tensor, and for aten::add."""
    return ".".join(op.replace("::", ".").split(".")[:2])
