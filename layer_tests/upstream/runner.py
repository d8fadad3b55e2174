"""The test's side of one `_test`: from the worker's outcome to a pass, a suspect or an exception."""

import contextlib
import pickle
from dataclasses import replace
from typing import Any

import pytest

from layer_tests import devices, pipeline, worker
from layer_tests.devices import cuda
from layer_tests.judge import Verdict
from layer_tests.options import Options
from layer_tests.reference import Reference
from layer_tests.result import CheckFailed, Result, Stage, Status
from layer_tests.subject import Subject
from layer_tests.torch_private import registered_operators
from layer_tests.upstream import cache, host, job
from layer_tests.upstream.case import Case, Doubt, Setup, call_of
from layer_tests.worker import Outcome
from layer_tests.worker.parcel import Parcel

_RESULT_FACTS = ("precision", "versions", "ops")


def run(test: object, case: Case, setup: Setup) -> None:
    __tracebackhide__ = True
    (device,) = devices.resolve([setup.device])
    setup = replace(setup, device=device)
    if device == cuda.NAME:
        _conclude(_on_cuda(case, setup), [], setup, None)
        return
    outcome, isolated = _attempt(case, setup)
    for name, pickled in outcome.facts.get("attributes", {}).items():
        with contextlib.suppress(Exception):
            setattr(test, name, pickle.loads(pickled))
    result = _result(outcome, setup)
    doubts = [] if result.status.failed else outcome.value or []
    suspects = [_confirmed(doubt, case, setup, result.precision) if isolated else doubt.verdict for doubt in doubts]
    if outcome.failure and not result.status.failed:
        suspects += _interrupted(outcome)
    error = outcome.raised.exception() if outcome.raised and result.status.failed else None
    if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
        raise error
    _conclude(result, [verdict for verdict in suspects if verdict.status.failed], setup, error)


def _attempt(case: Case, setup: Setup) -> tuple[Outcome[list[Doubt]], bool]:
    """The outcome, and whether it is the worker's."""
    try:
        parcel, inputs = Parcel.of(replace(case, inputs=())), Parcel.of(case.inputs)
    except Exception as error:
        return _in_this_process(case, setup, f"{type(error).__name__}: {error}"), False
    source = cache.Key(parcel.digest(), sum(memoryview(buffer).nbytes for buffer in parcel.buffers))

    def in_worker(setup: Setup) -> Outcome[list[Doubt]]:
        arguments = (parcel, inputs, source, setup)
        return worker.run(job.run, *arguments, timeout=setup.timeout, stage=Stage.CAPTURE, confirm_crash=False)

    outcome = in_worker(setup)
    if outcome.raised and outcome.stage is Stage.CAPTURE and (cause := _lost_on_the_way(outcome)):
        return _in_this_process(case, setup, cause), False
    if outcome.facts.get("reused") and not _clean(outcome):
        # The cache must decide nothing, so a run without it has the last word.
        outcome = in_worker(replace(setup, reuse=False))
        if _clean(outcome):
            host.current.notice("A model that had run another test's inputs failed. The verdict is a new model's.")
    return outcome, True


def _clean(outcome: Outcome[list[Doubt]]) -> bool:
    """Nothing speaks against OpenVINO."""
    if outcome.failure or outcome.facts["verdict"].status.failed:
        return False
    return not any(doubt.title == "OpenVINO" for doubt in outcome.value)


def _lost_on_the_way(outcome: Outcome[Any]) -> str:
    """Why the worker's copy of the test is not the test, if that is what failed."""
    if not outcome.facts.get("arrived"):
        return outcome.message
    # An operator that an import or a decorator registered here is unknown there.
    theirs = worker.run(registered_operators, timeout=60).value or set()
    for name in sorted(registered_operators() - theirs):
        if all(part in outcome.message for part in name.split("::")):
            return f"{name} is registered only here"
    return ""


def _in_this_process(case: Case, setup: Setup, cause: str) -> Outcome[list[Doubt]]:
    host.current.notice(f"A test could not be sent to the worker, and ran without isolation ({cause.splitlines()[0]}).")
    outcome: Outcome[list[Doubt]] = Outcome(Stage.COMPARE)
    outcome.value = job.run_here(case, setup, outcome.facts.update)
    outcome.facts.pop("attributes", None)
    return outcome


