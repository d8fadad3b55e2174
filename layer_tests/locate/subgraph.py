"""Some steps of a graph, cut out as a module that the engine can check like any other."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.locate import executors
from layer_tests.locate.executors import Bind, Emit, Instruction
from layer_tests.locate.graph import START, Graph, Node, Step, Tap

_Feeds = dict[tuple[Tap, Step | None], int]
"""The position of each input, by its value and the step that has a copy of its own."""


@dataclass(frozen=True)
class Plan:
    instructions: tuple[Instruction, ...]
    feeds: tuple[Tap, ...]
    """What it takes."""
    taps: tuple[Tap, ...]
    """What it gives."""


class Subgraph(torch.nn.Module):
    def __init__(self, graph: Graph, plan: Plan, in_python: bool = False) -> None:
        """`in_python` makes the calls from Python even where they came from TorchScript, so that they can be seen."""
        super().__init__()
        self.training = False
        nodes = [each for each in plan.instructions if isinstance(each, Node)]
        used = {value for node in nodes for value in node.reads} | {tap.value for tap in plan.taps}
        self._held = sorted(used & graph.weights.keys())
        for value in self._held:
            self.register_buffer(f"weight_{value}", graph.weights[value].detach())
        self._instructions = plan.instructions
        in_python = graph.types is None or (in_python and all(map(executors.runs_in_python, nodes)))
        self._types = None if in_python else graph.types
        self._function: Any = None
        # A device that the graph names is replaced by the one that the subgraph was moved to.
        self._anchor = executors.Anchor(torch.empty(1, device="cpu"))

    def forward(self, *feeds: torch.Tensor) -> tuple[torch.Tensor, ...]:
        weights = {value: getattr(self, f"weight_{value}") for value in self._held}
        device = self._anchor.device
        if self._types is None:
            return executors.in_python(self._instructions, feeds, weights, device)
        if self._function is None:
            # Kept, because a trace refers to the function without owning it.
            builder = executors.ScriptBuilder(self._types, device)
            self._function = builder.function(self._instructions, len(feeds), self._held)
        with torch.jit.optimized_execution(False):
            return tuple(_run_graph(self._function, *feeds, *weights.values()))


@torch.overrides.wrap_torch_function(lambda function, *tensors: tensors)
def _run_graph(function: Any, *tensors: torch.Tensor) -> Any:
    """Whoever records torch's calls would miss TorchScript's, and take its results for constants."""
    return function(*tensors)


def together(graph: Graph, steps: Sequence[Step], taps: Iterable[Tap] | None = None, measure: bool = False) -> Plan:
    """The steps feed each other as they do in the model. It gives `taps`, or all that leaves these steps."""
    feeds: _Feeds = {}
    wanted = _leaving(graph, steps) if taps is None else taps
    instructions = _instructions(graph, steps, wanted, feeds, measure)
    return _plan(instructions, feeds)


def apart(graph: Graph, steps: Sequence[Step]) -> Plan:
    """Side by side, each on inputs of its own, so that one conversion tries them all."""
    feeds: _Feeds = {}
    return _plan([each for step in steps for each in _instructions(graph, [step], step.results, feeds)], feeds)


def _plan(instructions: Sequence[Instruction], feeds: _Feeds) -> Plan:
    taps = tuple(each.tap for each in instructions if isinstance(each, Emit))
    return Plan(tuple(instructions), tuple(tap for tap, _ in feeds), taps)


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


def _instructions(
    graph: Graph, steps: Sequence[Step], taps: Iterable[Tap], feeds: _Feeds, measure: bool = False
) -> list[Instruction]:
    positions = graph.closure(tuple(position for step in steps for position in step.nodes))
    included = set(positions)
    changes = any(graph.nodes[position].writes for position in positions)
    instructions: list[Instruction] = []
    held: dict[int, int] = {}
    due: dict[int, list[Tap]] = {}
    for tap in dict.fromkeys(taps):
        due.setdefault(tap.after, []).append(tap)

    def is_current(value: int, before: int) -> bool:
        since = held.get(value, START if value in graph.weights else None)
        return since is not None and included.issuperset(graph.writers(value, since, before))

    for position in positions:
        node = graph.nodes[position]
        # An input can be wanted before anything has read it, where a branch may have made it share memory.
        unread = (tap.value for tap in due.get(position, ()) if tap.value in graph.inputs and tap.value not in held)
        for value in (*node.reads, *unread):
            if value in graph.tensors and not is_current(value, position):
                tap = graph.tap(value, position)
                instructions.append(Bind(value, feeds.setdefault((tap, steps[0] if changes else None), len(feeds))))
                held[value] = tap.after
        instructions.append(node)
        held |= dict.fromkeys(node.outputs, position)
        instructions += [Emit(tap, measure) for tap in due.get(position, ()) if is_current(tap.value, position + 1)]
    return instructions
