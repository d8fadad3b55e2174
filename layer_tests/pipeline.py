"""`check`: eager against each device. Every front door of the package comes through here."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests import devices as backends
from layer_tests import worker
from layer_tests.capture import replay
from layer_tests.judge import Rule, distance_from_float64
from layer_tests.judge.expected import PRECISION_DTYPES
from layer_tests.options import Options
from layer_tests.outputs import Outputs
from layer_tests.reference import Reference
from layer_tests.result import Pair, Report, Result, Stage, Status
from layer_tests.subject import Subject
from layer_tests.worker.parcel import Parcel

_MESSAGE_LIMIT = 4000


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
) -> Report:
    """Whether `module` computes the same on each device as it does eagerly, in evaluation mode.

    Wrong arguments raise. What goes wrong in the thing under test is a result. The caller's module, inputs and
    random state are left as they were.

    Args:
        module: an nn.Module, a ScriptModule, an ExportedProgram or a function.
        inputs: a tuple, or a dict of keyword arguments; tensors or arrays, nested at will.
        more_inputs: further inputs, run in order through the same compiled model and request.
        modes: of "trace", "script" and "export". The default is "trace", or "export" for an ExportedProgram.
        devices: any OpenVINO device, and "CUDA".
        precision: "FP32", "FP16" or "BF16".
        shapes: "dynamic" (every dimension is free) or "static".
        strict: also judge the sign of zero, and allow only a few ULP in each element.
        rtol, atol: replace the judge's rule for floats. The one that is left out is 0.
        timeout: seconds, for each stage.
    """
    subject = Subject.of(module, inputs, more_inputs)
    chosen: Any = default_modes(module) if modes is None else modes
    named: Any = devices
    return run(subject, Options(chosen, named, precision, shapes, strict, rtol, atol, timeout))


def default_modes(module: Any) -> tuple[str, ...]:
    return ("export",) if isinstance(module, torch.export.ExportedProgram) else ("trace",)


@dataclass(frozen=True)
class _Judged:
    result: Result
    outputs: tuple[Outputs, ...] = ()


def run(subject: Subject, options: Options) -> Report:
    """`check`, for arguments that are already in order."""
    if options.shapes == "static" and not subject.one_shape:
        raise ValueError('more_inputs has other shapes than inputs, which needs shapes="dynamic"')
    devices = backends.resolve(options.devices)
    parcel = pack(subject)
    reference = Reference(subject, parcel, options.timeout)
    if "_OpNamespace" in reference.outcome.message:
        # The module calls an operator that its file registers, which takes importing that file.
        parcel = Parcel.of(subject, by_value=False)
        reference = Reference(subject, parcel, options.timeout)
    judged = []
    for device in devices:
        for mode in backends.backend_of(device).modes(subject, options):
            each = _run_one(parcel, reference, device, mode, options)
            # Outputs can be gigabytes, and only pairs need them.
            judged.append(each if len(devices) > 1 else _Judged(each.result))
    pairs = (_pair(reference, *two, options) for two in itertools.combinations(judged, 2) if _comparable(*two))
    return Report(tuple(each.result for each in judged), tuple(pairs))


def pack(subject: Subject) -> Parcel[Subject]:
    worker.shared.start()
    try:
        return Parcel.of(subject)
    except Exception as error:
        raise TypeError(f"the module and its inputs cannot be sent to the worker process: {error}") from error


def _run_one(parcel: Parcel[Subject], reference: Reference, device: str, mode: str, options: Options) -> _Judged:
    backend = backends.backend_of(device)
    eager = reference.outcome
    result = Result(Status.SKIPPED, Stage.REFERENCE, mode, device, options.precision, times=eager.times)
    result = replace(result, versions={"torch": str(torch.__version__)})
    if eager.failure:
        message = f"Eager PyTorch itself fails. {_shortened(eager.message)}"
        return _Judged(replace(result, status=eager.failure, message=message, signal=eager.signal))
    if reference.empty:
        return _Judged(replace(result, message="The module returns no tensor and no number."))

    outcome = worker.run(backend.run, parcel, device, mode, options, timeout=options.timeout, stage=backend.first_stage)
    result = replace(result, stage=outcome.stage, times=eager.times | outcome.times, **outcome.facts)
    notes = [*result.notes, *outcome.notes]
    if result.precision != options.precision:
        notes.append(f"{options.precision} was asked for, but {device} ran in {result.precision}.")
    if outcome.failure:
        lacking = outcome.raised and outcome.stage is not Stage.CAPTURE and backend.lacks_operation(outcome.message)
        status = Status.UNSUPPORTED if lacking else outcome.failure
        message = _shortened(outcome.message)
        return _Judged(replace(result, status=status, message=message, signal=outcome.signal, notes=tuple(notes)))
    if outcome.value.skipped:
        return _Judged(replace(result, message=outcome.value.skipped, notes=tuple(notes)))

    start = time.monotonic()
    rule = _rule(options, result)
    if outcome.value.compressed and rule.precision == "FP32":
        rule = replace(rule, precision="FP16")
        notes.append("Its weights were saved as FP16 (compress_to_fp16=True), so FP16's rounding is allowed.")
    verdict = reference.judge(outcome.value.outputs, rule, backend.title)
    if verdict.status.failed and mode in options.modes and _capture_is_wrong(parcel, reference, mode, options):
        notes.append(f"The graph that {mode} captured already differs from eager in PyTorch, before OpenVINO sees it.")
    result = replace(
        result,
        status=verdict.status,
        stage=Stage.COMPARE,
        message=verdict.message,
        max_error=verdict.max_error,
        notes=(*notes, *reference.notes),
        times={**result.times, Stage.COMPARE: time.monotonic() - start},
    )
    return _Judged(result, outcome.value.outputs)


def _capture_is_wrong(parcel: Parcel[Subject], reference: Reference, mode: str, options: Options) -> bool:
    outcome = worker.run(replay, parcel, mode, options.shapes == "dynamic", timeout=options.timeout)
    rule = Rule()
    if outcome.failure:
        return outcome.failure is Status.ERROR and outcome.stage is Stage.INFER
    return reference.compare(reference.expected(rule), outcome.value, rule, ("eager", mode)).status.failed


def _rule(options: Options, *results: Result) -> Rule:
    coarsest = max((result.precision for result in results), key=lambda name: torch.finfo(PRECISION_DTYPES[name]).eps)
    return Rule(coarsest, options.strict, options.rtol, options.atol, slack=len(results))


def _comparable(first: _Judged, second: _Judged) -> bool:
    """Two devices that both gave outputs: from one capture, or by way of different back ends."""
    one, other = first.result, second.result
    related = one.mode == other.mode or backends.backend_of(one.device) is not backends.backend_of(other.device)
    return bool(first.outputs and second.outputs) and one.device != other.device and related


def _pair(reference: Reference, first: _Judged, second: _Judged, options: Options) -> Pair:
    one, other = first.result, second.result
    rule = _rule(options, one, other)
    verdict = reference.between(first.outputs, second.outputs, rule, (one.device, other.device))
    if not verdict.status.failed:
        return Pair(one.label, other.label, verdict.status, max_error=verdict.max_error)
    distances = [
        (each.result.status.failed, max(map(distance_from_float64, reference.expected(rule), each.outputs)))
        for each in (first, second)
    ]
    further = None if distances[0] == distances[1] else (one if distances[0] > distances[1] else other).label
    blame = f"{further} is further from the float64 reference." if further else "Both are as far from float64."
    return Pair(one.label, other.label, verdict.status, f"{verdict.message}\n{blame}", verdict.max_error, further)


def _shortened(message: str) -> str:
    half = _MESSAGE_LIMIT // 2
    return message if len(message) <= _MESSAGE_LIMIT else f"{message[:half]}\n…\n{message[-half:]}"
