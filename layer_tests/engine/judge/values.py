"""Element by element, in chunks, so that judging needs little memory beyond the tensors themselves."""

import math
from collections.abc import Sequence

import torch

from layer_tests.engine.judge.criteria import Criteria, Expected, Verdict
from layer_tests.engine.judge.message import Worst, wrong_values
from layer_tests.engine.judge.structure import conform
from layer_tests.engine.judge.tolerance import MASK, Tolerance, chunks, flat
from layer_tests.inputs.outputs import Output, Outputs
from layer_tests.results.result import OutputResult, Status

_SAMPLE = 1 << 15


def compare_values(expected: Expected, tensor: torch.Tensor, criteria: Criteria, names: tuple[str, str]) -> Verdict:
    eager, got = flat(expected.output.tensor), flat(tensor)
    tolerance = Tolerance(expected, criteria) if eager.is_floating_point() or not criteria.exact_integers else None
    count, not_finite, max_error = 0, 0, 0.0
    worst: Worst | None = None
    for part in chunks(len(eager)):
        if torch.equal(eager[part].view(torch.uint8), got[part].view(torch.uint8)):
            continue
        left, right = eager[part].double(), got[part].double()
        finite = left.isfinite() & right.isfinite()
        difference = torch.where(finite, (right - left).abs(), 0.0)
        if tolerance is None:
            # Not through float64, which rounds integers past 2^53.
            wrong = eager[part] != got[part]
            difference = torch.where(wrong, difference.clamp(min=1), 0.0)
            allowed, excess = torch.zeros_like(left), difference
        else:
            allowed = tolerance.allowed(part, torch.where(finite, left.abs(), 0.0), difference)
            misplaced = ~finite & (left != right) & ~(left.isnan() & right.isnan())
            not_finite += int(misplaced.sum())
            if criteria.strict:
                misplaced |= (left == 0) & (right == 0) & (left.signbit() != right.signbit())
            wrong = misplaced | (difference > allowed)
            excess = torch.where(misplaced, math.inf, difference / allowed)
        if not criteria.explicit:
            wrong &= ~_excused(expected, part, got[part], allowed)
        max_error = max(max_error, min(float(difference.max()), torch.finfo(torch.float64).max))
        if found := int(wrong.sum()):
            count += found
            at = int(torch.where(wrong, excess, -1.0).argmax())
            if worst is None or float(excess[at]) > worst.excess:
                index = part.start + at
                worst = Worst(index, eager[index], got[index], float(allowed[at]), float(excess[at]))
    if worst is None:
        row = OutputResult(expected.output.name, Status.PASS, max_error)
        return Verdict(Status.PASS, max_error=max_error, outputs=(row,))
    roundable = not criteria.explicit and math.isfinite(worst.excess)
    cause = "Other values" if worst.eager.isfinite() and worst.got.isfinite() else "NaN or infinity in other places"
    message = wrong_values(expected, count, worst, criteria, names)
    largest = None if not_finite and not (eager.isfinite() & got.isfinite()).any() else max_error
    row = OutputResult(expected.output.name, Status.WRONG_VALUE, largest, not_finite, message)
    return Verdict(Status.WRONG_VALUE, message, largest, roundable, cause, (row,))


def _excused(expected: Expected, part: slice, got: torch.Tensor, allowed: torch.Tensor) -> torch.Tensor:
    """The elements that have other right values than eager's."""
    excused = got.new_zeros((), dtype=torch.bool) if expected.unspecified is None else expected.unspecified[part]
    if expected.exact is not None:
        lost = flat(expected.output.tensor)[part].isnan()
        excused = excused | (lost & got.isclose(expected.exact[part], rtol=16 * torch.finfo(got.dtype).eps, atol=0))
    if expected.bounds is None:
        return excused
    low, high = (each[part] for each in expected.bounds)
    if not got.is_floating_point():
        # An index between two right ones is not right.
        return excused | (got == low) | (got == high)
    margin = torch.minimum(allowed, high.double() - low.double())
    return excused | ((got >= low - margin) & (got <= high + margin))


