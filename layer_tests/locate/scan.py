"""The intermediate values of a device against eager's: first as they flow, then each operation on eager's inputs."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from layer_tests.engine.judge import Criteria, Expected, judge
from layer_tests.engine.judge.intermediates import turns_not_finite
from layer_tests.engine.judge.values import relative_error
from layer_tests.graph import Step, Tap
from layer_tests.graph.cutting import Cut, apart, together
from layer_tests.inputs.outputs import Output, Outputs
from layer_tests.locate.runner import SubgraphRunner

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


@_one_thread()
def flowing(runner: SubgraphRunner, live: Sequence[Step], batch: Sequence[Step]) -> dict[Tap, Reading] | None:
    """The results of `batch`, as the device computes them from the start. None if it cannot."""
    steps = [step for step in live if step <= batch[-1]] if len(runner.workload.calls) == 1 else live
    positions = {position for step in batch for position in step.nodes}
    later = [tap for step in live for tap in runner.graph.needs[step]] + list(runner.graph.final)
    taps = [tap for step in batch for tap in step.results] + [tap for tap in later if tap.after in positions]
    cut = together(runner.graph, steps, taps)
    got = runner.run(cut)
    if got is None:
        return None
    criteria = Criteria(strict=runner.options.strict, rtol=runner.options.rtol, atol=runner.options.atol)
    readings: dict[Tap, Reading] = {}
    for tap, eager, output in _sides(runner, cut, got):
        differs = _differs(eager, output, criteria)
        comparable = eager.is_floating_point() and eager.shape == output.tensor.shape
        not_finite = differs and comparable and turns_not_finite(eager, output.tensor)
        reading = Reading(differs, relative_error(eager, output.tensor) if comparable else None, not_finite)
        readings[tap] = max(readings.get(tap, reading), reading, key=lambda each: (each.differs, each.error or 0))
    return readings


@_one_thread()
def suspects(runner: SubgraphRunner, steps: Sequence[Step]) -> list[Step]:
    """Those that may be wrong on eager's inputs. The judgement is quick, and errs towards suspicion."""
    if len(steps) <= 1:
        return list(steps)
    cut = apart(runner.graph, steps)
    # Static, since exporting hundreds of free sizes is slow. Suspects are confirmed with the shapes asked for.
    got = runner.run(cut, static=True)
    if got is None:
        # What fails in one layer fails in all, and so ends up in one half.
        steps, half = sorted(steps, key=lambda step: runner.graph.head(step).op), len(steps) // 2
        return suspects(runner, steps[:half]) + suspects(runner, steps[half:])
    criteria = Criteria(strict=runner.options.strict, rtol=runner.options.rtol, atol=runner.options.atol)
    wrong = {tap for tap, eager, output in _sides(runner, cut, got) if _is_suspect(eager, output, criteria)}
    return [step for step in steps if wrong.intersection(step.results)]


def _differs(eager: torch.Tensor, output: Output, criteria: Criteria) -> bool:
    return judge([Expected(Output(output.place, eager))], (output,), criteria, ("", "")).status.failed


def _is_suspect(eager: torch.Tensor, output: Output, criteria: Criteria) -> bool:
    eps = torch.finfo(criteria.working_dtype(eager.dtype)).eps if eager.is_floating_point() else 0.0
    is_narrow = eps > torch.finfo(torch.float32).eps
    return _differs(eager, output, replace(criteria, of_largest=_NARROW_EPSILONS * eps * is_narrow))


def _sides(runner: SubgraphRunner, cut: Cut, got: tuple[Outputs, ...]) -> Iterator[tuple[Tap, torch.Tensor, Output]]:
    values = runner.values(cut.taps) if got else {}
    for call, outputs in enumerate(got):
        for tap, output in zip(cut.taps, outputs, strict=True):
            yield tap, values[tap][call], output
