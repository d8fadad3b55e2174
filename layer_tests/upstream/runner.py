"""One `_test`: from its job's result to a pass, a suspect or an exception."""

import contextlib
import pickle
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pytest
import torch

from layer_tests.check import checking
from layer_tests.engine import worker
from layer_tests.engine.backends.cache import Key
from layer_tests.engine.capture.trace import script_ops
from layer_tests.engine.job import Execution, Job, execute, judged
from layer_tests.engine.references import CapturedReference, EagerReference, pack
from layer_tests.engine.worker.payload import Payload, Prepacked, Unsent
from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options
from layer_tests.results.result import CheckFailed, Result, Stage, Status
from layer_tests.upstream import blind_spots, reporting
from layer_tests.upstream.arguments import TestCall
from layer_tests.upstream.captures import CaptureEffects
from layer_tests.upstream.conversion import as_array
from layer_tests.upstream.nesting import flattenize_inputs

_NOT_COMPARED = "skip_framework is set, so nothing was compared."


def run(test: object, given: TestCall) -> None:
    __tracebackhide__ = True
    if given.backend.name != "openvino":
        return _conclude(_by_check(given), [], given, None)
    execution, workload = _executed(given)
    for name, pickled in (execution.outcome.latest(CaptureEffects) or CaptureEffects()).attributes.items():
        with contextlib.suppress(Exception):
            setattr(test, name, pickle.loads(pickled))
    if missing := _missing_kinds(execution, given):
        return _conclude(execution.result.lacking(missing), [], given, None)
    result, suspects = _judged(execution, workload, given)
    if suspects and Stage.COMPILE in result.reused:
        # The cache must decide nothing, so a run without it has the last word.
        execution = execute(replace(execution.job, backend=replace(execution.job.backend, reuse=False)))
        result, suspects = _judged(execution, workload, given)
    error = raised.exception() if (raised := execution.outcome.raised) else None
    if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
        raise error
    _conclude(result, suspects, given, error)


def _executed(given: TestCall) -> tuple[Execution, Workload]:
    """With the workload in the form that is quickest to send again."""
    workload, capture = given.workload, given.capture
    reference = CapturedReference("eager" if capture.mode in ("export", "compile") else "TorchScript")
    job = Job(Unsent(workload), capture, given.backend, reference if given.compare else None, given.criteria)
    job = replace(job, timeout=given.timeout, infer_timeout=given.infer_timeout, confirm_crash=False)
    try:
        module = Payload.of(workload.module)
        packed = replace(workload, module=Prepacked(module))
        sent = replace(job, payload=pack(packed), capture_key=_key(module, given))
        if capture.overridden or capture.export_shapes:
            Payload.of(capture)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
    else:
        torchscript = capture.mode in ("script", "trace")
        execution = execute(replace(sent, keep_capture=torchscript, with_eager=torchscript and given.compare))
        if not (cause := _lost_on_the_way(execution, packed)):
            return execution, workload if capture.mode == "export" else packed
    cause = cause.splitlines()[0]
    reporting.current.notice(f"A test could not be sent to the worker, and ran without isolation ({cause}).")
    return execute(job), workload


def _key(module: Payload[Any], given: TestCall) -> Key:
    """Scripting depends on the module's code and data and on the inputs' types, so other tests can share it."""
    capture, (call,) = given.capture, given.workload.calls
    if capture.mode != "script" or capture.overridden:
        return Key(uuid.uuid4().bytes, 2 * module.size)
    forms = [(type(each), as_array(each).dtype, as_array(each).shape) for each in flattenize_inputs(call.args)]
    nesting = call.with_tensors(None for _ in call.tensors)
    settings = (capture.dynamic, capture.freeze, capture.use_convert_model, torch.get_default_dtype())
    return Key(module.digest() + repr((forms, nesting, settings)).encode(), 2 * module.size)


def _lost_on_the_way(execution: Execution, workload: Workload) -> str:
    """Why the worker's copy of the test is not the test, if that is what failed."""
    if not (execution.outcome.raised and execution.result.stage is Stage.CAPTURE):
        return ""
    if not execution.info.loaded:
        return execution.result.message
    eager = EagerReference(workload, execution.job.timeout, "later")
    return f"{eager.unknown_operator} is registered only here" if eager.unknown_operator else ""


