"""A failure as a short script for a bug report. It needs only torch and the device's own package."""

import contextlib
import functools
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from layer_tests.check import checking
from layer_tests.engine import planning, worker
from layer_tests.engine.backends.base import Backend
from layer_tests.engine.device_run import DeviceRun
from layer_tests.engine.references import EagerReference, pack
from layer_tests.engine.shrinking import alike
from layer_tests.inputs.outputs import arrange, layout_of
from layer_tests.inputs.workload import Call, Workload, unfused_attention
from layer_tests.options import Options
from layer_tests.reproducer import models
from layer_tests.reproducer.literals import Unwritable
from layer_tests.reproducer.script import Frame
from layer_tests.reproducer.smaller_inputs import shrunk
from layer_tests.results.result import Result, Stage, Status

__all__ = ["recorded_module", "reproducer", "script_for"]

SHRINK_SECONDS = 20.0
_UNCONFIRMED = "This script did not fail in that way when it was written, so it may lack something that matters."


def reproducer(
    function: Any, inputs: Any, options: Options, *, more_inputs: Sequence[Any] = (), shrink: bool = True
) -> str:
    """A script that exits non-zero for as long as `function` fails on the first mode and device of `options`.

    `function` and `inputs` are those of `check`. A `ValueError` says why no script can be written.
    """
    workload = Workload.of(function, inputs, more_inputs)
    options = replace(options, modes=options.modes[:1], devices=options.devices[:1])
    return script_for(workload, options, checking.run(workload, options).results[0], SHRINK_SECONDS if shrink else 0)


def script_for(
    workload: Workload, options: Options, result: Result, shrink_seconds: float = SHRINK_SECONDS, source: str = ""
) -> str:
    """`reproducer`, for a result that is at hand. The script has been run, and failed as the result did.

    `source` defines the module as `model`, where the caller has written it.
    """
    # Each attempt at a hang would take the whole time limit.
    testable = result.status.failed and result.status is not Status.HANG and result.stage is not Stage.REFERENCE
    shrink = testable and shrink_seconds > 0
    if shrink:
        workload, result = shrunk(workload, options, result, shrink_seconds)
    first = ""
    try:
        frame = _frame(workload, options, result)
        for model, stand_in in [(source, None)] if source else _models(workload, options, result, shrink):
            own = _frame(stand_in, options, result) if stand_in else frame
            if not testable or _fails_alike(own.around(model), own, result):
                return own.around(model)
            first = first or own.around(model, _UNCONFIRMED)
    except Unwritable as error:
        raise ValueError(f"no script can be written for {error}") from None
    if not first:
        raise ValueError("no script can be written: the module has no source, and can be neither recorded nor saved")
    return first


def recorded_module(workload: Workload, options: Options) -> Any:
    """A module with source, which makes the torch calls of `workload` on its flat tensors; or None."""
    source = _write(models.recorded, workload, options)
    return models.execute(source)["model"] if source else None


def _frame(workload: Workload, options: Options, result: Result) -> Frame:
    compares = result.status.wrong or not result.status.failed
    # A script has no fixed numbers to give a random module.
    (job,) = planning.jobs(workload, options, judged=compares, same_draws=False)
    judged_apart = workload.invariants is not None and result.status in (Status.WRONG_VALUE, Status.PASS)
    invariants = _write(models.invariants, workload, options) if judged_apart else ""
    job = replace(job, capture=replace(job.capture, plain=result.plain_call))
    return Frame(job, workload, result, replace(job.criteria, precision=result.precision), invariants)


def _models(
    workload: Workload, options: Options, result: Result, shrink: bool
) -> Iterator[tuple[str, Workload | None]]:
    """Their source, the shortest first. One with other weights comes with its own workload."""
    calls = _write(models.recorded, workload, options)
    if shrink and "unpack(" in calls and workload.invariants is None:
        lighter = _write(functools.partial(models.recorded, stand_ins=True), workload, options)
        flat = tuple(Call(tuple(call.tensors), {}) for call in workload.calls)
        stand_in = (
            Workload(models.execute(lighter)["model"], flat, has_plain_call=result.plain_call) if lighter else None
        )
        if stand_in and alike(checking.run(stand_in, options).results[0], result):
            yield lighter, stand_in
    if calls:
        yield calls, None
    for writer in (models.as_written, models.saved):
        if source := _write(writer, workload, options):
            yield source, None


def _write(writer: models.Writer, workload: Workload, options: Options) -> str:
    """Nothing, where this way does not suit the module."""
    outcome = worker.run(models.write, writer, pack(workload).open, options, timeout=options.timeout)
    return "" if outcome.failure else outcome.value


def _fails_alike(script: str, frame: Frame, result: Result) -> bool:
    """The script must fail, and for the result's reason: our judge looks at the outputs that it got."""
    job = frame.job
    outcome = worker.run(_run, script, job.backend, timeout=4 * job.timeout, confirm_crash=False)
    if outcome.failure or outcome.value is None:
        return outcome.failure is result.status is Status.CRASH
    cause, got = outcome.value
    if not (got and isinstance(job.reference, EagerReference)):
        return not result.status.wrong and cause == result.cause
    outputs = tuple(arrange(each, layout_of(eager)) for each, eager in zip(got, job.reference.outputs, strict=True))
    return job.reference.judge(DeviceRun(outputs), frame.criteria, "").status is result.status


def _run(script: str, backend: Backend) -> tuple[str, list[list[torch.Tensor]]] | None:
    """In the worker: if the script fails, the cause, and the device's outputs if it came so far."""
    scope: dict[str, Any] = {}
    try:
        with contextlib.redirect_stdout(io.StringIO()), unfused_attention():
            models.execute(script, scope)
    except Exception as error:
        return backend.diagnose(error).cause, scope.get("got", [])
    return None
