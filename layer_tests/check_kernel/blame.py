"""Names what went wrong in a case that failed, with further runs where that takes them."""

from dataclasses import replace

from layer_tests.check_kernel.backend import Conditions, Kernel, Underway
from layer_tests.check_kernel.cases import KernelCase
from layer_tests.check_kernel.jobs import CaseJobs
from layer_tests.check_kernel.memory import Fence, Poison
from layer_tests.check_kernel.report import Property
from layer_tests.check_kernel.trials import TrialsReference
from layer_tests.check_kernel.verdicts import CaseVerdict
from layer_tests.engine import worker
from layer_tests.engine.job import Execution, judged
from layer_tests.engine.judge import Criteria, judge
from layer_tests.engine.reference import eager
from layer_tests.engine.reference.rounding import InFloat64
from layer_tests.engine.references import pack
from layer_tests.inputs.discrete import Discrete
from layer_tests.inputs.workload import Workload
from layer_tests.results.result import Status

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
    Property.OVERFLOW: "It is right on a small part of these inputs, but not on all. Its offsets may need 64 bits.",
}


def explained(jobs: CaseJobs, finding: CaseVerdict, execution: Execution) -> CaseVerdict:
    result, underway = finding.result, execution.outcome.latest(Underway)
    if result.status.wrong:
        return _wrong(jobs, finding, execution)
    if result.status is Status.HANG:
        jobs.learnt.has_hung = True
        return finding.failing(Property.HANG, f"{result.message} If it is only slow, raise `timeout`.")
    fence = underway.trial.fence if underway and underway.trial else Fence.NONE
    if result.signal == "SIGSEGV" and fence is not Fence.NONE:
        # A write would have shown in the bands of the trials before.
        side = "past the end" if fence is Fence.AFTER else "before the start"
        return finding.failing(Property.READ, f"It reads {side} of a tensor, and crashes when no memory lies there.")
    if result.status is Status.CRASH:
        return finding.failing(Property.CRASH, result.message)
    broken = Property(result.cause) if result.cause in list(Property) else Property.ERROR
    status = {Property.CRASH: Status.CRASH, Property.ERROR: Status.ERROR}.get(broken, Status.WRONG_VALUE)
    return replace(finding, result=replace(result, status=status)).failing(broken, result.message)


def explained_by(broken: Property, finding: CaseVerdict, execution: Execution) -> CaseVerdict:
    """For a job that differs from one that passed in one way, which is then the cause."""
    rows = [row.message for row in finding.result.outputs if row.status.failed]
    other = _other_form(execution) if finding.result.status.wrong and execution.run.outputs else finding.result.message
    return _failing(finding, broken, rows[0] if rows else other)


def _wrong(jobs: CaseJobs, finding: CaseVerdict, execution: Execution) -> CaseVerdict:
    case, result, backend = finding.case, execution.result, execution.job.backend
    assert isinstance(backend, Kernel)
    plain = Property.GRADIENT if case.backward else Property.VALUES
    rows = sorted((row for row in result.outputs if row.status.failed), key=lambda row: row.call)
    if result.status is not Status.WRONG_VALUE or not rows:
        return finding.failing(plain, _other_form(execution))
    message, trials = rows[0].message, [backend.trials[row.call] for row in rows]
    if all(trial.stream for trial in trials):
        return _failing(finding, Property.STREAM, message)
    late = all(trial.refill or trial.stream for trial in trials)
    suspect = replace(case, swapped=not case.swapped) if late else case
    alike = [outputs for outputs, trial in zip(execution.run.outputs, backend.trials, strict=True) if not trial.refill]
    is_steady = not late and len(alike) > 1 and all(outputs is alike[0] for outputs in alike)
    if not is_steady and (broken := _what_moves_it(jobs, suspect)):
        return _failing(replace(finding, case=suspect), broken, message)
    if any(row.not_finite for row in rows) and (suspect.swapped or not case.given) and _unsure(jobs, suspect):
        if case.given:
            return CaseVerdict(case, jobs.execute(jobs.job(case, (Conditions(),))).result)
        return finding.dropped_for("The reference overflows.")
    if 0 in case.sizes and _has_nan(execution):
        return finding.dropped_for("The reference divides 0 by 0.")
    if (case.number or isinstance(case.values, Discrete)) and _has_nan(execution):
        # Such as a softmax over a row that is all masked, for which kernels have other conventions.
        return finding.dropped_for("The reference gives NaN.")
    if case.layout.repeats and _same_when_packed(jobs, case, backend.trials, execution):
        # The layout is handled rightly. Equal rows make such results as a variance all rounding.
        return finding.dropped_for("The values are degenerate.")
    wrong = replace(finding, case=suspect).failing(plain, message + _precision_hint(jobs, case, execution))
    # Special values are tried only on shapes that have already shown no kept state.
    may_be_stale = late and not case.values
    return replace(wrong, if_stale=_failing(finding, Property.STALE, message)) if may_be_stale else wrong