def _missing_kinds(execution: Execution, given: TestCall) -> list[str]:
    ops, mode = execution.info.ops, given.capture.mode
    if ops is None or mode == "compile":
        return []
    if mode != "export":
        return [kind for kind in given.kinds if kind not in ops]

    def lacks(name: str) -> bool:
        # aten.add stands for each of its overloads.
        return not any(f"{op}.".startswith(f"{name.replace('::', '.')}.") for op in ops)

    missing = list(filter(lacks, given.fx_kinds or [kind for kind in given.kinds if not kind.startswith("prim::")]))
    if missing and given.old_signature and not given.fx_kinds:
        # Files from before `fx_kind` name TorchScript's operations, which export may spell otherwise or drop.
        scripted = _probe(_torchscript_ops, execution) or ()
        missing = [kind for kind in missing if kind not in scripted]
    return [name.replace("::", ".") for name in missing]


def _judged(execution: Execution, workload: Workload, given: TestCall) -> tuple[Result, list[Result]]:
    """Upstream's verdict, and what our judge holds against a pass."""
    result, reference = execution.result, execution.job.reference
    if reference is None:
        return result if result.status.failed else result.ending(Status.SKIPPED, Stage.COMPARE, _NOT_COMPARED), []
    if result.status is Status.WRONG_VALUE and given.capture.mode == "compile":
        # Upstream gives both sides the same tensors, so an output that is an input always passes there.
        ignored = _probe(_outputs_that_are_inputs, execution) or frozenset()
        result = judged(execution, reference, replace(given.criteria, ignored=ignored))
    if result.status.failed:
        return result, []
    criteria = replace(given.our_criteria, precision=result.precision)
    return result, [each for each in blind_spots.suspects(execution, workload, criteria) if each.status.failed]


def _probe(function: Callable[[Callable[[], Workload]], Any], execution: Execution) -> Any:
    """None if the module cannot be probed. That only loses a hint, since the verdict stands already."""
    if isinstance((job := execution.job).payload, Unsent):
        return None
    outcome = worker.run(function, job.payload.open, timeout=job.timeout)
    return None if outcome.failure else outcome.value


def _torchscript_ops(fresh: Callable[[], Workload]) -> set[str]:
    found, inputs = set[str](), fresh().calls[0].args
    for capture in (torch.jit.script, lambda module: torch.jit.trace(module, inputs, check_trace=False)):
        with contextlib.suppress(Exception):
            found.update(script_ops(capture(fresh().module).inlined_graph))
    return found


def _outputs_that_are_inputs(fresh: Callable[[], Workload]) -> frozenset[int]:
    workload = fresh().ready()
    memory = {tensor.untyped_storage().data_ptr() for tensor in workload.calls[0].tensors}
    outputs = enumerate(flatten(workload.calls[0](workload.module)))
    return frozenset(number for number, each in outputs if each.tensor.untyped_storage().data_ptr() in memory)


def _by_check(given: TestCall) -> Result:
    """Upstream has no verdict on this device, so this is `check`'s, at the test's own tolerance if it names one."""
    rtol, atol = (None, given.our_criteria.atol) if given.our_criteria.explicit else (given.custom_eps,) * 2
    timeout = max(given.timeout, given.infer_timeout)
    options = Options(devices=(given.backend.device,), rtol=rtol, atol=atol, timeout=timeout)
    (result,) = checking.run(given.workload, options).results
    if result.stage is Stage.REFERENCE and result.status is Status.ERROR:
        # Some of upstream's modules run only as TorchScript.
        return replace(result, status=Status.SKIPPED)
    if not given.compare and result.stage is Stage.COMPARE:
        return result.ending(Status.SKIPPED, Stage.COMPARE, _NOT_COMPARED)
    return result


def _conclude(result: Result, suspects: list[Result], given: TestCall, error: BaseException | None) -> None:
    __tracebackhide__ = True
    suspects = [*suspects, *(result.ending(Status.ERROR, Stage.COMPARE, text) for text in given.misspelt)]
    if suspects and not result.status.failed:
        suspected = replace(
            result,
            status=suspects[0].status,
            cause=suspects[0].cause,
            message="\n".join(each.message for each in suspects),
        )
        if reporting.current.full_judge:
            result = replace(
                suspected, notes=(*result.notes, "Upstream's verdict is a pass; --layer-judge=full fails it.")
            )
        else:
            reporting.current.suspect(str(suspected))
            result = replace(result, notes=(*result.notes, f"suspect: {suspected.message}"))
    if result.status is Status.SKIPPED and not given.compare:
        reporting.current.record(result)
        return
    try:
        reporting.current.settle(result)
    except CheckFailed as failure:
        if error is None or isinstance(error, CheckFailed):
            raise
        # Tests expect the converter's own exception. Our lines come with it, but not its text a second time.
        lines = str(failure).splitlines()
        error.add_note("\n".join([lines[0], *(line for line in lines[-1:] if line.startswith("  rerun: "))]))
        raise error from None
