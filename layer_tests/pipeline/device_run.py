"""The worker's side of a job: capture, build, and run each call."""

from dataclasses import dataclass

from layer_tests.backends.base import Backend, RunInfo
from layer_tests.backends.cache import Cache, Key
from layer_tests.capture import Capture
from layer_tests.core import progress
from layer_tests.core.outputs import Outputs, arrange, layout_of
from layer_tests.core.result import Stage
from layer_tests.core.workload import Workload
from layer_tests.worker.payload import Payload

_captures = Cache()


@dataclass(frozen=True)
class DeviceRun:
    outputs: tuple[Outputs, ...] = ()
    """For each call."""
    replayed: tuple[Outputs, ...] = ()
    """The same from the captured program in PyTorch, where that is the reference."""


def run_on_device(
    payload: Payload[Workload],
    capture: Capture,
    backend: Backend,
    key: Key | None,
    keep: bool,
    replay: bool,
    infer_timeout: float | None,
) -> DeviceRun:
    info = progress.track(RunInfo(backend.precision))
    with progress.loading(backend.first_stage):
        backend.describe(info)
        workload = capture.prepare(payload.open(backend.torch_device))
        info.loaded = True
    outputs, replayed, captured = [], [], _captures.take(key)
    try:
        if captured and backend.reuse:
            info.reused.append(Stage.CAPTURE)
        else:
            captured = capture(workload)
        info.ops, info.stored_precision, info.replayable = (
            captured.ops,
            captured.stored_precision,
            bool(captured.replay),
        )
        if key and keep:
            _captures.put(key, captured)
        with backend.build(captured, workload, info) as executable:
            for call in workload.calls:
                progress.enter(Stage.INFER, infer_timeout)
                outputs.append(executable(call))
    except Exception as error:
        info.diagnosis = backend.diagnose(error)
        raise
    if replay and captured.replay:
        progress.enter(Stage.REFERENCE)
        replayed = [captured.replay(call.copy()) for call in workload.calls]
        pairs = zip(outputs, replayed, strict=True)
        outputs = [arrange([each.tensor for each in got], layout_of(wanted)) for got, wanted in pairs]
    return DeviceRun(tuple(outputs), tuple(replayed))
