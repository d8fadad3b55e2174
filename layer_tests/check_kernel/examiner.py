"""Runs one case through the engine, and names what went wrong in it."""

import math
import statistics
from dataclasses import astuple, dataclass, replace

from layer_tests.check_kernel.backend import Conditions, Kernel, Underway
from layer_tests.check_kernel.cases import Cases, KernelCase
from layer_tests.check_kernel.criteria import KernelCriteria
from layer_tests.check_kernel.memory import Fence, Poison
from layer_tests.check_kernel.observer import ObservedReference
from layer_tests.check_kernel.report import KernelTiming, Property
from layer_tests.engine import worker
from layer_tests.engine.capture import Capture
from layer_tests.engine.job import Execution, Job, execute, judged
from layer_tests.engine.judge import Criteria, judge
from layer_tests.engine.reference import eager
from layer_tests.engine.reference.rounding import InFloat64
from layer_tests.engine.references import EagerReference
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.discrete import Discrete
from layer_tests.inputs.layouts import Layout
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Result, Stage, Status

# From these numbers of elements on, a case has fewer trials, and then one.
_LARGE, _VERY_LARGE = 1 << 17, 1 << 22
FIRST_CALL_FACTOR = 6
"""The example has this many times the time limit, because the kernel may be compiled in it."""
_TIMED_ELEMENTS, _WARM_UP, _UNSTEADY = 1 << 25, 2, 2
_REFILL = Conditions(watched=False, refill=True)
_POISONS = (Poison.NAN, Poison.HIGH, Poison.LOW)
# One thing changes at a time, and the first whose change moves the result is at fault.
_SUSPECTS = {
    Property.UNSTABLE: (Conditions(),) * 4,
    Property.UNWRITTEN: tuple(Conditions(fresh=poison) for poison in _POISONS),
    Property.READ: tuple(Conditions(bands=poison) for poison in _POISONS),
}
_EXPLANATIONS = {
    Property.UNSTABLE: "The same inputs give results that differ by more than rounding, as in a race.",
    Property.UNWRITTEN: "The result changes with what the kernel's newly allocated memory holds.",
    Property.READ: "The result changes with what lies around the inputs' elements.",
    Property.STALE: "It is right in a first call, but not once the same tensors hold new values.",
    Property.TIMED: "It is right while it is checked, but not in the calls that are timed.",
    Property.STREAM: "It is right on the default stream, but does not keep to torch's current one.",
}


@dataclass(frozen=True)
class CaseVerdict:
    case: KernelCase
    result: Result
    """Its cause is a `Property`, if the kernel failed."""
    seconds: float = 0
    """Of one call of the kernel and one of the reference, without compilation."""

    @property
    def passed(self) -> bool:
        return self.result.status is Status.PASS

    @property
    def dropped(self) -> bool:
        return self.result.stage is Stage.REFERENCE

    @property
    def refused(self) -> bool:
        return self.result.status is Status.UNSUPPORTED

    @property
    def failed(self) -> bool:
        return not (self.passed or self.dropped or self.refused)


