"""Eager's outputs, and what can be learnt of them by running the module again in other ways."""

import contextlib
import io
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from layer_tests.core import progress
from layer_tests.core.outputs import Outputs, flatten, snapshot
from layer_tests.core.result import Stage, Status
from layer_tests.core.seeding import seed_all
from layer_tests.core.torch_private import unknown_operator
from layer_tests.core.workload import Workload, unfused_attention
from layer_tests.judge import Criteria, Expected, judge
from layer_tests.judge.tolerance import chunks, flat
from layer_tests.reference.rounding import FillingEmpty, InFloat64, RoundingAtRandom, default_float64, widen

# Past this many elements the float64 run waits until a device disagrees: it can only widen what is allowed.
_LARGE = 1 << 25
_ROUNDING_RUNS = 4
_SWAMPED = 0.05
# A coin lands the same way this often once in 65,536 times. Slow modules stop at the time limit.
_RANDOM_RUNS, _RANDOM_SECONDS = 16, 2.0

Calls = tuple[tuple[Expected, ...], ...]
"""For each call, its outputs and then their invariants."""
Fresh = Callable[[], Workload]
"""Gives a new copy for each run."""


@dataclass(frozen=True)
class EagerRun:
    calls: Calls
    draws_random: bool = False
    uninitialised: bool = False
    postponed: bool = False
    """The float64 run is still to be made."""
    swamped: tuple[str, ...] = ()
    """The outputs that are mostly eager's own error."""
    notes: tuple[str, ...] = ()
    printed: str = ""


@dataclass
class EagerProgress:
    unknown_operator: str = ""
    """An operator that the module calls, and that nothing has registered in the worker."""
    in_float64: bool = False


@dataclass
class Spread:
    calls: list[list[torch.Tensor | None]] = field(default_factory=list)
    """For each call and output, how far honest rounding moves each element."""
    longest_sum: int = 0


def evaluate(fresh: Fresh, float64: Literal["now", "if small", "later"]) -> EagerRun:
    with progress.loading(Stage.REFERENCE):
        workload = fresh().ready()
    seed_all(0)
    state, tracked = torch.get_rng_state(), progress.track(EagerProgress())
    try:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            calls = _expected(workload)
    except AttributeError as error:
        tracked.unknown_operator = unknown_operator(error)
        raise
    del workload
    reference = EagerRun(calls, not torch.equal(state, torch.get_rng_state()), printed=printed.getvalue())
    outputs = [each.output.tensor for call in calls for each in call]
    if not any(tensor.is_floating_point() or tensor.is_complex() for tensor in outputs):
        return reference
    if float64 == "later" or (float64 == "if small" and sum(tensor.numel() for tensor in outputs) > _LARGE):
        return replace(reference, postponed=True)
    tracked.in_float64 = True
    try:
        exact = _in_float64(fresh, mode := InFloat64())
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


def without_float64(reference: EagerRun, cause: str) -> EagerRun:
    note = f"The module does not run in float64, so eager's own rounding was not measured ({cause.splitlines()[0]})."
    return replace(reference, postponed=False, notes=(*reference.notes, note))


def find_unstable(fresh: Fresh, draws_random: bool) -> dict[tuple[int, int], bool]:
    """Where eager disagrees with itself: by call and output, whether at least the shape holds."""
    unstable: dict[tuple[int, int], bool] = {}
    deadline = time.monotonic() + _RANDOM_SECONDS
    first: Calls = ()
    for run in range(_RANDOM_RUNS if draws_random else 2):
        progress.enter(Stage.REFERENCE)
        workload = fresh().ready()
        seed_all(run + 1)
        with FillingEmpty(junk=101 * (run % 2)):
            calls = _expected(workload)
        first = first or calls
        for number, (before, now) in enumerate(zip(first, calls, strict=True)):
            for index, (one, other) in enumerate(zip(before, now, strict=False)):
                # Judged, not equal: threads may add in another order.
                status = judge([replace(one, values_known=True)], (other.output,), Criteria(), ("", "")).status
                if status.failed:
                    unstable[number, index] = unstable.get((number, index), True) and status is Status.WRONG_VALUE
        if run and time.monotonic() > deadline:
            break
    return unstable


def find_spread(fresh: Fresh, dtype: torch.dtype) -> Spread:
    exact = _in_float64(fresh, InFloat64())
    found = Spread([[None] * len(outputs) for outputs in exact])
    for seed in range(_ROUNDING_RUNS):
        rounded = _in_float64(fresh, mode := RoundingAtRandom(dtype, seed))
        found.longest_sum = mode.longest_sum
        for spread, wanted, got in zip(found.calls, exact, rounded, strict=True):
            for index, (one, other) in enumerate(zip(wanted, got, strict=True)):
                if (moved := _minus(other.tensor, one.tensor)) is not None:
                    before = spread[index]
                    spread[index] = moved.abs_() if before is None else torch.maximum(before, moved.abs_(), out=before)
    return found


def _expected(workload: Workload) -> Calls:
    calls = []
    for call in workload.calls:
        kept = call.copy() if workload.invariants else call
        with torch.no_grad(), unfused_attention():
            outputs = snapshot(call(workload.module))
        own = (Expected(output, values_known=workload.invariants is None) for output in outputs)
        calls.append((*own, *(Expected(output, derived=True) for output in workload.derived(kept, outputs))))
    return tuple(calls)


def _in_float64(fresh: Fresh, mode: InFloat64) -> list[Outputs]:
    progress.enter(Stage.REFERENCE)
    workload = fresh().ready()
    if isinstance(workload.module, torch.nn.Module):
        workload.module.double()
    workload = replace(workload, calls=tuple(call.with_tensors(map(widen, call.tensors)) for call in workload.calls))
    results = []
    seed_all(0)
    with torch.no_grad(), unfused_attention(), default_float64():
        for call in workload.calls:
            kept = call.copy() if workload.invariants else call
            with mode:
                result = call(workload.module)
            outputs = snapshot(result) if len(workload.calls) > 1 or not _dense(result) else flatten(result)
            with mode:
                results.append((*outputs, *workload.derived(kept, outputs)))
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
