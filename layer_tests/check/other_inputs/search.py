"""The job that tries other values and other sizes on one model."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from layer_tests.check.other_inputs.sizes import Edge, Range, SizeSearch
from layer_tests.check.other_inputs.trials import Count, Fatal, InputTrials
from layer_tests.engine import progress
from layer_tests.engine.backends.base import Executable, RunInfo
from layer_tests.engine.backends.pytorch import PyTorch
from layer_tests.engine.capture import Capture, Captured
from layer_tests.engine.capture.ir import SavedModel
from layer_tests.engine.capture.size_reads import Reads, reads_of
from layer_tests.engine.job import Job, execute
from layer_tests.engine.judge import Criteria, Verdict
from layer_tests.engine.reference.draws import drawing
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.outputs import Outputs, arrange, layout_of
from layer_tests.inputs.sizes import Axis
from layer_tests.inputs.values import can_vary, similar, unusual
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Stage
from layer_tests.saved_model.outputs import matched

_MOST_WORKERS = 8


@dataclass(frozen=True)
class Scope:
    """What to try."""

    values: bool = False
    ranges: Mapping[Axis, Range] | None = None
    """The sizes that the model takes. Without them no other sizes are tried. A device's own come on top."""
    unfed: tuple[int, ...] = ()
    """The tensors for which the model has no input."""
    thorough: bool = False
    """As in `SizeSearch`."""


@dataclass(frozen=True)
class WrongValues:
    call: Call
    verdict: Verdict
    is_similar: bool
    """They are like the example's."""
    lines: tuple[str, ...] = ()
    """Those that read values into Python."""
    unfed: tuple[int, ...] = ()
    """Only these tensors were changed, and the model has no input for them."""


@dataclass
class Found:
    values: WrongValues | None = None
    edges: list[Edge] = field(default_factory=list)
    obstacle: str = ""
    """Why the search did not come to its end."""


def search(job: Job, scope: Scope) -> Found:
    """`job` has passed on its own inputs, or it runs a captured graph in PyTorch."""
    fatal: dict[int, Stage] = {}
    for _ in range(_MOST_WORKERS):
        work = _Search(scope, job.criteria, job.backend.title, job.same_draws, job.capture, dict(fatal))
        work = replace(work, rounds_alike=isinstance(job.backend, PyTorch) and not job.same_draws)
        execution = execute(replace(job, reference=None, model_work=work, confirm_crash=False))
        count = execution.outcome.latest(Count)
        if not execution.outcome.failure or execution.outcome.raised or not (count and count.trials):
            break
        fatal[count.trials] = execution.outcome.stage
    return execution.outcome.latest(Found) or Found(obstacle=execution.result.message.partition("\n")[0])


def in_eagers_places(got: Outputs, eager: Outputs, captured: Captured, info: RunInfo, is_saved: bool) -> Outputs:
    tensors = [each.tensor for each in got]
    if is_saved:
        return matched(tensors, info.output_names, eager)[0]
    return arrange(tensors, layout_of(eager)) if captured.plain else got


@dataclass(frozen=True)
class _Search:
    scope: Scope
    criteria: Criteria
    title: str
    same_draws: bool
    capture: Capture
    fatal: Fatal
    rounds_alike: bool = False

    def __call__(self, payload: Payload[Workload], captured: Captured, run: Executable, info: RunInfo) -> None:
        """In the worker."""
        is_saved, found = isinstance(self.capture, SavedModel), Found()

        def model(call: Call, eager: Outputs) -> Outputs:
            return in_eagers_places(run(call), eager, captured, info, is_saved)

        def reads(call: Call, flipped: int | None = None) -> Reads | None:
            workload = replace(payload.open().ready(), same_draws=self.same_draws)
            with drawing(workload):
                return reads_of(workload.module, call, flipped)

        example, criteria = payload.open().ready().calls[0], replace(self.criteria, precision=info.precision)
        trials = InputTrials(payload, model, self.title, criteria, self.same_draws, self.fatal, self.rounds_alike)
        if can_vary(example) and trials.calibrate(example):
            traced = functools.cache(lambda: trials.guarded(lambda: reads(example)) or Reads())
            if self.scope.values:
                found.values = next(self._wrong_values(example, trials, traced, is_saved), None)
            if self.scope.ranges is not None and not (found.values and found.values.is_similar):
                ranges = {**self.scope.ranges, **(info.ranges or {})}
                found.edges = SizeSearch(example, traced(), trials, reads, ranges, self.scope.thorough).edges()
        progress.track(found)

    def _wrong_values(
        self, example: Call, trials: InputTrials, traced: Callable[[], Reads], is_saved: bool
    ) -> Iterator[WrongValues]:
        def wrong(calls: Iterator[Call], is_similar: bool, **details: Any) -> Iterator[WrongValues]:
            for call in calls:
                if (verdict := trials.verdict(call)) and verdict.status.failed:
                    yield WrongValues(call, verdict, is_similar, **details)

        for position in self.scope.unfed:
            yield from wrong(similar(example, [position]), True, unfed=(position,))
        lines = tuple(line for line, warns in trials.reads.items() if not warns or line in traced().values)
        # Nothing tells from what code a saved model was made.
        yield from wrong(similar(example), True, lines=lines) if lines or is_saved else ()
        yield from wrong(unusual(example), False, lines=lines) if lines else ()
