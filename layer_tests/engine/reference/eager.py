"""Eager's outputs, and their error against a run in float64."""

import contextlib
import functools
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from layer_tests.engine import progress
from layer_tests.engine.judge import Criteria, Expected, judge
from layer_tests.engine.judge.tolerance import chunks, flat
from layer_tests.engine.reference.draws import drawing, generator_states
from layer_tests.engine.reference.evaluation import evaluating
from layer_tests.engine.reference.rounding import InFloat64, widen
from layer_tests.engine.reference.widening import widened
from layer_tests.engine.reference.writes import InputWrites
from layer_tests.inputs.outputs import Outputs, flatten, snapshot, unjudged
from layer_tests.inputs.workload import Workload
from layer_tests.results.result import Stage
from layer_tests.support.seeding import seed_all
from layer_tests.support.torch_private import DispatchMode, unknown_operator

# Past this many elements the float64 run waits until a device disagrees: it can only widen what is allowed.
_LARGE = 1 << 25
_WIDENED_AT_ONCE = 256 << 20
_SWAMPED = 0.05
_LAZY = "The module is lazy, so a copy of it drew its weights in a first call. Call it once before you convert it."
_DROPOUT = (
    "The module applies dropout where eval() does not reach it. An inference runtime leaves dropout out, so the "
    "devices were judged against eager without it."
)
_TRAINING = (
    "The module is in training mode, where it computes something else. It was checked in evaluation mode: "
    "call eval() before you convert it."
)
_SAME_DRAWS = (
    "The module draws random numbers. Eager and the device were given the same ones, so the values were judged, "
    "but the device's own generator was not."
)
_ONE_DRAW = "The module draws random numbers from Python or NumPy, and a converted model keeps one draw for ever."

Where = tuple[int, int]
"""A call, and an output of it."""
Calls = tuple[tuple[Expected, ...], ...]
"""For each call, its outputs and then their invariants."""
Fresh = Callable[[], Workload]
"""Gives a new copy for each run."""


