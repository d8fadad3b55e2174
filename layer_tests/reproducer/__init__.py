"""A failure as a short script for a bug report. It needs only torch, NumPy and OpenVINO, or custom_ops for CUDA."""

import contextlib
import functools
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from layer_tests import pipeline, worker
from layer_tests.options import Options
from layer_tests.reports.cause import cause
from layer_tests.reproducer import models
from layer_tests.reproducer.literals import Unwritable
from layer_tests.reproducer.script import Frame
from layer_tests.reproducer.shrinking import alike, shrunk
from layer_tests.result import Result, Stage, Status
from layer_tests.subject import Call, Subject

__all__ = ["recorded_module", "reproducer", "script_for"]

SHRINK_SECONDS = 20.0
_UNCONFIRMED = "This script did not fail in that way when it was written, so it may lack something that matters."


def reproducer(
    function: Any, inputs: Any, options: Options, *, more_inputs: Sequence[Any] = (), shrink: bool = True
) -> str:
    """A script that exits non-zero for as long as `function` fails on the first mode and device of `options`.

    `function` and `inputs` are those of `check`. A `ValueError` says why no script can be written.
    """
    subject = Subject.of(function, inputs, more_inputs)
    options = replace(options, modes=options.modes[:1], devices=options.devices[:1])
    return script_for(subject, options, pipeline.run(subject, options).results[0], SHRINK_SECONDS if shrink else 0)


def script_for(subject: Subject, options: Options, result: Result, shrink_seconds: float = SHRINK_SECONDS) -> str:
    """`reproducer`, for a result that is at hand. The script has been run, and failed as the result did."""
    # Each attempt at a hang would take the whole time limit.
    testable = result.status.failed and result.status is not Status.HANG and result.stage is not Stage.REFERENCE
    shrink = testable and shrink_seconds > 0
    if shrink:
        subject, result = shrunk(subject, options, result, shrink_seconds)
    judged_apart = subject.invariants is not None and result.status is Status.WRONG_VALUE
    try:
        frame = Frame(subject, options, result, _write(models.invariants, subject, options) if judged_apart else "")
    except Unwritable as error:
        raise ValueError(f"no script can be written for {error}") from None
    first = ""
    for model in _models(subject, options, result, shrink):
        if not testable or _fails_alike(frame.around(model), result, options):
            return frame.around(model)
        first = first or model
    if not first:
        raise ValueError("no script can be written: the module has no source, and can be neither recorded nor saved")
    return frame.around(first, _UNCONFIRMED)


def recorded_module(subject: Subject, options: Options) -> Any:
    """A module with source, which makes the torch calls of `subject` on its flat tensors; or None."""
    source = _write(models.recorded, subject, options)
    return models.execute(source)["model"] if source else None


def _models(subject: Subject, options: Options, result: Result, shrink: bool) -> Iterator[str]:
    """The shortest first."""
    calls = _write(models.recorded, subject, options)
    if shrink and "unpack(" in calls:
        lighter = _write(functools.partial(models.recorded, stand_ins=True), subject, options)
        flat = tuple(Call(tuple(call.tensors), {}) for call in subject.calls)
        if lighter and alike(pipeline.run(Subject(models.execute(lighter)["model"], flat), options).results[0], result):
            yield lighter
    if calls:
        yield calls
    yield from filter(None, (_write(writer, subject, options) for writer in (models.as_written, models.saved)))


def _write(writer: models.Writer, subject: Subject, options: Options) -> str:
    """Nothing, where this way does not suit the subject."""
    return worker.run(models.write, writer, pipeline.pack(subject), options, timeout=options.timeout).value or ""


def _fails_alike(script: str, result: Result, options: Options) -> bool:
    outcome = worker.run(_run, script, timeout=4 * options.timeout, confirm_crash=False)
    if result.status.wrong:
        invalid = outcome.raised and "in invariants" in outcome.raised.traceback
        return bool(invalid) or outcome.message.startswith("AssertionError")
    if result.status is Status.CRASH:
        return outcome.failure is Status.CRASH
    return bool(outcome.raised) and cause(Status.ERROR, outcome.message) == cause(Status.ERROR, result.message)


def _run(script: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        models.execute(script)
