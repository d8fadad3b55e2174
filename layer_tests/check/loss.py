"""The second answer of a check: what a model without a defect loses at the precision in which it is shipped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cachetools

from layer_tests.engine import worker
from layer_tests.engine.backends.base import Backend
from layer_tests.engine.capture.ir import SavedModel
from layer_tests.engine.device_run import DeviceRun
from layer_tests.engine.job import Execution, Job, execute, judged
from layer_tests.engine.judge.loss import Loss
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.outputs import Outputs
from layer_tests.options import DEFAULT, Options
from layer_tests.results.measures import COMPRESSION, PRECISION
from layer_tests.results.result import Result, Stage, Status
from layer_tests.saved_model.contents import IrContents
from layer_tests.saved_model.decoding import without_first_position
from layer_tests.saved_model.examination import ran
from layer_tests.saved_model.limits import compression_of, limit_of
from layer_tests.saved_model.words import percent


@dataclass(frozen=True)
class ShippedRun:
    """One run of the model as it is shipped."""

    execution: Execution
    losses: Sequence[Loss]
    """For each call. There are none if it did not run."""
    limit: float | None
    compression: tuple[str, ...] = ()
    by_default: bool = False
    """The device chose the precision."""
    notes: tuple[str, ...] = ()

    @property
    def loss(self) -> Loss:
        return max(self.losses, default=Loss(math.inf))

    @property
    def worst_call(self) -> int:
        return self.losses.index(self.loss)

    @property
    def precision(self) -> str:
        return self.execution.info.precision

    @property
    def is_lowered(self) -> bool:
        return self.precision != "FP32"

    @property
    def predicted(self) -> bool:
        return self.execution.job.backend.predicts

    @property
    def too_lossy(self) -> bool:
        return bool(self.losses) and self.limit is not None and self.loss.share > self.limit

    def to_dict(self) -> dict[str, Any]:
        share = self.loss.share
        message = self.sentence if self.losses else f"{self._subject} does not run: {self.execution.result.cause}"
        found = {
            "precision": self.precision,
            "predicted": self.predicted,
            "ok": bool(self.losses) and not self.too_lossy,
        }
        return found | {"loss": share if math.isfinite(share) else None, "limit": self.limit, "message": message}

    def without_outputs(self) -> "ShippedRun":
        """They can be gigabytes."""
        return replace(
            self, execution=replace(self.execution, outcome=replace(self.execution.outcome, returned=DeviceRun()))
        )

    def onto(self, sound: Result) -> Result:
        """`sound` is the verdict on defects, which is a pass."""
        own, share = self.execution.result, self.loss.share
        result = replace(sound, loss=share if math.isfinite(share) else None, compression=self.compression)
        result = result.noting(*self.notes)
        if self.is_lowered:
            times = {
                stage: sound.times.get(stage, 0) + own.times.get(stage, 0) for stage in {*own.times} - {Stage.REFERENCE}
            }
            result = replace(result, precision=self.precision, predicted=self.predicted, settings=own.settings)
            result = replace(result, times={**sound.times, **times})
        if not self.losses:
            fate = "could not be predicted" if self.predicted else "fails"
            lead = f"In FP32 it agrees with eager. {self._subject} {fate}."
            return replace(result.ending(own.status, own.stage, f"{lead}\n{own.message}", own.cause), signal=own.signal)
        if self.too_lossy:
            reference = self.execution.job.reference
            assert isinstance(reference, EagerReference)
            workload, call = reference.workload, self.worst_call
            where = f" That is with {workload.name_of(call)}." * bool(workload.lead(call))
            message = f"There is no defect. {self.sentence}{where}"
            cause = COMPRESSION if self.compression and not self.is_lowered else PRECISION
            return replace(result, status=Status.WRONG_VALUE, message=message, cause=cause, outputs=())
        if own.status is Status.WRONG_VALUE:
            message = f"In FP32 it agrees with eager. {self._subject} exceeds your tolerance.\n{own.message}"
            return replace(own, message=message, cause=PRECISION, loss=result.loss, predicted=self.predicted)
        return result if self.limit is None else replace(result, message=f"No defect. {self.sentence}")

    @property
    def sentence(self) -> str:
        share, place = self.loss.share, self.loss.place
        ruin = "another shape" if self.loss.reshaped else "NaN or infinity"
        verb, what = ("lose", percent(share)) if math.isfinite(share) else ("give", ruin)
        verb = f"is predicted to {verb}" if self.predicted else f"{verb}s"
        where = f" in {place}" * bool(place and self.too_lossy)
        allowed = f", and {percent(self.limit)} is allowed" if self.limit is not None and share < math.inf else ""
        return f"{self._subject} {verb} {what}{where}{allowed}."

    @property
    def _subject(self) -> str:
        compressed = f", with its compression ({', '.join(self.compression)})," * bool(self.compression)
        if self.by_default and self.is_lowered:
            device = self.execution.job.backend.device
            return f"With no settings, {device} computes in {self.precision}, where the model{compressed}"
        return f"In {self.precision} the model{compressed}"


def has_defect(result: Result) -> bool:
    """It has failed, and not by what approximation loses."""
    return result.status.failed and not (result.status.wrong and result.cause in (COMPRESSION, PRECISION))


@cachetools.cached(cachetools.LRUCache(64), key=lambda backend, options: (repr(backend), options.default_load))
def split(backend: Backend, options: Options) -> tuple[Backend, Backend | None]:
    """As `Backend.split`."""
    outcome = worker.run(backend.split, options.default_load, timeout=max(options.timeout, 60), stage=Stage.COMPILE)
    if outcome.failure:
        raise ValueError(f"{backend.device} cannot compile even one product with these settings: {outcome.message}")
    return outcome.value


def lowering(job: Job, backend: Backend) -> Job:
    """The same job in 16 bits, where values are measured and not judged."""
    return replace(job, backend=backend, criteria=replace(job.criteria, values=False))


def shipped(exact: Execution, lowered: Job | None, options: Options, facts: IrContents) -> ShippedRun:
    """`exact` has run in FP32. Without `lowered`, that is how the model is shipped."""
    reference = exact.job.reference
    assert isinstance(reference, EagerReference)
    execution = exact if lowered is None else _unjudged(lowered)
    by_default = execution.job.backend.precision == DEFAULT and not options.config
    has_tolerance = lowered is not None and exact.criteria.explicit and options.precision not in ("FP32", DEFAULT)
    if has_tolerance and execution.run.outputs:
        execution = replace(execution, result=judged(execution, reference, replace(execution.criteria, values=True)))
    own = facts if isinstance(exact.job.capture, SavedModel) else IrContents()
    limit = None if has_tolerance else limit_of(own, execution.info, computes_in_halves=lowered is not None)
    limit = limit if options.has_default_limit else options.max_loss

    def against(calls: Sequence[Outputs]) -> list[Loss]:
        return reference.losses(calls, execution.run.outputs, together=options.decode is not None)

    found = ShippedRun(execution, against(reference.outputs), limit, compression_of(own, execution.info), by_default)
    if found.too_lossy and lowered and Stage.COMPILE in execution.info.reused:
        # The cache must decide nothing.
        return shipped(exact, replace(lowered, backend=replace(lowered.backend, reuse=False)), options, facts)
    if found.too_lossy and options.decode is not None and options.has_default_limit and found.loss.share < math.inf:
        wanted, got = zip(*map(without_first_position, reference.outputs, execution.run.outputs), strict=True)
        note = f"The first position of the prompt is left out. With it the loss is {percent(found.loss.share)}."
        if not (rest := replace(found, losses=reference.losses(wanted, got, together=True), notes=(note,))).too_lossy:
            return rest
    if exact.result.status is Status.WRONG_VALUE or (found.too_lossy and lowered and not found.compression):
        # Neither a defect is the cost of 16 bits, nor another right result, as with ties.
        return replace(found, losses=list(map(min, found.losses, against(exact.run.outputs))))
    return found


def _unjudged(job: Job) -> Execution:
    if isinstance(job.capture, SavedModel):
        return ran(job)
    execution = execute(job)
    # Another number of boxes, say, is an infinite loss.
    is_other = execution.result.status.wrong
    return replace(execution, result=replace(execution.result, status=Status.PASS)) if is_other else execution
