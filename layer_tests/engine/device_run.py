"""The worker's side of a job: capture, build, and run each call."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.base import Backend, Executable, RunInfo
from layer_tests.engine.backends.cache import Cache, Key
from layer_tests.engine.capture import Capture, Captured
from layer_tests.engine.capture.plain import Refused
from layer_tests.engine.reference.draws import drawing
from layer_tests.engine.reference.eager import EagerRun, evaluate
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.outputs import Outputs, arrange, layout_of
from layer_tests.inputs.workload import Workload
from layer_tests.results.result import Stage

_REFUSED = (
    "The plain call of {call} does not work: {reason}. "
    'Use: program, hints = layer_tests.adapt(module, inputs, "{mode}"); openvino.convert_model(program, **hints)'
)

_captures = Cache()

ModelWork = Callable[[Payload[Workload], Captured, Executable, RunInfo], object]
"""More work for the compiled model, in the worker, after the calls. It reports through `progress.track`."""


@dataclass(frozen=True)
class DeviceRun:
    outputs: tuple[Outputs, ...] = ()
    """For each call."""
    replayed: tuple[Outputs, ...] = ()
    """The same from the captured program in PyTorch, where that is the reference."""
    positional: bool = False
    """The outputs have no places of their own yet."""
    baked: tuple[str, ...] = ()
    """As in `Captured`."""
    eager: EagerRun | None = None
    """Of the module itself, if the job asked for that and it did not raise."""

    def arranged_as(self, reference: Sequence[Outputs]) -> "DeviceRun":
        pairs = zip(self.outputs, reference, strict=True)
        outputs = tuple(arrange([each.tensor for each in got], layout_of(wanted)) for got, wanted in pairs)
        return replace(self, outputs=outputs, positional=False)


@dataclass(frozen=True)
class DeviceJob:
    """The part of a job that travels to the worker."""

    payload: Payload[Workload]
    capture: Capture
    backend: Backend
    key: Key | None
    keep: bool
    replay: bool
    infer_timeout: float | None
    model_work: ModelWork | None = None
    with_eager: bool = False
    refusal: str = ""
    """Why the plain call does not work, if an earlier worker has shown that."""
    same_draws: bool = False


def forget_capture(key: Key) -> None:
    _captures.take(key)
    progress.hold(False)


def run_on_device(job: DeviceJob) -> DeviceRun:
    run = _run_diagnosed(job)
    if job.with_eager:
        with contextlib.suppress(BaseException):
            return replace(run, eager=evaluate(job.payload.open, "later"))
    return run


def _run_diagnosed(job: DeviceJob) -> DeviceRun:
    info = progress.track(RunInfo(job.backend.precision))
    try:
        if not (reason := job.refusal):
            try:
                return _run(job, info, _captures.take(job.key) if job.backend.reuse else None)
            except Refused as refusal:
                reason = str(refusal)
        note = _REFUSED.format(call=job.capture.plain_call, reason=reason, mode=job.capture.mode)
        return _run(replace(job, capture=replace(job.capture, plain=False)), info, None, note)
    except Exception as error:
        info.diagnosis = job.backend.diagnose(error)
        raise


def _run(job: DeviceJob, info: RunInfo, captured: Captured | None, *notes: str) -> DeviceRun:
    with progress.loading(job.backend.first_stage):
        job.backend.describe(info)
        detached: list[torch.Tensor] = []
        workload = job.capture.prepare(job.payload.open(job.backend.torch_device, detached))
        workload = replace(workload, same_draws=job.same_draws)
        info.loaded, info.tries_plain_call = True, job.capture.is_plain(workload)
    if captured:
        info.reused.append(Stage.CAPTURE)
    else:
        # Users convert with gradients on, and some modules take another path then.
        for tensor in detached if info.tries_plain_call else ():
            tensor.requires_grad_()
        # A trace records the branch that a draw takes, and still keeps the operations that draw.
        with drawing(workload, in_torch=job.capture.bakes_values, traced=True):
            captured = job.capture(workload)
        captured.notes += notes
    info.ops, info.notes = captured.ops, captured.notes
    info.replayable, info.plain_call = bool(captured.replay), captured.plain
    progress.hold(bool(job.key and job.keep))
    if job.key and job.keep:
        _captures.put(job.key, captured)
    outputs = []
    with job.backend.build(captured, workload, info) as executable:
        for number, call in enumerate(workload.calls):
            progress.enter(Stage.INFER, job.infer_timeout, call=number)
            outputs.append(executable(call))
        if job.model_work:
            job.model_work(job.payload, captured, executable, info)
    run = DeviceRun(tuple(outputs), positional=captured.plain, baked=captured.baked)
    if not (job.replay and captured.replay):
        return run
    progress.enter(Stage.REFERENCE)
    replayed = tuple(captured.replay(call.copy()) for call in workload.calls)
    return replace(run.arranged_as(replayed), replayed=replayed)
