"""Inputs that fit in memory together: one job for each mode and device, against one eager reference."""

import itertools
import math
import uuid
from dataclasses import dataclass, field, replace

from layer_tests.check import loss
from layer_tests.check.input_rows import with_inputs, with_last_input
from layer_tests.check.loss import ShippedRun, has_defect
from layer_tests.check.other_inputs.verdict import with_other_inputs
from layer_tests.check.pairs import pairs
from layer_tests.engine import worker
from layer_tests.engine.backends.base import Backend
from layer_tests.engine.backends.cache import Key
from layer_tests.engine.capture.ir import SavedModel
from layer_tests.engine.device_run import forget_capture
from layer_tests.engine.job import Execution, Job, execute, fault_of_capture
from layer_tests.engine.judge.agreement import Agreement
from layer_tests.engine.model_file import ModelFile
from layer_tests.engine.planning import jobs
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.sizes import varying_axes
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import Options
from layer_tests.results.result import WHOLE, Report, Result, Status
from layer_tests.saved_model.contents import IrContents, prepared
from layer_tests.saved_model.examination import Examination, examine
from layer_tests.saved_model.folders import tokenizers, whole
from layer_tests.saved_model.folders.parts import Part

_FORECAST_UP_TO = 2 << 30
"""Bytes of weights. A prediction holds two more copies of them, so a larger model gets one only on request."""


@dataclass(frozen=True)
class Checked:
    report: Report
    workload: Workload
    """As it was run."""
    examinations: dict[str, Examination] = field(default_factory=dict)
    """Of a saved model, by the label of each result."""
    worst: Part | None = None
    """Only the worst of several inputs, after the first if the model is converted from that."""
    input_name: str = ""
    """Which input of a data set the workload holds."""
    shipped: dict[str, ShippedRun] = field(default_factory=dict)
    """Of each result without a defect, unless its examination has measured the loss."""
    forecasts: list[ShippedRun] = field(default_factory=list)
    agreements: dict[str, list[Agreement]] = field(default_factory=dict)
    """For each call, as the model is shipped."""
    parts: tuple["Checked", ...] = ()
    """Of a folder of several IRs. The report covers them all."""


@dataclass(frozen=True)
class Questions:
    """What is asked beside defects on the given inputs."""

    other_inputs: bool = True
    loss: bool = True
    """Without it, the run at the precision that was asked for is the one that is judged."""
    forecasts: bool = False
    """The first model that runs is also tried in FP16 and in BF16."""


def check_batch(part: Part, asked: Questions) -> Checked:
    given, options = part.workload, part.options
    asks_loss = asked.loss or options.ir is not None or not options.has_default_limit
    if part.capture:
        asked = replace(asked, other_inputs=False, forecasts=asked.forecasts and part.name == WHOLE)
    other_inputs = asked.other_inputs
    workload, contents = prepared(given, options) if options.ir and not part.capture else (given, part.contents)
    workload = replace(workload, names=given.names)
    if isinstance(given.module, ModelFile) and given.module.path == options.ir:
        # The reference has the same weights, so storing them has lost nothing.
        contents = replace(contents, halves=())
    planned = [replace(job, capture=part.capture or job.capture) for job in jobs(workload, options)]
    reference = planned[0].reference
    assert isinstance(reference, EagerReference)
    paired = len({job.backend.device for job in planned}) > 1
    work = _Checking(Checked(Report(()), workload), options, contents, replace(asked, loss=asks_loss), part.name)
    results: dict[int, Result] = {}
    executions: dict[int, Execution] = {}
    for capture in dict.fromkeys(job.capture for job in planned):
        numbers = [number for number, job in enumerate(planned) if job.capture == capture]
        key, is_saved = Key(uuid.uuid4().bytes, planned[0].payload.size), isinstance(capture, SavedModel)
        for number, following in itertools.zip_longest(numbers, numbers[1:]):
            kept = following is not None or other_inputs or asks_loss
            job = planned[number] if is_saved else replace(planned[number], capture_key=key, keep_capture=kept)
            results[number], execution = work.result_of(job)
            # Outputs can be gigabytes, and only pairs need them.
            executions |= {number: execution} if paired else {}
            del execution
        if (other_inputs or asks_loss) and not is_saved:
            worker.run(forget_capture, key, timeout=options.timeout)
    compared = pairs([executions[number] for number in sorted(executions)], reference)
    noted = tuple(results[number].noting(*part.notes) for number in sorted(results))
    return replace(work.found, report=Report(noted, tuple(compared)))


