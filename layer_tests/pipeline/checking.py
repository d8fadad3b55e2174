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
from layer_tests.backends.registry import backend_of
from layer_tests.capture.ir import SavedModel
from layer_tests.core.options import Options
from layer_tests.core.result import Report, Result, Stage, Status
from layer_tests.core.workload import Call, Workload
from layer_tests.inputs.sizes import Shapes, varying_axes
from layer_tests.judge import Criteria
from layer_tests.pipeline import devices as known_devices
from layer_tests.pipeline.device_run import Afterwards, forget_capture
from layer_tests.pipeline.inputs import with_inputs
from layer_tests.pipeline.job import Execution, Job, execute, in_pytorch
from layer_tests.pipeline.other_inputs.verdict import with_other_inputs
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
    other_inputs: bool = True,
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
        other_inputs: also try other values and sizes, since a capture can bake in those of the example.
    """
    workload = Workload.of(module, inputs, more_inputs)
    chosen: Any = default_modes(module) if modes is None else modes
    named: Any = devices
    saved = (ir, {} if config is None else config, max_loss, decode)
    options = Options(chosen, named, precision, shapes, strict, rtol, atol, timeout, *saved)
    return checked(workload, options, other_inputs=other_inputs).report


def default_modes(module: Any) -> tuple[str, ...]:
    return ("export",) if isinstance(module, torch.export.ExportedProgram) else ("trace",)


def jobs(workload: Workload, options: Options, judged: bool = True, same_draws: bool = True) -> list[Job]:
    """One for each device and mode. They share one reference, whose first eager run is made now.

    With `same_draws`, a random module gets the same numbers on both sides, where every device can take them.
    """
    if options.shapes == "static" and not workload.one_shape:
        raise ValueError('more_inputs has other shapes than inputs, which needs shapes="dynamic"')
    backends = [backend_of(device).of(device, options) for device in known_devices.resolve(options.devices)]
    for backend in backends if options.config else ():
        _require_config(backend, options.timeout)
    routes = [(capture, backend) for backend in backends for capture in backend.captures(options)]
    same_draws = same_draws and all(backend.takes_draws for backend in backends) and not workload.invariants
    reference = EagerReference(workload, options.timeout, same_draws=same_draws) if judged else None
    payload = reference.payload if reference else pack(workload)
    criteria = Criteria(options.fixed_precision, options.strict, options.rtol, options.atol)
    drawn = bool(reference and reference.known.same_draws)
    return [Job(payload, *route, reference, criteria, options.timeout, same_draws=drawn) for route in routes]


def run(workload: Workload, options: Options) -> Report:
    """`check`, for arguments that are already in order, on the given inputs alone."""
    return checked(workload, options, other_inputs=False).report


def checked(
    workload: Workload,
    options: Options,
    afterwards: Callable[[Job], Afterwards] | None = None,
    other_inputs: bool = True,
) -> Checked:
    """`check`, with what a search needs next. `afterwards` gives more work for each compiled model."""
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
            if not isinstance(capture, SavedModel):
                job = replace(job, capture_key=key, keep_capture=following is not None or other_inputs)
            one = _judged(job, options, facts, audits=other_inputs)
            result = with_inputs(one.result, reference.outputs, one.execution.run.outputs, one.exceeded)
            found.tracked[result.label] = one.execution.outcome.tracked
            # Outputs can be gigabytes, and only pairs need them.
            executions |= {number: one.execution} if paired else {}
            if other_inputs and result.status is Status.PASS:
                one, call = _on_other_inputs(one, result, options, facts)
                result = one.result
                found = replace(found, workload=found.workload.with_call(call, "other inputs")) if call else found
            if one.examination:
                found.examinations[result.label] = one.examination
            results[number] = result
            del one
        if other_inputs and not isinstance(capture, SavedModel):
            worker.run(forget_capture, key, timeout=options.timeout)
    compared = pairs([executions[number] for number in sorted(executions)], reference)
    return replace(found, report=Report(tuple(results[number] for number in sorted(results)), tuple(compared)))


@dataclass(frozen=True)
class _Judged:
    execution: Execution
    result: Result
    examination: Examination | None = None

    @property
    def exceeded(self) -> float | None:
        """The limit of the loss, if the result failed by that."""
        return self.examination.limit if self.examination and self.examination.too_lossy else None


def _judged(job: Job, options: Options, facts: Facts, audits: bool = False) -> _Judged:
    if not isinstance(job.capture, SavedModel):
        execution = execute(job)
        return _Judged(execution, _with_capture_blamed(execution))
    examination = examine(job, options, facts, audits)
    return _Judged(replace(examination.execution, result=examination.result), examination.result, examination)


def _on_other_inputs(one: _Judged, passed: Result, options: Options, facts: Facts) -> tuple[_Judged, Call | None]:
    """With the call that fails, if one does."""
    job, examination = replace(one.execution.job, afterwards=None), one.examination
    assert isinstance(job.reference, EagerReference)
    workload, confirmed = job.reference.workload, list[Examination | None]()

    def confirm(call: Call, name: str) -> Result:
        reference = EagerReference(workload.with_call(call, name), job.timeout, "later", same_draws=job.same_draws)
        again = replace(job, payload=reference.payload, reference=reference)
        if examination is None:
            return execute(again).result
        confirmed.append(found := examine(again, options, facts))
        # What compression loses on inputs of ours is no fault of the model.
        return passed if found.by_compression else found.verdict

    streamed = one.execution.outcome.latest(Shapes) or Shapes()
    varying = varying_axes([*streamed, *([x.shape for x in call.tensors] for call in workload.calls)])
    exact = replace(examination.exact, afterwards=None) if examination else job
    tried = with_other_inputs(replace(one.execution, job=job, result=passed), exact, workload, varying, confirm)
    if examination:
        noted = replace(examination, verdict=examination.verdict.noting(*tried.result.notes))
        examination = confirmed[-1] if tried.call else noted
    return _Judged(one.execution, tried.result, examination), tried.call


@cachetools.cached(cachetools.LRUCache(64), key=lambda backend, timeout: repr(backend))
def _require_config(backend: Backend, timeout: float) -> None:
    """A misspelt property is a wrong argument, and no failure of the model."""
    if refusal := worker.run(backend.refusal, timeout=timeout, stage=Stage.COMPILE).value:
        raise ValueError(refusal)


def _with_capture_blamed(execution: Execution) -> Result:
    """Where a device disagrees, the captured graph is run in PyTorch too."""
    job, result = execution.job, execution.result
    if not (result.status.wrong and execution.info.replayable):
        return result
    again = execute(in_pytorch(job)).result
    if not (again.status.wrong or (again.status is Status.ERROR and again.stage is Stage.INFER)):
        return result
    note = f"The graph that {result.mode} captured already differs from eager in PyTorch, before OpenVINO sees it."
    return replace(result, capture_differs=True).noting(note)
