"""Runs parts of one graph on one device, fed with eager's own intermediate values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from layer_tests import devices, pipeline, worker
from layer_tests.devices import eager
from layer_tests.locate.graph import START, Graph, Step, Tap
from layer_tests.locate.piece import Piece, Plan, together
from layer_tests.options import Options
from layer_tests.outputs import Outputs
from layer_tests.result import Result, Stage, Status
from layer_tests.subject import Call, Subject

_BYTES_PER_ELEMENT = 4

Values = dict[Tap, tuple[torch.Tensor, ...]]
"""One tensor for each call."""


class Inconclusive(Exception):
    """The model cannot be taken apart. The message says why."""


@dataclass(frozen=True)
class Trial:
    """Some steps, and how they fared."""

    steps: tuple[Step, ...]
    result: Result
    options: Options

    @property
    def failed(self) -> bool:
        # Where PyTorch cannot run or capture a piece, the cut is at fault and not the device.
        return self.result.status.failed and self.result.stage not in (Stage.REFERENCE, Stage.CAPTURE)


@dataclass
class Bench:
    graph: Graph
    sizes: dict[Tap, int]
    subject: Subject
    options: Options
    """Of one mode and one device."""
    budget: int
    """How many bytes of intermediate values are held at a time."""
    progress: Callable[[str], object]
    _held: Values = field(default_factory=dict)

    def check(self, steps: Sequence[Step], expecting: Status | None = None, **changes: Any) -> Trial:
        """These steps alone, judged in full. `changes` replace options."""
        options = replace(self.options, **changes)
        plan = together(self.graph, steps)
        if not plan.taps:
            nothing = Result(Status.SKIPPED, Stage.COMPARE, options.modes[0], options.devices[0], options.precision)
            return Trial(tuple(steps), nothing, options)
        subject = self.subject_of(plan)
        (result,) = pipeline.run(subject, options).results
        # In the model some sizes at a cut were known. Leaving them all free can be an obstacle of our own making.
        obstacle = result.status in (Status.ERROR, Status.UNSUPPORTED) and result.status is not expecting
        if obstacle and options.shapes == "dynamic" and subject.one_shape:
            options = replace(options, shapes="static")
            (result,) = pipeline.run(subject, options).results
        return Trial(tuple(steps), result, options)

    def run(self, plan: Plan, static: bool = False) -> tuple[Outputs, ...] | None:
        """What the device gives, unjudged. None if it fails, and nothing if it computed none of it."""
        subject = self.subject_of(plan)
        options = replace(self.options, shapes="static") if static and subject.one_shape else self.options
        (device,), backend = options.devices, devices.backend_of(options.devices[0])
        (mode,) = backend.modes(subject, options)
        parcel = pipeline.pack(subject)
        outcome = worker.run(backend.run, parcel, device, mode, options, timeout=options.timeout)
        if outcome.failure or any(len(outputs) != len(plan.taps) for outputs in outcome.value.outputs):
            return None
        return outcome.value.outputs

    def subject_of(self, plan: Plan, in_python: bool = False) -> Subject:
        values = self.values(plan.feeds)
        calls = (Call(tuple(values[tap][n] for tap in plan.feeds), {}) for n in range(len(self.subject.calls)))
        return Subject(Piece(self.graph, plan, in_python), tuple(calls))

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
            return (self.graph.weights[tap.value],) * len(self.subject.calls)
        return tuple(call.tensors[self.graph.inputs.index(tap.value)] for call in self.subject.calls)

    def _evaluate(self, taps: Iterable[Tap]) -> Values:
        wanted = list(taps)
        # A later call may depend on what the rest of an earlier one wrote.
        last = max(tap.after for tap in wanted) if len(self.subject.calls) == 1 else len(self.graph.nodes)
        plan = together(self.graph, [step for step in self.graph.steps if step.nodes[0] <= last], wanted)
        parcel = pipeline.pack(self.subject_of(plan))
        outcome = worker.run(eager.evaluate, parcel, False, timeout=self.options.timeout)
        if outcome.failure:
            raise Inconclusive(f"its graph does not run in PyTorch: {outcome.message}")
        columns = zip(plan.taps, *outcome.value.calls, strict=True)
        return {tap: tuple(each.output.tensor for each in column) for tap, *column in columns}