@dataclass
class _Checking:
    found: Checked
    options: Options
    contents: IrContents
    asked: Questions
    part: str

    def result_of(self, planned: Job) -> tuple[Result, Execution]:
        """With the run that was judged for defects."""
        exact, lowered = loss.split(planned.backend, self.options) if self.asked.loss else (planned.backend, None)
        job, label = replace(planned, backend=exact), f"{self.part or planned.capture.mode} on {planned.backend.device}"
        assert isinstance(job.reference, EagerReference)
        one = _judged(job, self.options, self.contents, self.asked.other_inputs, lowered is not None)
        result = with_inputs(one.result, job.reference, one.execution.run.outputs, one.exceeded)
        result, outputs = with_last_input(result, one.execution), one.execution.run.outputs
        if self.asked.other_inputs and result.status is Status.PASS:
            one, call = _on_other_inputs(one, result, self.options, self.contents)
            result, workload = one.result, self.found.workload
            self.found = replace(self.found, workload=workload.with_call(call, "other inputs") if call else workload)
        if one.examination:
            one.examination.verdict = replace(one.examination.verdict, part=self.part)
            self.found.examinations[label] = one.examination
        if self.asked.loss and result.status is Status.PASS and (lowered or not one.examination):
            measured = self._shipped(one.execution, lowered)
            result, outputs = with_last_input(measured.onto(result), measured.execution), measured.execution.run.outputs
            if lowered or measured.too_lossy:
                exceeded = measured.limit if measured.too_lossy else None
                result = with_inputs(result, job.reference, outputs, exceeded)
            self.found.shipped[label] = measured.without_outputs()
        elif self.asked.loss and result.status is Status.WRONG_VALUE and not one.examination:
            share = max(job.reference.losses(job.reference.outputs, one.execution.run.outputs)).share
            result = replace(result, loss=share if math.isfinite(share) else None)
        is_approximate = result.compression or result.precision != "FP32" or self.options.min_agreement is not None
        # What one part hands to the next holds no decisions.
        has_task = self.asked.loss and (not self.part or self.options.decode is not None)
        if has_task and outputs and (is_approximate or len(outputs) > 1) and not has_defect(result):
            self.found.agreements[label] = job.reference.agreements(outputs, self.options.decode is not None)
        if self.asked.forecasts and not self.found.forecasts and result.status in (Status.PASS, Status.WRONG_VALUE):
            self._forecast(planned, one.execution, self.found.shipped.get(label))
        if exact.device != planned.backend.device:
            note = f"{planned.backend.device} cannot compute in FP32, so defects were sought on the {exact.device}."
            result = replace(result, device=planned.backend.device).noting(note)
        compared = replace(one.execution.result, device=result.device, part=self.part)
        return replace(result, part=self.part), replace(one.execution, result=compared)

    def _shipped(self, exact: Execution, lowered: Backend | None) -> ShippedRun:
        return loss.shipped(exact, loss.lowering(exact.job, lowered) if lowered else None, self.options, self.contents)

    def _forecast(self, planned: Job, exact: Execution, known: ShippedRun | None) -> None:
        for precision in ("FP16", "BF16"):
            asked = replace(self.options, precision=precision, config={}, default_load=False)
            _, lowered = loss.split(type(planned.backend).of(planned.backend.device, asked), asked)
            if known and known.precision == precision:
                self.found.forecasts.append(replace(known, by_default=False))
            elif lowered and not (lowered.predicts and self.found.workload.weight_bytes > _FORECAST_UP_TO):
                self.found.forecasts.append(self._shipped(exact, lowered).without_outputs())


@dataclass(frozen=True)
class _Judged:
    execution: Execution
    result: Result
    examination: Examination | None = None

    @property
    def exceeded(self) -> float | None:
        """The limit of the loss, if the result failed by that."""
        return self.examination.limit if self.examination and self.examination.too_lossy else None


def _judged(job: Job, options: Options, contents: IrContents, audits: bool, lowered: bool) -> _Judged:
    if isinstance(job.capture, whole.Chained):
        return _Judged(execution := whole.unjudged(job), execution.result)
    if isinstance(job.capture, tokenizers.SavedTokenizer):
        return _Judged(execution := execute(job), tokenizers.told(execution))
    if not isinstance(job.capture, SavedModel):
        execution = execute(job)
        return _Judged(execution, _with_capture_blamed(execution))
    examination = examine(job, options, contents, audits, lowered)
    return _Judged(replace(examination.execution, result=examination.result), examination.result, examination)


def _on_other_inputs(
    one: _Judged, passed: Result, options: Options, contents: IrContents
) -> tuple[_Judged, Call | None]:
    """With the call that fails, if one does."""
    job, examination = one.execution.job, one.examination
    assert isinstance(job.reference, EagerReference)
    workload, confirmed = job.reference.workload, list[Examination | None]()

    def confirm(call: Call, name: str) -> Result:
        reference = EagerReference(workload.with_call(call, name), job.timeout, "later", same_draws=job.same_draws)
        again = replace(job, payload=reference.payload, reference=reference)
        if examination is None:
            return execute(again).result
        confirmed.append(found := examine(again, options, contents))
        # What compression loses on inputs of ours is no fault of the model.
        return passed if found.by_compression else found.verdict

    varying = varying_axes([[x.shape for x in call.tensors] for call in workload.calls])
    exact = examination.exact if examination else job
    tried = with_other_inputs(replace(one.execution, result=passed), exact, workload, varying, confirm)
    if examination:
        noted = replace(examination, verdict=examination.verdict.noting(*tried.result.notes))
        examination = confirmed[-1] if tried.call else noted
    return _Judged(one.execution, tried.result, examination), tried.call


def _with_capture_blamed(execution: Execution) -> Result:
    """Where a device disagrees, the captured graph is run in PyTorch too."""
    job, result = execution.job, execution.result
    if not (result.status.wrong and execution.info.replayable and fault_of_capture(job)):
        return result
    note = f"The graph that {result.mode} captured already differs from eager in PyTorch, before OpenVINO sees it."
    return replace(result, capture_differs=True).noting(note)
