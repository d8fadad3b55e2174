"""A job is a capture, a back end, a reference and criteria. `execute` turns one into a result."""

import time
from dataclasses import dataclass, field, replace

from layer_tests.engine import worker
from layer_tests.engine.backends.base import Backend, RunInfo
from layer_tests.engine.backends.cache import Key
from layer_tests.engine.backends.pytorch import PyTorch
from layer_tests.engine.capture import Capture
from layer_tests.engine.device_run import DeviceJob, DeviceRun, ModelWork, run_on_device
from layer_tests.engine.judge import Criteria
from layer_tests.engine.reference.eager import EagerProgress
from layer_tests.engine.references import EagerReference, Reference
from layer_tests.engine.worker import Outcome, memory
from layer_tests.engine.worker.payload import Payload, Unsent
from layer_tests.inputs.workload import Workload
from layer_tests.options import DEFAULT
from layer_tests.results.causes import cause_of
from layer_tests.results.result import Result, Stage, Status

_MESSAGE_LIMIT = 4000


@dataclass(frozen=True)
class Job:
    payload: Payload[Workload]
    capture: Capture
    backend: Backend
    reference: Reference | None
    """Without one, the outputs are not judged."""
    criteria: Criteria = field(default_factory=Criteria)
    timeout: float = 60
    """Seconds, for each stage."""
    infer_timeout: float | None = None
    capture_key: Key | None = None
    """Jobs with one key may share one capture, if the earlier has `keep_capture`."""
    keep_capture: bool = False
    confirm_crash: bool = True
    model_work: ModelWork | None = None
    with_eager: bool = False
    """Eager also runs, after the device, which saves an `EagerReference` its trip to the worker."""
    same_draws: bool = False
    """The module is random, and the device is given the fixed numbers that eager had."""


@dataclass(frozen=True)
class Execution:
    job: Job
    result: Result
    outcome: Outcome[DeviceRun]
    info: RunInfo

    @property
    def run(self) -> DeviceRun:
        """It has no outputs if the device failed, or computed nothing."""
        return DeviceRun() if self.outcome.failure or self.info.skipped else self.outcome.returned or DeviceRun()

    @property
    def criteria(self) -> Criteria:
        """The job's, at the precision that was really used."""
        return replace(self.job.criteria, precision=self.info.precision, float64=self.job.backend.native_float64)


def in_pytorch(job: Job) -> Job:
    """Its captured graph, run by PyTorch itself."""
    return Job(
        job.payload, job.capture, PyTorch("PyTorch"), job.reference, timeout=job.timeout, same_draws=job.same_draws
    )


def fault_of_capture(job: Job) -> Execution | None:
    """The run of its captured graph in PyTorch, if that already differs from eager or raises."""
    again = execute(in_pytorch(job))
    status, stage = again.result.status, again.result.stage
    return again if status.wrong or (status is Status.ERROR and stage is Stage.INFER) else None


def execute(job: Job) -> Execution:
    execution = _attempt(job)
    if Stage.COMPILE in execution.info.reused and execution.result.status.failed:
        # The cache must decide nothing, so a run without it has the last word.
        execution = _attempt(replace(job, backend=replace(job.backend, reuse=False)))
        if not execution.result.status.failed:
            note = "A compiled model that had run other inputs failed. This result is a new one's."
            return replace(execution, result=execution.result.noting(note))
    return execution


def judged(execution: Execution, reference: Reference, criteria: Criteria) -> Result:
    """The result of a run that gave outputs. It may be asked for again, with another reference or other criteria."""
    start, result = time.monotonic(), execution.result
    verdict = reference.judge(execution.run, criteria, execution.job.backend.title)
    times = {**result.times, Stage.COMPARE: time.monotonic() - start}
    return replace(
        result.ending(verdict.status, Stage.COMPARE, verdict.message, verdict.cause),
        max_error=verdict.max_error,
        times=times,
        outputs=verdict.outputs,
    ).noting(*reference.notes, *verdict.notes)


def _attempt(job: Job, plain_refusal: str = "") -> Execution:
    backend, reference = job.backend, job.reference
    if reference and (refusal := reference.refusal):
        info = RunInfo(backend.precision)
        return Execution(job, _result(job, refusal, info), refusal, info)
    replay = bool(reference and reference.replays)
    sent = DeviceJob(job.payload, job.capture, backend, job.capture_key, job.keep_capture, replay, job.infer_timeout)
    sent = replace(sent, model_work=job.model_work, with_eager=job.with_eager, refusal=plain_refusal)
    sent = replace(sent, same_draws=job.same_draws)
    if isinstance(job.payload, Unsent):
        outcome = worker.run_here(run_on_device, sent, stage=backend.first_stage)
    else:
        outcome = worker.run(
            run_on_device, sent, timeout=job.timeout, stage=backend.first_stage, confirm_crash=job.confirm_crash
        )
    if job.with_eager and outcome.failure and outcome.latest(EagerProgress):
        # Eager crashed or hung, which is not the device's failure.
        return _attempt(replace(job, with_eager=False), plain_refusal)
    if isinstance(reference, EagerReference) and not outcome.failure and outcome.value.positional:
        outcome.returned = outcome.value.arranged_as(reference.outputs)
    info = outcome.latest(RunInfo) or RunInfo(backend.precision)
    if outcome.too_big and outcome.stage is Stage.CAPTURE and info.tries_plain_call and not plain_refusal:
        # torch checks a trace on float64 copies of the outputs, which takes many times the memory of the trace.
        return _attempt(job, f"it needs more than the worker's {memory.limit() / memory.GIB:.3g} GiB of memory")
    execution = Execution(job, _result(job, outcome, info), outcome, info)
    if reference and execution.run.outputs:
        return replace(execution, result=judged(execution, reference, execution.criteria))
    return execution


def _result(job: Job, outcome: Outcome[DeviceRun], info: RunInfo) -> Result:
    """All of a result but the judge's verdict."""
    backend, diagnosis = job.backend, info.diagnosis if outcome.raised else None
    message, notes = _shortened(outcome.message or info.skipped), [*outcome.notes, *info.notes]
    if backend.precision not in (info.precision, DEFAULT):
        notes.append(f"{backend.precision} was asked for, but {backend.device} ran in {info.precision}.")
    unsupported = diagnosis and diagnosis.unsupported and outcome.stage is not Stage.CAPTURE
    before = job.reference.times if job.reference else {}
    return Result(
        Status.UNSUPPORTED if unsupported else outcome.failure or Status.SKIPPED,
        outcome.stage,
        job.capture.mode,
        backend.device,
        info.precision,
        f"{diagnosis.lead}\n{message}" if diagnosis and diagnosis.lead else message,
        tuple(notes),
        signal=outcome.signal,
        killed=outcome.killed,
        times={**before, **outcome.times},
        versions=info.versions,
        ops=info.ops or (),
        launches=info.launches,
        backend=backend.name,
        cause=diagnosis.cause if diagnosis else cause_of(message),
        missing_ops=tuple(op for op in info.ops or () if diagnosis and op.replace("::", ".") in diagnosis.named),
        reused=tuple(info.reused),
        plain_call=info.plain_call,
        settings=info.settings,
    )


def _shortened(message: str) -> str:
    half = _MESSAGE_LIMIT // 2
    return message if len(message) <= _MESSAGE_LIMIT else f"{message[:half]}\n…\n{message[-half:]}"
