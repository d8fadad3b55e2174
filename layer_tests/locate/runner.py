"""Runs parts of one graph on one device, fed with eager's own intermediate values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from layer_tests.engine import planning
from layer_tests.engine.job import execute, judged
from layer_tests.engine.references import EagerReference
from layer_tests.graph import START, Graph, Step, Tap
from layer_tests.graph.cutting import Cut, together
from layer_tests.graph.running import GraphModule
from layer_tests.inputs.outputs import Outputs
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import Options
from layer_tests.results.result import Result, Stage, Status

_BYTES_PER_ELEMENT = 4
# Of the largest result: a smaller error is a loose approximation, which matters only if the outputs show it.
_SLIGHT = 1e-3

Values = dict[Tap, tuple[torch.Tensor, ...]]
"""One tensor for each call."""


class Inconclusive(Exception):
    """The model cannot be taken apart. The message says why."""


@dataclass(frozen=True)
class CheckedSteps:
    """Some steps, and how they fared."""

    steps: tuple[Step, ...]
    result: Result
    options: Options
    slight: bool = False
    """Its values are wrong, but by little."""

    @property
    def failed(self) -> bool:
        # Where PyTorch cannot run or capture a subgraph, the cut is at fault and not the device.
        return self.result.status.failed and self.result.stage not in (Stage.REFERENCE, Stage.CAPTURE)


@dataclass
class SubgraphRunner:
    graph: Graph
    sizes: dict[Tap, int]
    workload: Workload
    options: Options
    """Of one mode and one device."""
    budget: int
    """How many bytes of intermediate values are held at a time."""
    progress: Callable[[str], object]
    _held: Values = field(default_factory=dict)
    _same_draws: bool = False

    def check(
        self, steps: Sequence[Step], expecting: Status | None = None, values: bool = True, **changes: Any
    ) -> CheckedSteps:
        """These steps alone, judged in full or without their `values`. `changes` replace options."""
        options = replace(self.options, **changes)
        cut = together(self.graph, steps)
        if not cut.taps:
            nothing = Result(Status.SKIPPED, Stage.COMPARE, options.modes[0], options.devices[0], options.precision)
            return CheckedSteps(tuple(steps), nothing, options)
        workload = self.workload_of(cut)
        # Even where the inputs have one shape, the sizes at a cut can follow their values.
        options = options if workload.one_shape else replace(options, shapes="dynamic")
        (job,) = planning.jobs(workload, options)
        execution = execute(replace(job, criteria=replace(job.criteria, values=values)))
        status = execution.result.status
        # In the model some sizes at a cut were known. Leaving them all free can be an obstacle of our own making.
        obstacle = status in (Status.ERROR, Status.UNSUPPORTED) and status is not expecting
        if obstacle and options.shapes == "dynamic" and workload.one_shape:
            return self.check(steps, expecting, values, **changes | {"shapes": "static"})
        if status is not Status.WRONG_VALUE or job.reference is None:
            return CheckedSteps(tuple(steps), execution.result, options)
        lenient = replace(execution.criteria, strict=False, rtol=None, atol=None, of_largest=_SLIGHT)
        slight = bool(execution.result.max_error) and not judged(execution, job.reference, lenient).status.failed
        return CheckedSteps(tuple(steps), execution.result, options, slight)

    def run(self, cut: Cut, static: bool = False) -> tuple[Outputs, ...] | None:
        """What the device gives, unjudged. None if it fails, and nothing if it computed none of it."""
        workload = self.workload_of(cut)
        shapes = ("static" if static else self.options.shapes) if workload.one_shape else "dynamic"
        options = replace(self.options, shapes=shapes)
        (job,) = planning.jobs(workload, options, judged=False)
        execution = execute(replace(job, same_draws=self._same_draws))
        complete = all(len(outputs) == len(cut.taps) for outputs in execution.run.outputs)
        return execution.run.outputs if complete and not execution.result.status.failed else None

    def workload_of(self, cut: Cut, in_python: bool = False) -> Workload:
        values = self.values(cut.feeds)
        calls = (Call(tuple(values[tap][n] for tap in cut.feeds), {}) for n in range(len(self.workload.calls)))
        return Workload(GraphModule(cut.graph, in_python), tuple(calls), has_plain_call=False)

    def values(self, taps: Iterable[Tap]) -> Values:
        """What eager computes there. Values that are not asked for may be forgotten."""
        wanted = dict.fromkeys(taps)
        inner = [tap for tap in wanted if tap.after != START]
        if any(tap not in self._held for tap in inner):
            self._held = {}
            self._held = self._evaluate(self.sizes if self._bytes(self.sizes) <= self.budget else inner)
        return {tap: self._given(tap) if tap.after == START else self._held[tap] for tap in wanted}

    def batches(self, steps: Sequence[Step]) -> Iterator[list[Step]]:
        """Runs of steps whose inputs and results fit the budget. One step is never split."""
        batch: list[Step] = []
        counted: set[Tap] = set()
        total = 0
        for step in steps:
            own = {*step.results, *self.graph.needs[step]}
            if batch and total + self._bytes(own - counted) > self.budget:
                yield batch
                batch, counted, total = [], set(), 0
            total += self._bytes(own - counted)
            batch.append(step)
            counted |= own
        if batch:
            yield batch

    def _bytes(self, taps: Iterable[Tap]) -> int:
        return _BYTES_PER_ELEMENT * sum(self.sizes.get(tap, 0) for tap in taps)

    def _given(self, tap: Tap) -> tuple[torch.Tensor, ...]:
        if tap.value in self.graph.weights:
            return (self.graph.weights[tap.value],) * len(self.workload.calls)
        return tuple(call.tensors[self.graph.inputs.index(tap.value)] for call in self.workload.calls)

    def _evaluate(self, taps: Iterable[Tap]) -> Values:
        wanted = list(taps)
        # A later call may depend on what the rest of an earlier one wrote.
        last = max(tap.after for tap in wanted) if len(self.workload.calls) == 1 else len(self.graph.nodes)
        cut = together(self.graph, [step for step in self.graph.steps if step.nodes[0] <= last], wanted)
        eager = EagerReference(self.workload_of(cut), self.options.timeout, "later", same_draws=True)
        self._same_draws |= eager.known.same_draws
        if eager.refusal:
            raise Inconclusive(f"its graph does not run in PyTorch: {eager.refusal.message}")
        return {
            tap: tuple(each.tensor for each in column) for tap, *column in zip(cut.taps, *eager.outputs, strict=True)
        }