def allowed_errors(expected: Expected, criteria: Criteria) -> torch.Tensor | None:
    """How far each element may be from eager's, for `comparison_script`. None if any values will do."""
    eager = flat(expected.output.tensor)
    if not expected.values_known:
        return None
    size = eager.double().abs().nan_to_num(0.0, 0.0)
    exact = not (eager.is_floating_point() and len(eager))
    allowed = torch.tensor(-1.0) if exact else Tolerance(expected, criteria).allowed(slice(None), size, size + math.inf)
    for bound in () if criteria.explicit else expected.bounds or ():
        step = (bound.double() - eager.double()).abs().nan_to_num(0.0, 0.0)
        allowed = torch.where(step > allowed.clamp(min=0), step, allowed) if step.any() else allowed
    return allowed


def differing(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Which elements of two eager results, flat, differ by more than another order of addition explains."""
    left, right = flat(one), flat(other)
    allowed = allowed_errors(Expected(Output((), one)), Criteria())
    assert allowed is not None
    return (left != right) & ~((left.double() - right.double()).abs() <= allowed) & ~(left.isnan() & right.isnan())


def comparison_script(expected: Sequence[Expected], criteria: Criteria) -> str:
    """`compare_values` for a standalone script, on its `outputs`, `expected` and `limits`."""
    lines = [
        any(each.output.tensor.is_complex() for each in expected)
        and "x, e = (torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in (x, e))",
        any(each.output.number for each in expected)
        and "x = x if e.dim() else x.to(e.dtype)  # A number has no width.",
        'assert (x.dtype, x.shape) == (e.dtype, e.shape), "another dtype or shape"',
        not all(each.values_known for each in expected) and "if limit is None:\n        continue",
        "near = ((x.double() - e.double()).abs().flatten() <= limit).view(e.shape)",
        "torch.testing.assert_close(torch.where(near, e, x), e, rtol=0, atol=0, equal_nan=True)",
        criteria.strict and 'assert torch.equal(x[e == 0].signbit(), e[e == 0].signbit()), "another sign of zero"',
    ]
    return "\n    ".join(
        ["for x, e, limit in zip(outputs, expected, limits, strict=True):", *(line for line in lines if line)]
    )


def relative_error(eager: torch.Tensor, got: torch.Tensor) -> float | None:
    """The norm of the difference over the norm of eager's value, from a sample. None where that has no meaning."""
    # An odd stride, so that it does not keep to a few channels.
    stride = eager.numel() // _SAMPLE | 1
    left, right = (flat(tensor)[::stride].double() for tensor in (eager, got))
    counted = (left.abs() < MASK) & right.isfinite()
    size = float(left[counted].norm())
    return min(float((right - left)[counted].norm()) / size, MASK) if size else None


def distance_from_float64(expected: Sequence[Expected], got: Outputs) -> float:
    """The largest difference; infinite where the two cannot be subtracted. Eager stands in for a missing float64."""
    expected = [each for each in expected if not each.derived]
    if len(expected) != len(got):
        return math.inf
    distance = 0.0
    for wanted, output in zip(expected, got, strict=True):
        eager, tensor = wanted.output.tensor, conform(wanted.output, output)
        if (eager.shape, eager.dtype) != (tensor.shape, tensor.dtype):
            return math.inf
        eager, tensor = flat(eager), flat(tensor)
        for part in chunks(len(eager) if wanted.values_known else 0):
            exact, right = eager[part].double(), tensor[part].double()
            if wanted.error is not None:
                exact = exact + flat(wanted.error)[part]
            if wanted.exact is not None:
                exact = torch.where(exact.isnan(), wanted.exact[part].double(), exact)
            same = (exact == right) | (exact.isnan() & right.isnan())
            apart = torch.where(same, 0.0, (exact - right).abs().nan_to_num(math.inf, math.inf))
            distance = max(distance, float(apart.max()))
    return distance
