"""Jobs for variants of a saved model: what one loses on some of the inputs, how long it takes, and its file."""

import functools
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from layer_tests.check import loss
from layer_tests.engine import progress, worker
from layer_tests.engine.backends.base import Executable, RunInfo
from layer_tests.engine.capture import Capture, Captured
from layer_tests.engine.job import Job, execute
from layer_tests.engine.judge.agreement import Agreement
from layer_tests.engine.reference.eager import Fresh
from layer_tests.engine.references import EagerReference
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options
from layer_tests.results.result import Stage
from layer_tests.saved_model.examination import Examination, ran

_TIMED_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 0.3, 3, 100


@dataclass(frozen=True)
class Measures:
    """By the number of each input."""

    losses: dict[int, float]
    agreements: dict[int, Agreement]

    def loss(self, calls: Sequence[int]) -> float:
        return max(self.losses[call] for call in calls)

    def agreement(self, calls: Sequence[int]) -> float | None:
        return sum((self.agreements[call] for call in calls), Agreement()).share


@dataclass(frozen=True)
class Budget:
    max_loss: float | None
    min_agreement: float | None

    def is_met(self, measures: Measures, calls: Sequence[int]) -> bool:
        if self.max_loss is not None and measures.loss(calls) > self.max_loss:
            return False
        if self.min_agreement is None:
            return math.isfinite(measures.loss(calls))
        return (share := measures.agreement(calls)) is None or share >= self.min_agreement


class Trials:
    def __init__(self, examination: Examination, options: Options) -> None:
        self._options, self._exact = options, examination.execution.job
        assert isinstance(self._exact.reference, EagerReference)
        self._whole = self._exact.reference
        self.calls = tuple(range(len(self._whole.workload.calls)))
        self._references = {self.calls: self._whole}
        asked = type(self._exact.backend).of(options.devices[0], options)
        self._shipped = loss.split(asked, options)[1] or self._exact.backend

    def exact(self, calls: Sequence[int]) -> Job:
        """In FP32, on only these inputs."""
        if (key := tuple(calls)) not in self._references:
            self._references[key] = EagerReference(self._whole.workload.only(key), self._options.timeout, "later")
        return replace(self._exact, payload=self._references[key].payload, reference=self._references[key])

    def measures(self, capture: Capture, calls: Sequence[int]) -> Measures:
        """As it is shipped. A variant that does not run loses everything."""
        job, together = (
            replace(self.exact(calls), capture=capture, backend=self._shipped),
            self._options.decode is not None,
        )
        reference = self._references[tuple(calls)]
        outputs = ran(job).run.outputs or ((),) * len(calls)
        losses = [each.share for each in reference.losses(reference.outputs, outputs, together)]
        has_agreement = self._options.min_agreement is not None
        agreements = reference.agreements(outputs, together) if has_agreement else [Agreement()] * len(calls)
        return Measures(dict(zip(calls, losses, strict=True)), dict(zip(calls, agreements, strict=True)))

    def seconds(self, capture: Capture) -> float | None:
        """The median of one inference on the first input. None if it does not run."""
        backend = self._exact.backend if self._shipped.predicts else self._shipped
        job = replace(self.exact([0]), capture=capture, backend=backend, reference=None, model_work=_time)
        timed = execute(job).outcome.latest(_Seconds)
        return timed.median if timed else None

    def write(self, capture: Capture, path: Path) -> None:
        work = functools.partial(_write, self._exact.payload.open, capture, path)
        if (outcome := worker.run(work, timeout=self._options.timeout)).failure:
            raise OSError(f"cannot write the restored model to {path}: {outcome.message}")


@dataclass(frozen=True)
class _Seconds:
    median: float


def _time(payload: Payload[Workload], captured: Captured, executable: Executable, info: RunInfo) -> None:
    call, times = payload.open().ready().calls[0], list[float]()
    while len(times) < _FEWEST_RUNS or (len(times) < _MOST_RUNS and sum(times) < _TIMED_SECONDS):
        progress.enter(Stage.INFER)
        start = time.perf_counter()
        executable(call)
        times.append(time.perf_counter() - start)
    progress.track(_Seconds(statistics.median(times)))


def _write(fresh: Fresh, capture: Capture, path: Path) -> None:
    import openvino

    with progress.loading(Stage.CONVERT):
        workload = fresh().ready()
    openvino.save_model(capture(workload).program, path, compress_to_fp16=False)