def _result(outcome: Outcome[Any], setup: Setup) -> Result:
    result = Result(Status.ERROR, outcome.stage, setup.mode, setup.device, setup.precision, times=outcome.times)
    result = replace(result, **{name: outcome.facts[name] for name in _RESULT_FACTS if name in outcome.facts})
    if result.precision != setup.precision:
        result = replace(
            result, notes=(f"{setup.precision} was asked for, but {setup.device} ran in {result.precision}.",)
        )
    if verdict := outcome.facts.get("verdict"):
        return replace(
            result, status=verdict.status, stage=Stage.COMPARE, message=verdict.message, max_error=verdict.max_error
        )
    assert outcome.failure
    converting = outcome.raised and outcome.stage in (Stage.CONVERT, Stage.COMPILE)
    lacking = converting and devices.backend_of(setup.device).lacks_operation(outcome.message)
    status = Status.UNSUPPORTED if lacking else outcome.failure
    return replace(result, status=status, message=outcome.message, signal=outcome.signal)


def _interrupted(outcome: Outcome[Any]) -> list[Verdict]:
    """The worker failed after the verdict: on the inputs from before tracing, or in eager."""
    assert outcome.failure
    if outcome.stage is Stage.INFER:
        return [Verdict(outcome.failure, f"On the inputs as they were before tracing: {outcome.message}")]
    host.current.notice(f"Our judge could not look at a test's outputs ({outcome.message.splitlines()[0]}).")
    return []


def _confirmed(doubt: Doubt, case: Case, setup: Setup, precision: str) -> Verdict:
    """With all that `check` would learn of eager: its rounding, and whether it agrees with itself."""
    verdict = doubt.verdict
    if doubt.call is not None:
        model = case.model
        # Upstream exports a module in the mode that it is in, and `check` would switch a module to evaluation.
        subject = Subject((lambda *inputs: model(*inputs)) if setup.mode == "export" else model, (doubt.call,))
        reference = Reference(subject, pipeline.pack(subject), setup.timeout)
        if not reference.outcome.failure:
            verdict = reference.judge((doubt.got,), setup.our_rule(precision), doubt.title)
    return replace(verdict, message=doubt.preface + verdict.message)


def _on_cuda(case: Case, setup: Setup) -> Result:
    """Upstream has no verdict on these kernels, so this is `check`'s, at the test's own tolerance if it names one."""
    rtol = setup.custom_eps if setup.quantum is None else None
    atol = setup.custom_eps if setup.quantum is None else setup.quantum + setup.eps
    options = Options(devices=(cuda.NAME,), rtol=rtol, atol=atol, timeout=max(setup.timeout, setup.infer_timeout))
    (result,) = pipeline.run(Subject(case.model, (call_of(case.inputs),)), options).results
    if result.stage is Stage.REFERENCE and result.status is Status.ERROR:
        # Some of upstream's modules run only as TorchScript.
        return replace(result, status=Status.SKIPPED)
    if not setup.compare and result.stage is Stage.COMPARE:
        return replace(result, status=Status.SKIPPED, message="skip_framework is set, so nothing was compared.")
    return result


def _conclude(result: Result, suspects: list[Verdict], setup: Setup, error: BaseException | None) -> None:
    __tracebackhide__ = True
    suspects = [*suspects, *(Verdict(Status.ERROR, text) for text in setup.misspelt)]
    if suspects and not result.status.failed:
        suspected = replace(result, status=suspects[0].status, message="\n".join(each.message for each in suspects))
        if host.current.full_judge:
            result = replace(
                suspected, notes=(*result.notes, "Upstream's verdict is a pass; --layer-judge=full fails it.")
            )
        else:
            host.current.suspect(str(suspected))
            result = replace(result, notes=(*result.notes, f"suspect: {suspected.message}"))
    if result.status is Status.SKIPPED and not setup.compare:
        host.current.record(result)
        return
    try:
        host.current.settle(result)
    except CheckFailed as failure:
        if error is None or isinstance(error, CheckFailed):
            raise
        # Tests expect the converter's own exception. Our lines come with it, but not its text a second time.
        lines = str(failure).splitlines()
        error.add_note("\n".join([lines[0], *(line for line in lines[-1:] if line.startswith("  rerun: "))]))
        raise error from None
