"""`check`: one job for each mode and device, against one eager reference."""

import itertools
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cachetools
import torch

from layer_tests import worker
from layer_tests.backends.base import Backend
from layer_tests.backends.cache import Key
from layer_tests.backends.pytorch import PyTorch
from layer_tests.backends.registry import backend_of
from layer_tests.capture.ir import SavedModel
from layer_tests.core.options import Options
from layer_tests.core.result import Report, Result, Stage, Status
from layer_tests.core.workload import Workload
from layer_tests.judge import Criteria
from layer_tests.pipeline import devices as known_devices
from layer_tests.pipeline.constants import with_constants_noted
from layer_tests.pipeline.device_run import Afterwards
from layer_tests.pipeline.inputs import with_inputs
from layer_tests.pipeline.job import Execution, Job, execute
from layer_tests.pipeline.pairs import pairs
from layer_tests.pipeline.references import EagerReference, pack
from layer_tests.pipeline.saved.examination import Examination, examine
from layer_tests.pipeline.saved.facts import Facts, prepared


@dataclass(frozen=True)
class Checked:
    report: Report
    workload: Workload
    """As it was run."""
    examinations: dict[str, Examination] = field(default_factory=dict)
    """Of a saved model, by the label of each result."""
    tracked: dict[str, list[object]] = field(default_factory=dict)
    input_name: str = ""
    """Which input of a data set the workload holds."""


def check(
    module: Any,
    inputs: Any,
    more_inputs: Sequence[Any] = (),
    modes: Sequence[str] | None = None,
    devices: Sequence[str] = ("CPU",),
    precision: str = "FP32",
    shapes: str = "dynamic",
    strict: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float = 60,
    ir: Any = None,
    config: Mapping[str, Any] | None = None,
    max_loss: float | None = None,
    decode: int | None = None,
) -> Report:
    """Whether `module` computes the same on each device as it does eagerly, in evaluation mode.

    Wrong arguments raise. What goes wrong in the thing under test is a result. The caller's module, inputs and
    random state are left as they were.

    Args:
        module: an nn.Module, a ScriptModule, an ExportedProgram or a function.
        inputs: a tuple, or a dict of keyword arguments; tensors or arrays, nested at will.
        more_inputs: further inputs, run in order through the same compiled model and request.
        modes: of "trace", "script", "export" and "onnx". The default is "trace", or "export" for an
            ExportedProgram.
        devices: any OpenVINO device, "CUDA" and "ORT".
        precision: "FP32", "FP16", "BF16", or "DEFAULT" for what the device chooses.
        shapes: "dynamic" (every dimension is free) or "static".
        strict: also judge the sign of zero, and allow only a few ULP in each element.
        rtol, atol: replace the judge's rule for floats. The one that is left out is 0.
        timeout: seconds, for each stage.
        ir: the path of a saved model, or an `ov.Model`. OpenVINO's devices run it in place of a new conversion.
        config: properties for OpenVINO's `compile_model`. They win over what `precision` pins.
        max_loss: what a compressed `ir` may lose, as |IR − eager| / |eager| in norm. FP16 storage may lose 0.01
            unless this is given. Quantisation has no limit unless it is.
        decode: for a causal language model's stateful `ir`: each input is a prompt, and this many steps follow it.
    """
    workload = Workload.of(module, inputs, more_inputs)
    chosen: Any = default_modes(module) if modes is None else modes
    named: Any = devices
    saved = (ir, {} if config is None else config, max_loss, decode)
    return run(workload, Options(chosen, named, precision, shapes, strict, rtol, atol, timeout, *saved))


def default_modes(module: Any) -> tuple[str, ...]:
    return ("export",) if isinstance(module, torch.export.ExportedProgram) else ("trace",)


def jobs(workload: Workload, options: Options, judged: bool = True) -> list[Job]:
    """One for each device and mode. They share one reference, whose first eager run is made now."""
    if options.shapes == "static" and not workload.one_shape:
        raise ValueError('more_inputs has other shapes than inputs, which needs shapes="dynamic"')
    backends = [backend_of(device).of(device, options) for device in known_devices.resolve(options.devices)]
    for backend in backends if options.config else ():
        _require_config(backend, options.timeout)
    routes = [(capture, backend) for backend in backends for capture in backend.captures(options)]
    reference = EagerReference(workload, options.timeout) if judged else None
    payload = reference.payload if reference else pack(workload)
    criteria = Criteria(options.fixed_precision, options.strict, options.rtol, options.atol)
    return [Job(payload, capture, backend, reference, criteria, options.timeout) for capture, backend in routes]


def run(workload: Workload, options: Options) -> Report:
    """`check`, for arguments that are already in order."""
    return checked(workload, options).report


def checked(workload: Workload, options: Options, afterwards: Callable[[Job], Afterwards] | None = None) -> Checked:
    """The same, with what a search needs next. `afterwards` gives more work for each compiled model."""
    workload, facts = prepared(workload, options) if options.ir else (workload, Facts())
    planned = jobs(workload, options)
    reference = planned[0].reference
    assert isinstance(reference, EagerReference)
    paired = len({job.backend.device for job in planned}) > 1
    found = Checked(Report(()), workload)
    results: dict[int, Result] = {}
    executions: dict[int, Execution] = {}
    for capture in dict.fromkeys(job.capture for job in planned):
        numbers = [number for number, job in enumerate(planned) if job.capture == capture]
        key = Key(uuid.uuid4().bytes, planned[0].payload.size)
        for number, following in itertools.zip_longest(numbers, numbers[1:]):
            job = replace(planned[number], afterwards=afterwards(planned[number]) if afterwards else None)
            limit = None
            if isinstance(capture, SavedModel):
                examination = examine(job, options, facts)
                execution = replace(examination.execution, result=examination.result)
                result, limit = execution.result, examination.limit if examination.too_lossy else None
                found.examinations[result.label] = examination
            else:
                execution = execute(replace(job, capture_key=key, keep_capture=following is not None))
                result = _with_capture_blamed(execution)
            results[number] = with_inputs(result, reference.outputs, execution.run.outputs, limit)
            found.tracked[result.label] = execution.outcome.tracked
            # Outputs can be gigabytes, and only pairs need them.
            executions |= {number: execution} if paired else {}
            del execution
    compared = pairs([executions[number] for number in sorted(executions)], reference)
    return replace(found, report=Report(tuple(results[number] for number in sorted(results)), tuple(compared)))


@cachetools.cached(cachetools.LRUCache(64), key=lambda backend, timeout: repr(backend))
def _require_config(backend: Backend, timeout: float) -> None:
    """A misspelt property is a wrong argument, and no failure of the model."""
    if refusal := worker.run(backend.refusal, timeout=timeout, stage=Stage.COMPILE).value:
        raise ValueError(refusal)


def _with_capture_blamed(execution: Execution) -> Result:
    """Where a device disagrees, the captured graph is run in PyTorch too."""
    job, result = execution.job, execution.result
    if not (result.status.wrong and execution.info.replayable):
        return with_constants_noted(execution)
    again = execute(Job(job.payload, job.capture, PyTorch("PyTorch"), job.reference, timeout=job.timeout)).result
    if not (again.status.wrong or (again.status is Status.ERROR and again.stage is Stage.INFER)):
        return result
    note = f"The graph that {result.mode} captured already differs from eager in PyTorch, before OpenVINO sees it."
    return replace(result, capture_differs=True).noting(note)