def _what_moves_it(jobs: CaseJobs, case: KernelCase) -> Property | None:
    trials = [(broken, trial) for broken, own in _SUSPECTS.items() for trial in own]
    outputs = jobs.execute(jobs.job(case, tuple(trial for _, trial in trials), judged=False)).run.outputs
    # Every call is the same, so one run of the reference serves them all.
    reference, criteria = jobs.job(case, (Conditions(),)).reference, replace(jobs.criteria, slack=2)
    assert isinstance(reference, TrialsReference)
    for (broken, _), other in zip(trials[1:], outputs[1:], strict=False):
        if other is not outputs[0] and reference.between(outputs[:1], (other,), criteria, ("", "")).status.failed:
            return broken
    return None


def _same_when_packed(jobs: CaseJobs, case: KernelCase, trials: tuple[Conditions, ...], execution: Execution) -> bool:
    reference, outputs = execution.job.reference, execution.run.outputs
    assert isinstance(reference, TrialsReference)
    packed = jobs.execute(jobs.job(replace(case, packed=True), trials, judged=False)).run.outputs
    if not packed:
        return False
    return not reference.between(
        reference.firsts(outputs), reference.firsts(packed), jobs.criteria, ("", "")
    ).status.failed


def _unsure(jobs: CaseJobs, case: KernelCase) -> bool:
    payload = pack(Workload(jobs.module(case), (jobs.cases.first_call(case),)))
    outcome = worker.run(_overflows, payload.open, timeout=jobs.timeout)
    if outcome.failure:
        jobs.notes.append(f"It is not known whether the reference itself overflows. {outcome.message}")
        return False
    return outcome.value


def _precision_hint(jobs: CaseJobs, case: KernelCase, execution: Execution) -> str:
    reference, example_passed = execution.job.reference, case.backward in jobs.learnt.without_offsets
    # TF32 would have shown on the example.
    if not jobs.on_gpu or jobs.criteria.precision != "FP32" or reference is None or example_passed:
        return ""
    if judged(execution, reference, replace(jobs.criteria, precision="FP16")).status.failed:
        return ""
    return '\nIt is as exact as TF32, the default of Triton\'s `dot`. If that is meant, give precision="FP16".'


def _failing(finding: CaseVerdict, broken: Property, message: str) -> CaseVerdict:
    """With the judge's first line. The rest is about rounding, which is beside the point."""
    return finding.failing(broken, f"{_EXPLANATIONS[broken]}\n{message.splitlines()[0]}")


def _other_form(execution: Execution) -> str:
    """The judge's words for the first call whose outputs have another structure, dtype or shape."""
    reference, criteria = execution.job.reference, replace(execution.criteria, values=False)
    assert isinstance(reference, TrialsReference)
    expected, trials = reference.expected(criteria), zip(reference.calls, execution.run.outputs, strict=True)
    verdicts = (judge(expected[call], got, criteria, ("eager", Kernel.title)) for call, got in trials)
    return next((each.message for each in verdicts if each.status.failed), execution.result.message)


def _has_nan(execution: Execution) -> bool:
    reference = execution.job.reference
    assert isinstance(reference, TrialsReference)
    return any(output.tensor.isnan().any() for call in reference.outputs for output in call)


def _overflows(fresh: eager.Fresh) -> bool:
    """In the worker: whether the reference has NaN and infinity in other places when it computes in float64."""
    (narrow,), (wide,) = eager.evaluate(fresh, "later").calls, eager.in_float64(fresh, InFloat64())
    pairs = zip(narrow, wide, strict=True)
    cast = tuple(replace(other, tensor=other.tensor.to(one.output.tensor.dtype)) for one, other in pairs)
    return any(row.not_finite for row in judge(narrow, cast, Criteria(), ("", "")).outputs)
