"""The reference: eager PyTorch, with a measure of its own rounding. These functions run in the worker."""

import contextlib
import io
import random
import time
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from layer_tests import worker
from layer_tests.devices.rounding import FillingEmpty, InFloat64, RoundingAtRandom, default_float64, widen
from layer_tests.judge import Expected, Rule, judge
from layer_tests.judge.tolerance import chunks, flat
from layer_tests.outputs import Outputs, flatten, snapshot
from layer_tests.result import Stage, Status
from layer_tests.subject import Subject
from layer_tests.worker.parcel import Parcel

# Past this many elements the float64 run waits until a device disagrees: it can only widen what is allowed.
_LARGE = 1 << 25
_ROUNDING_RUNS = 4
_SWAMPED = 0.05
# A coin lands the same way this often once in 65,536 times. Slow modules stop at the time limit.
_RANDOM_RUNS, _RANDOM_SECONDS = 16, 2.0

Calls = tuple[tuple[Expected, ...], ...]
"""For each call, its outputs and then their invariants."""


@dataclass(frozen=True)
class Reference:
    calls: Calls
    draws_random: bool = False
    uninitialised: bool = False
    postponed: bool = False
    """The float64 run is still to be made."""
    swamped: tuple[str, ...] = ()
    """The outputs that are mostly eager's own error."""
    notes: tuple[str, ...] = ()
    printed: str = ""


def evaluate(parcel: Parcel[Subject], with_float64: bool | Literal["if small"]) -> Reference:
    with worker.loading(Stage.REFERENCE):
        subject = parcel.open().ready()
    state = _seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        calls = _expected(subject)
    del subject
    reference = Reference(calls, not torch.equal(state, torch.get_rng_state()), printed=printed.getvalue())
    outputs = [each.output.tensor for call in calls for each in call]
    if not (with_float64 and any(tensor.is_floating_point() or tensor.is_complex() for tensor in outputs)):
        return reference
    if with_float64 == "if small" and sum(tensor.numel() for tensor in outputs) > _LARGE:
        return replace(reference, postponed=True)
    worker.record(eager_ran=True)
    try:
        exact = _in_float64(parcel, mode := InFloat64())
        reference = replace(reference, uninitialised=mode.saw_uninitialised)
        measured = tuple(
            tuple(replace(e, error=_minus(x.tensor, e.output.tensor)) for e, x in zip(call, wide, strict=True))
            for call, wide in zip(calls, exact, strict=True)
        )
    except Exception as error:
        return without_float64(reference, f"{type(error).__name__}: {error}")
    return replace(reference, calls=measured, swamped=tuple(e.output.name for c in measured for e in c if _swamped(e)))


def _swamped(expected: Expected) -> bool:
    """Whether eager's error is so large that it hides most defects, or is no rounding at all."""
    if expected.error is None or not expected.error.numel() or not expected.values_known:
        return False
    eager, errors = flat(expected.output.tensor), expected.error
    count = sum(int((errors[at].abs() > _SWAMPED * eager[at].double().abs()).sum()) for at in chunks(len(eager)))
    return 2 * count > len(eager)


def without_float64(reference: Reference, cause: str) -> Reference:
    note = f"The module does not run in float64, so eager's own rounding was not measured ({cause.splitlines()[0]})."
    return replace(reference, postponed=False, notes=(*reference.notes, note))


def find_unstable(parcel: Parcel[Subject], draws_random: bool) -> dict[tuple[int, int], bool]:
    """Where eager disagrees with itself: by call and output, whether at least the shape holds."""
    unstable: dict[tuple[int, int], bool] = {}
    deadline = time.monotonic() + _RANDOM_SECONDS
    first: Calls = ()
    for run in range(_RANDOM_RUNS if draws_random else 2):
        worker.enter(Stage.REFERENCE)
        subject = parcel.open().ready()
        _seed(run + 1)
        with FillingEmpty(junk=101 * (run % 2)):
            calls = _expected(subject)
        first = first or calls
        for number, (before, now) in enumerate(zip(first, calls, strict=True)):
            for index, (one, other) in enumerate(zip(before, now, strict=False)):
                # Judged, not equal: threads may add in another order.
                status = judge([replace(one, values_known=True)], (other.output,), Rule(), ("", "")).status
                if status.failed:
                    unstable[number, index] = unstable.get((number, index), True) and status is Status.WRONG_VALUE
        if run and time.monotonic() > deadline:
            break
    return unstable


def find_spread(parcel: Parcel[Subject], dtype: torch.dtype) -> list[list[torch.Tensor | None]]:
    """For each call and output, how far honest rounding in `dtype` moves each element."""
    exact = _in_float64(parcel, InFloat64())
    spreads: list[list[torch.Tensor | None]] = [[None] * len(outputs) for outputs in exact]
    for seed in range(_ROUNDING_RUNS):
        shaken = _in_float64(parcel, mode := RoundingAtRandom(dtype, seed))
        worker.record(longest_sum=mode.longest_sum)
        for spread, wanted, got in zip(spreads, exact, shaken, strict=True):
            for index, (one, other) in enumerate(zip(wanted, got, strict=True)):
                if (moved := _minus(other.tensor, one.tensor)) is not None:
                    before = spread[index]
                    spread[index] = moved.abs_() if before is None else torch.maximum(before, moved.abs_(), out=before)
    return spreads


def _expected(subject: Subject) -> Calls:
    calls = []
    for call in subject.calls:
        kept = call.copy() if subject.invariants else call
        with torch.no_grad():
            outputs = snapshot(call(subject.module))
        own = (Expected(output, values_known=subject.invariants is None) for output in outputs)
        calls.append((*own, *(Expected(output, derived=True) for output in subject.derived(kept, outputs))))
    return tuple(calls)


def _in_float64(parcel: Parcel[Subject], mode: InFloat64) -> list[Outputs]:
    worker.enter(Stage.REFERENCE)
    subject = parcel.open().ready()
    if isinstance(subject.module, torch.nn.Module):
        subject.module.double()
    subject = replace(subject, calls=tuple(call.with_tensors(map(widen, call.tensors)) for call in subject.calls))
    results = []
    _seed(0)
    with torch.no_grad(), default_float64():
        for call in subject.calls:
            kept = call.copy() if subject.invariants else call
            with mode:
                result = call(subject.module)
            outputs = snapshot(result) if len(subject.calls) > 1 or not _dense(result) else flatten(result)
            with mode:
                results.append((*outputs, *subject.derived(kept, outputs)))
    return results


def _dense(result: Any) -> bool:
    """A plain tensor needs no copy, which matters when it is gigabytes."""
    return isinstance(result, torch.Tensor) and result.layout == torch.strided and result.dtype == torch.float64


def _minus(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor | None:
    """Flat and in float32, which is plenty for an error. Where either side is not finite, nothing is known."""
    comparable = left.shape == right.shape and left.is_complex() == right.is_complex()
    if not comparable or not (right.is_floating_point() or right.is_complex()):
        return None
    left, right = flat(left.resolve_conj()), flat(right.resolve_conj())
    difference = torch.empty(len(left), dtype=torch.float32)
    for part in chunks(len(left)):
        difference[part] = left[part].double() - right[part].double()
    return difference.nan_to_num_(0.0, 0.0, 0.0)


def _seed(seed: int) -> torch.Tensor:
    random.seed(seed)
    np.random.seed(seed)
    return torch.default_generator.manual_seed(seed).get_state()