class Opaque(torch.nn.Module):
    """A reference that does not compute in torch, so nothing inside it can be widened or moved."""

    @property
    def title(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class EagerRun:
    calls: Calls
    draws_random: bool = False
    """It draws numbers that differ from run to run."""
    uninitialised: bool = False
    reads: Mapping[str, bool] = field(default_factory=dict)
    """As in `Evaluation`."""
    postponed: bool = False
    """The float64 run is still to be made."""
    swamped: tuple[str, ...] = ()
    """The outputs that are mostly eager's own error."""
    notes: tuple[str, ...] = ()
    printed: str = ""
    same_draws: bool = False
    dtypes_read: Mapping[str, Sequence[torch.dtype]] = field(default_factory=dict)
    """These two are as in `Workload`."""
    only_casts: bool = False
    """As in `Evaluation`."""
    opaque: bool = False

    def alike(self, fresh: Fresh) -> Fresh:
        """For further runs, which must mean the same as this one."""
        return functools.partial(_opened, fresh, same_draws=self.same_draws, dtypes_read=self.dtypes_read)


def _opened(fresh: Fresh, **changes: Any) -> Workload:
    return replace(fresh(), **changes)


@dataclass
class EagerProgress:
    unknown_operator: str = ""
    """An operator that the module calls, and that nothing has registered in the worker."""
    in_float64: bool = False


def evaluate(fresh: Fresh, float64: Literal["now", "if small", "later"], same_draws: bool = False) -> EagerRun:
    """With `same_draws`, a module that draws random numbers is given fixed ones."""
    tracked = progress.track(EagerProgress())
    with progress.loading(Stage.REFERENCE):
        workload = fresh()
        was_training, notes = any(each.training for each in workload.modules), [_LAZY] * workload.is_lazy
        workload = workload.ready()
        opaque = workload.module.title if isinstance(workload.module, Opaque) else ""
    seed_all(0)
    states, hidden, writes, is_fixed = generator_states(), list[str](), InputWrites(workload), workload.same_draws

    def look_at(result: Any) -> None:
        hidden.extend(unjudged(result))
        writes.after_call(result)

    try:
        with contextlib.redirect_stdout(io.StringIO()) as printed, evaluating() as seen:
            calls = run_calls(workload, look_at)
    except AttributeError as error:
        tracked.unknown_operator = unknown_operator(error)
        raise
    del workload
    in_torch, elsewhere = (before != after for before, after in zip(states, generator_states(), strict=True))
    if same_draws and (in_torch or elsewhere):
        return _with_same_draws(fresh, float64, in_torch, elsewhere)
    notes += [_DROPOUT] * seen.dropped + _nothing_to_judge(calls) + writes.notes(fresh)
    notes += [f"The values in {name} cannot be reached, and were not judged." for name in dict.fromkeys(hidden)]
    if was_training and float64 != "later" and _training_matters(fresh, calls[0]):
        notes.append(_TRAINING)
    known = EagerRun(
        calls,
        in_torch or (elsewhere and not is_fixed),
        reads=seen.reads,
        notes=tuple(notes),
        printed=printed.getvalue(),
        same_draws=is_fixed,
        dtypes_read=seen.dtypes_read,
        only_casts=seen.only_casts,
    )
    if opaque:
        return _of_opaque(fresh, known, opaque)
    outputs = [each.output.tensor for call in calls for each in call]
    if not any(tensor.is_floating_point() or tensor.is_complex() for tensor in outputs):
        return known
    if float64 == "later" or (float64 == "if small" and sum(tensor.numel() for tensor in outputs) > _LARGE):
        return replace(known, postponed=True)
    tracked.in_float64 = True
    try:
        exact = in_float64(known.alike(fresh), mode := InFloat64(known.only_casts))
        measured = tuple(
            tuple(_measured(each, wide.tensor, mode.saw_steps) for each, wide in zip(*both, strict=True))
            for both in zip(calls, exact, strict=True)
        )
    except Exception as error:
        return without_float64(known, f"{type(error).__name__}: {error}")
    swamped = tuple(each.output.name for call in measured for each in call if _swamped(each))
    return replace(known, calls=measured, uninitialised=mode.saw_uninitialised, swamped=swamped)


def _of_opaque(fresh: Fresh, known: EagerRun, title: str) -> EagerRun:
    """Its rounding is measured from outside, by moving each float of the inputs to a neighbouring one."""
    known = replace(
        known, opaque=True, notes=(*known.notes, f'The reference, which is called "eager" here, is {title}.')
    )
    workload, generator = fresh().ready(), torch.Generator().manual_seed(0)

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        outward = torch.rand(tensor.shape, generator=generator) < 0.5
        # Whole numbers may be a mask or an index.
        return tensor.where(tensor == tensor.round(), tensor.nextafter(tensor * 2 * outward))

    def measured(each: Expected, other: Expected) -> Expected:
        error = minus(other.output.tensor, each.output.tensor)
        return replace(each, error=error, by_parts=error is not None and bool(error.any()))

    has_floats = any(tensor.is_floating_point() for tensor in workload.calls[0].tensors)
    calls = tuple(call.with_tensors(map(moved, call.tensors)) for call in workload.calls)
    again = run_calls(replace(workload, calls=calls)) if has_floats else known.calls
    return replace(known, calls=tuple(tuple(map(measured, *both)) for both in zip(known.calls, again, strict=True)))


def _with_same_draws(fresh: Fresh, float64: Any, in_torch: bool, elsewhere: bool) -> EagerRun:
    fixed = functools.partial(_opened, fresh, same_draws=True)
    known = evaluate(fixed, float64)

    def differs(source: Fresh, every: float | None = None) -> bool:
        progress.enter(Stage.REFERENCE)
        workload = source().ready()
        seed_all(1)
        try:
            with contextlib.redirect_stdout(io.StringIO()), evaluating():
                calls = run_calls(workload, every=every)
        except Exception:
            return True
        pairs = zip(known.calls, _outputs(calls), strict=True)
        return any(judge(*pair, Criteria(), ("", "")).status.failed for pair in pairs)

    # Some layers draw even in evaluation mode, and make no use of it. A coin shows both sides at the two extremes.
    if not (differs(fresh) or any(differs(fixed, every) for every in (1e-6, 1 - 1e-6))):
        return known
    return replace(known, notes=(*known.notes, *[_SAME_DRAWS] * in_torch, *[_ONE_DRAW] * elsewhere))


def without_float64(known: EagerRun, cause: str) -> EagerRun:
    note = f"The module does not run in float64, so eager's own rounding was not measured ({cause.splitlines()[0]})."
    calls = tuple(tuple(replace(each, by_parts=False) for each in call) for call in known.calls)
    return replace(known, calls=calls, postponed=False, notes=(*known.notes, note))


def run_calls(workload: Workload, look_at: Callable[[Any], object] = id, every: float | None = None) -> Calls:
    """`every` is as in `drawing`."""
    calls = []
    for call in progress.each_call(workload.calls):
        kept = call.copy() if workload.invariants else call
        with drawing(workload, every=every):
            result = call(workload.module)
        look_at(result)
        outputs = snapshot(result)
        del result
        own = (Expected(output, by_parts=True, values_known=workload.invariants is None) for output in outputs)
        calls.append((*own, *(Expected(output, derived=True) for output in workload.derived(kept, outputs))))
    return tuple(calls)


def run_under(fresh: Fresh, mode: DispatchMode, seed: int = 0) -> Calls:
    progress.enter(Stage.REFERENCE)
    workload = fresh().ready()
    seed_all(seed)
    with contextlib.redirect_stdout(io.StringIO()), evaluating(), mode:
        return run_calls(workload)


def outputs_under(fresh: Fresh, mode: DispatchMode) -> tuple[Outputs, ...]:
    return _outputs(run_under(fresh, mode))


def by_place(calls: Sequence[Outputs]) -> dict[Where, torch.Tensor]:
    return {(call, index): each.tensor for call, outputs in enumerate(calls) for index, each in enumerate(outputs)}


def _outputs(calls: Calls) -> tuple[Outputs, ...]:
    return tuple(tuple(each.output for each in call) for call in calls)


def in_float64(fresh: Fresh, mode: InFloat64) -> list[Outputs]:
    progress.enter(Stage.REFERENCE)
    workload = fresh().ready()
    if isinstance(workload.module, torch.nn.Module):
        _widen_weights(workload.module)
    workload = replace(workload, calls=tuple(call.with_tensors(map(widen, call.tensors)) for call in workload.calls))
    results = []
    seed_all(0)
    with evaluating(), widened(workload.dtypes_read):
        for call in progress.each_call(workload.calls):
            kept = call.copy() if workload.invariants else call
            with mode, drawing(workload):
                result = call(workload.module)
            outputs = snapshot(result) if len(workload.calls) > 1 or not _dense(result) else flatten(result)
            with mode:
                results.append((*outputs, *workload.derived(kept, outputs)))
    return results


def _widen_weights(module: torch.nn.Module) -> None:
    """The matrices of a large model stay as they are, and each operation widens the one that it needs."""
    layers = (each for each in module.modules() if type(each) in (torch.nn.Linear, torch.nn.Embedding))
    matrices = {each.weight: each.weight.data for each in layers if type(each.weight) is torch.nn.Parameter}
    matrices = matrices if sum(each.nbytes for each in matrices) > _WIDENED_AT_ONCE else {}
    for weight in matrices:
        weight.data = weight.new_empty(0)
    module.double()
    for weight, data in matrices.items():
        weight.data = data


def minus(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor | None:
    """Flat and in float32, which is plenty for an error. Where either side is not finite, nothing is known."""
    comparable = left.shape == right.shape and left.is_complex() == right.is_complex()
    if not comparable or not (right.is_floating_point() or right.is_complex()):
        return None
    left, right = flat(left.resolve_conj()), flat(right.resolve_conj())
    difference = left.new_empty(len(left), dtype=torch.float32)
    for part in chunks(len(left)):
        difference[part] = left[part].double() - right[part].double()
    return difference.nan_to_num_(0.0, 0.0, 0.0)


def _measured(expected: Expected, wide: torch.Tensor, has_steps: bool) -> Expected:
    eager = expected.output.tensor
    error = minus(wide, eager)
    lost = error is not None and eager.isnan().any() and (eager.isnan() & ~wide.isnan()).any()
    exact = flat(wide.resolve_conj().to(eager.dtype)) if lost else None
    return replace(expected, error=error, exact=exact, has_steps=has_steps)


def _training_matters(fresh: Fresh, evaluated: tuple[Expected, ...]) -> bool:
    progress.enter(Stage.REFERENCE)
    try:
        workload = fresh().ready(evaluate=False)
        seed_all(0)
        with contextlib.redirect_stdout(io.StringIO()), evaluating() as seen:
            (trained,) = run_calls(replace(workload, calls=workload.calls[:1]))
    except Exception:
        return True
    outputs = tuple(each.output for each in trained)
    return seen.dropped or judge(evaluated, outputs, Criteria(), ("", "")).status.failed


def _nothing_to_judge(calls: Calls) -> list[str]:
    """A note for each output that is empty, or has no finite element, in every call."""
    notes = []
    for column in zip(*calls, strict=False):
        tensors = [each.output.tensor for each in column if each.output.tensor.numel()]
        if not column[0].derived and not any(flat(x)[0].isfinite() or x.isfinite().any() for x in tensors):
            kind = "empty" if not tensors else "all NaN" if tensors[0].isnan().all() else "nowhere finite"
            notes.append(f"In eager, {column[0].output.name} is {kind}, so it proves little. Try other inputs.")
    return notes


def _swamped(expected: Expected) -> bool:
    """Whether eager's error is so large that it hides most defects, or is no rounding at all."""
    if expected.error is None or not expected.error.numel() or not expected.values_known:
        return False
    eager, errors = flat(expected.output.tensor), expected.error
    count = sum(int((errors[at].abs() > _SWAMPED * eager[at].double().abs()).sum()) for at in chunks(len(eager)))
    return 2 * count > len(eager)


def _dense(result: Any) -> bool:
    """A plain tensor needs no copy, which matters when it is gigabytes."""
    return isinstance(result, torch.Tensor) and result.layout == torch.strided and result.dtype == torch.float64