class Examiner:
    def __init__(self, reference: ObservedReference, cases: Cases, criteria: KernelCriteria, timeout: float) -> None:
        self.reference, self.cases, self.criteria, self.timeout = reference, cases, criteria, timeout
        self._limit, self._slowest = timeout, 0.0
        self.notes: list[str] = []
        self._takes_other_values = True
        device = cases.example.device
        self._on_gpu = device.type == "cuda"
        self._device = str(device).upper().removesuffix(":0")

    def examine(self, case: KernelCase, streams: bool = False) -> CaseVerdict:
        """`streams` adds the trial on another stream, which is slow."""
        trials = self._trials(case, streams or case.given)
        execution = self._execute(case, trials)
        if case.given and execution.result.status is not Status.PASS and not execution.run.outputs:
            execution = self._without_other_values(case, trials, execution)
        finding = _verdict(case, execution)
        result = finding.result
        spent = sum(result.times.get(stage, 0) for stage in (Stage.REFERENCE, Stage.INFER))
        if result.status is Status.PASS:
            self._slowest = max(self._slowest, spent)
        finding = replace(finding, seconds=spent / len(trials))
        return self._explained(finding, execution) if finding.failed else finding

    def timed(self, case: KernelCase) -> tuple[CaseVerdict, KernelTiming | None]:
        """Each call has new values, so that no cache can serve it, and each is judged."""
        count = int(min(max(_TIMED_ELEMENTS // max(self.cases.dimensions.elements(case.sizes), 1), 3), 15))
        calls = self.other_calls(case, _WARM_UP + count)
        execution = execute(self.job(case, (Conditions(watched=False, timed=True),) * len(calls), calls))
        verdict, underway = _verdict(case, execution), execution.outcome.latest(Underway)
        if verdict.passed and underway:
            columns = list(zip(*map(astuple, underway.times[_WARM_UP:]), strict=True))
            if any(statistics.median(each) > _UNSTEADY * min(each) for each in columns):
                self.notes.append(
                    "Its times are unsteady, as on a busy machine. Measure again before you rely on them."
                )
            # Other programs only ever add to a time.
            return verdict, KernelTiming(*map(min, columns))
        if verdict.result.status.wrong:
            rows = [row.message for row in verdict.result.outputs if row.status.failed] or [_other_form(execution)]
            return _as(verdict, Property.TIMED, _explanation(Property.TIMED, rows[0])), None
        return self._explained(verdict, execution) if verdict.failed else verdict, None

    def other_calls(self, example: KernelCase, count: int) -> tuple[Call, ...]:
        """Like the example, with values that no case has had, unless only the example's own are taken."""
        if not self._takes_other_values:
            return tuple(self.cases.example.call.copy() for _ in range(count))
        return tuple(self.cases.drawn(example, seed) for seed in range(2, 2 + count))

    def job(self, case: KernelCase, trials: tuple[Conditions, ...], calls: tuple[Call, ...] = ()) -> Job:
        first = self.cases.first_call(case)
        second = self.cases.first_call(replace(case, swapped=not case.swapped)) if _REFILL in trials else first
        workload = Workload(self.module(case), calls or tuple(second if trial.refill else first for trial in trials))
        limit = self.timeout * FIRST_CALL_FACTOR if case.given else math.ceil(self._limit + 2 * self._slowest)
        reference = EagerReference(workload, max(limit, self.timeout), float64="later")
        offsets = tuple(int(tensor.storage_offset()) for tensor in first.tensors)
        backend = Kernel(self._device, self.criteria.precision, trials=trials, offsets=offsets, limit=limit)
        keyed = case.backward or bool(self.reference.observer.changed)
        criteria = replace(self.criteria, keyed=keyed, backward=case.backward)
        # A gradient has the rounding of two passes. The forward pass has already been judged alone.
        criteria = replace(criteria, slack=2) if case.backward else criteria
        # A crash that a new worker does not repeat is still the kernel's: nothing else has run in this one.
        job = Job(reference.payload, Capture("kernel"), backend, reference, criteria, confirm_crash=False)
        return replace(job, timeout=self.timeout * FIRST_CALL_FACTOR, infer_timeout=limit)

    def module(self, case: KernelCase) -> ObservedReference:
        incoming = case.layout if case.only in (None, len(self.cases.example.roles)) else Layout.DENSE
        observer = replace(self.reference.observer, backward=case.backward, incoming=incoming, packed=case.packed)
        return replace(self.reference, observer=observer)

    def _execute(self, case: KernelCase, trials: tuple[Conditions, ...]) -> Execution:
        return execute(self.job(case, trials))

    def _trials(self, case: KernelCase, streams: bool) -> tuple[Conditions, ...]:
        elements = self.cases.dimensions.elements(case.sizes)
        stream = (Conditions(watched=False, stream=True),) if streams and self._on_gpu else ()
        if elements > _VERY_LARGE and case.given:
            return (Conditions(Poison.HIGH, Poison.NAN, holds_threads=True), _REFILL, *stream)
        if elements > _LARGE and not case.given:
            return (Conditions(Poison.HIGH, Poison.NAN), *((_REFILL, *stream) if elements < _VERY_LARGE else ()))
        last = (
            (Conditions(Poison.LOW, Poison.LOW),)
            if self._on_gpu
            else (Conditions(Poison.LOW, Poison.LOW, Fence.AFTER), Conditions(Poison.LOW, Poison.LOW, Fence.BEFORE))
        )
        plain = (Conditions(watched=False, holds_threads=True),) if case.given else ()
        first = Conditions(Poison.NAN, Poison.NAN, holds_threads=case.given)
        return (first, Conditions(Poison.HIGH, Poison.HIGH), *plain, _REFILL, *stream, *last)

    def _without_other_values(
        self, case: KernelCase, trials: tuple[Conditions, ...], execution: Execution
    ) -> Execution:
        """Only the example's own values must be taken. Others may lack a property, such as being sorted."""
        if execution.result.stage is not Stage.REFERENCE and execution.result.status is not Status.UNSUPPORTED:
            return execution
        self._takes_other_values &= case.backward
        return self._execute(case, tuple(trial for trial in trials if not (trial.refill or trial.stream)))

    def _explained(self, finding: CaseVerdict, execution: Execution) -> CaseVerdict:
        result, underway = finding.result, execution.outcome.latest(Underway)
        if result.status.wrong:
            return self._wrong(finding, execution)
        if result.status is Status.HANG:
            # The next hang is no news, and need not be waited for as long.
            self._limit = min(self._limit, 1.0)
            return _as(finding, Property.HANG, f"{result.message} If it is only slow, raise `timeout`.")
        fence = underway.trial.fence if underway and underway.trial else Fence.NONE
        if result.signal == "SIGSEGV" and fence is not Fence.NONE:
            # A write would have shown in the bands of the trials before.
            side = "past the end" if fence is Fence.AFTER else "before the start"
            return _as(finding, Property.READ, f"It reads {side} of a tensor, and crashes when no memory lies there.")
        if result.status is Status.CRASH:
            return _as(finding, Property.CRASH, result.message)
        broken = Property(result.cause) if result.cause in list(Property) else Property.ERROR
        status = {Property.CRASH: Status.CRASH, Property.ERROR: Status.ERROR}.get(broken, Status.WRONG_VALUE)
        return _as(replace(finding, result=replace(result, status=status)), broken, result.message)

    def _wrong(self, finding: CaseVerdict, execution: Execution) -> CaseVerdict:
        case, result, backend = finding.case, execution.result, execution.job.backend
        assert isinstance(backend, Kernel)
        plain = Property.GRADIENT if case.backward else Property.VALUES
        rows = sorted((row for row in result.outputs if row.status.failed), key=lambda row: row.call)
        if result.status is not Status.WRONG_VALUE or not rows:
            return _as(finding, plain, _other_form(execution))
        message, trials = rows[0].message, [backend.trials[row.call] for row in rows]
        if all(trial.stream for trial in trials):
            return _as(finding, Property.STREAM, _explanation(Property.STREAM, message))
        late = all(trial.refill or trial.stream for trial in trials)
        suspect = replace(case, swapped=not case.swapped) if late else case
        if broken := self._what_moves_it(suspect):
            return _as(replace(finding, case=suspect), broken, _explanation(broken, message))
        if any(row.not_finite for row in rows) and (suspect.swapped or not case.given) and self._unsure(suspect):
            if case.given:
                return CaseVerdict(case, self._execute(case, (Conditions(),)).result)
            return CaseVerdict(case, result.ending(Status.SKIPPED, Stage.REFERENCE, "The reference overflows."))
        if 0 in case.sizes and _has_nan(execution):
            return CaseVerdict(case, result.ending(Status.SKIPPED, Stage.REFERENCE, "The reference divides 0 by 0."))
        if (case.number or isinstance(case.values, Discrete)) and _has_nan(execution):
            # Such as a softmax over a row that is all masked, for which kernels have other conventions.
            return CaseVerdict(case, result.ending(Status.SKIPPED, Stage.REFERENCE, "The reference gives NaN."))
        if case.layout.repeats and self._same_when_packed(case, backend.trials, execution):
            # The layout is handled rightly. Equal rows make such results as a variance all rounding.
            return CaseVerdict(case, result.ending(Status.SKIPPED, Stage.REFERENCE, "The values are degenerate."))
        if late:
            worker.shared.restart()
            if self._execute(suspect, (Conditions(watched=False),)).result.status is Status.PASS:
                # What it keeps must not be blamed on the next case.
                worker.shared.restart()
                return _as(finding, Property.STALE, _explanation(Property.STALE, message))
        return _as(replace(finding, case=suspect), plain, message + self._precision_hint(execution))

    def _what_moves_it(self, case: KernelCase) -> Property | None:
        trials = [(broken, trial) for broken, own in _SUSPECTS.items() for trial in own]
        job = self.job(case, tuple(trial for _, trial in trials))
        reference, outputs = job.reference, execute(replace(job, reference=None)).run.outputs
        assert isinstance(reference, EagerReference)
        for at, ((broken, _), other) in enumerate(zip(trials, outputs, strict=False)):
            # Every call of this workload is the same, so one pair stands for all of them.
            one, two = ((each,) * len(trials) for each in (outputs[0], other))
            if at and reference.between(one, two, replace(self.criteria, slack=2), ("", "")).status.failed:
                return broken
        return None

    def _same_when_packed(self, case: KernelCase, trials: tuple[Conditions, ...], execution: Execution) -> bool:
        reference, outputs = execution.job.reference, execution.run.outputs
        assert isinstance(reference, EagerReference)
        packed = execute(replace(self.job(replace(case, packed=True), trials), reference=None)).run.outputs
        return bool(packed) and not reference.between(outputs, packed, self.criteria, ("", "")).status.failed

    def _unsure(self, case: KernelCase) -> bool:
        payload = Payload.of(Workload(self.module(case), (self.cases.first_call(case),)))
        outcome = worker.run(_overflows, payload.open, timeout=self.timeout)
        if outcome.failure:
            self.notes.append(f"It is not known whether the reference itself overflows. {outcome.message}")
            return False
        return outcome.value

    def _precision_hint(self, execution: Execution) -> str:
        reference = execution.job.reference
        if not self._on_gpu or self.criteria.precision != "FP32" or reference is None:
            return ""
        if judged(execution, reference, replace(self.criteria, precision="FP16")).status.failed:
            return ""
        return '\nIt is as exact as TF32, the default of Triton\'s `dot`. If that is meant, give precision="FP16".'


def _verdict(case: KernelCase, execution: Execution) -> CaseVerdict:
    underway, result = execution.outcome.latest(Underway), execution.result
    return CaseVerdict(case, replace(result, message=underway.problem) if underway and underway.problem else result)


def _explanation(broken: Property, message: str) -> str:
    """With the judge's first line. The rest is about rounding, which is beside the point."""
    return f"{_EXPLANATIONS[broken]}\n{message.splitlines()[0]}"


def _as(finding: CaseVerdict, broken: Property, message: str) -> CaseVerdict:
    where = "In the forward or the backward pass. " if finding.case.backward and broken is not Property.GRADIENT else ""
    return replace(finding, result=replace(finding.result, cause=broken, message=where + message))


def _other_form(execution: Execution) -> str:
    """The judge's words for the first call whose outputs have another structure, dtype or shape."""
    reference, criteria = execution.job.reference, replace(execution.criteria, values=False)
    assert isinstance(reference, EagerReference)
    calls = zip(reference.expected(criteria), execution.run.outputs, strict=True)
    verdicts = (judge(expected, got, criteria, ("eager", Kernel.title)) for expected, got in calls)
    return next((each.message for each in verdicts if each.status.failed), execution.result.message)


def _has_nan(execution: Execution) -> bool:
    reference = execution.job.reference
    assert isinstance(reference, EagerReference)
    return any(output.tensor.isnan().any() for call in reference.outputs for output in call)


def _overflows(fresh: eager.Fresh) -> bool:
    """In the worker: whether the reference has NaN and infinity in other places when it computes in float64."""
    (narrow,), (wide,) = eager.evaluate(fresh, "later").calls, eager.in_float64(fresh, InFloat64())
    pairs = zip(narrow, wide, strict=True)
    cast = tuple(replace(other, tensor=other.tensor.to(one.output.tensor.dtype)) for one, other in pairs)
    return any(row.not_finite for row in judge(narrow, cast, Criteria(), ("", "")).outputs)
