"""The intermediate values of a device against eager's: first as they flow, then each operation on eager's inputs."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from layer_tests.judge import Expected, Rule, judge
from layer_tests.judge.tolerance import flat
from layer_tests.locate.bench import Bench
from layer_tests.locate.graph import Step, Tap
from layer_tests.locate.piece import Plan, apart, together
from layer_tests.outputs import Output, Outputs
from layer_tests.result import Status

_SAMPLE = 1 << 15
# Masks such as the lowest float32 are no part of a value's size.
_MASK = 1e30
# In a narrow type, an operation is worth a full check if its error is this many epsilons of its largest result.
_NARROW_EPSILONS = 8


@dataclass(frozen=True)
class Reading:
    """One intermediate value of the device."""

    differs: bool
    """By more than float32's rounding."""
    error: float | None
    """The norm of the difference over the norm of eager's value. None where that has no meaning."""
    not_finite: bool
    """It has NaN or infinity where eager has a number."""


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """On a busy machine, threads that wait for each other make thousands of small comparisons ten times slower."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _relative_error(eager: torch.Tensor, got: torch.Tensor) -> float | None:
    # An odd stride, so that it does not keep to a few channels.
    stride = eager.numel() // _SAMPLE | 1
    left, right = (flat(tensor)[::stride].double() for tensor in (eager, got))
    counted = (left.abs() < _MASK) & right.isfinite()
    size = float(left[counted].norm())
    return min(float((right - left)[counted].norm()) / size, _MASK) if size else None


@_one_thread()
def flowing(bench: Bench, live: Sequence[Step], batch: Sequence[Step]) -> dict[Tap, Reading] | None:
    """The results of `batch`, as the device computes them from the start. None if it cannot."""
    steps = [step for step in live if step <= batch[-1]] if len(bench.subject.calls) == 1 else live
    positions = {position for step in batch for position in step.nodes}
    later = [tap for step in live for tap in bench.graph.needs[step]] + list(bench.graph.final)
    taps = [tap for step in batch for tap in step.results] + [tap for tap in later if tap.after in positions]
    plan = together(bench.graph, steps, taps)
    got = bench.run(plan)
    if got is None:
        return None
    rule = Rule(strict=bench.options.strict, rtol=bench.options.rtol, atol=bench.options.atol)
    readings: dict[Tap, Reading] = {}
    for tap, eager, output in _sides(bench, plan, got):
        differs = judge([Expected(Output(output.place, eager))], (output,), rule, ("", "")).status.failed
        comparable = eager.is_floating_point() and (eager.shape, eager.dtype) == (
            output.tensor.shape,
            output.tensor.dtype,
        )
        not_finite = differs and comparable and bool((eager.isfinite() & ~output.tensor.isfinite()).any())
        reading = Reading(differs, _relative_error(eager, output.tensor) if comparable else None, not_finite)
        readings[tap] = max(readings.get(tap, reading), reading, key=lambda each: (each.differs, each.error or 0))
    return readings


@_one_thread()
def suspects(bench: Bench, steps: Sequence[Step], precision: str) -> list[Step]:
    """Those that may be wrong on eager's inputs. The judgement is quick, and errs towards suspicion."""
    if len(steps) <= 1:
        return list(steps)
    plan = apart(bench.graph, steps)
    # Static, since exporting hundreds of free sizes is slow. Suspects are confirmed with the shapes asked for.
    got = bench.run(plan, static=True)
    if got is None:
        # What fails in one layer fails in all, and so ends up in one half.
        steps, half = sorted(steps, key=lambda step: bench.graph.head(step).op), len(steps) // 2
        return suspects(bench, steps[:half], precision) + suspects(bench, steps[half:], precision)
    rule = Rule(precision, bench.options.strict, bench.options.rtol, bench.options.atol)
    wrong = {tap for tap, eager, output in _sides(bench, plan, got) if _is_suspect(eager, output, rule)}
    return [step for step in steps if wrong.intersection(step.results)]


def largest(tensor: torch.Tensor) -> float:
    """The largest size among its elements; infinite if one is NaN."""
    return float(flat(tensor).double().abs().nan_to_num(math.inf, math.inf).max()) if tensor.numel() else 0.0


def _is_suspect(eager: torch.Tensor, output: Output, rule: Rule) -> bool:
    verdict = judge([Expected(Output(output.place, eager))], (output,), rule, ("", ""))
    if verdict.status is not Status.WRONG_VALUE or not verdict.roundable or rule.strict or eager.is_complex():
        return verdict.status.failed
    eps = torch.finfo(rule.working_dtype(eager.dtype)).eps
    if eps <= torch.finfo(torch.float32).eps:
        return True
    ordinary = torch.where(eager.abs() < _MASK, eager, 0)
    return (verdict.max_error or 0.0) > _NARROW_EPSILONS * eps * largest(ordinary)


def _sides(bench: Bench, plan: Plan, got: tuple[Outputs, ...]) -> Iterator[tuple[Tap, torch.Tensor, Output]]:
    values = bench.values(plan.taps) if got else {}
    for call, outputs in enumerate(got):
        for tap, output in zip(plan.taps, outputs, strict=True):
            yield tap, values[tap][call], output
