"""Element by element, in chunks, so that judging needs little memory beyond the tensors themselves."""

import math
from collections.abc import Sequence

import torch

from layer_tests.judge.expected import Expected, Rule, Verdict
from layer_tests.judge.message import Worst, wrong_values
from layer_tests.judge.structure import conform
from layer_tests.judge.tolerance import Tolerance, chunks, flat
from layer_tests.outputs import Outputs
from layer_tests.result import Status


def compare_values(expected: Expected, tensor: torch.Tensor, rule: Rule, names: tuple[str, str]) -> Verdict:
    eager, got = flat(expected.output.tensor), flat(tensor)
    tolerance = Tolerance(expected, rule) if eager.is_floating_point() else None
    count, max_error = 0, 0.0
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
            if rule.strict:
                misplaced |= (left == 0) & (right == 0) & (left.signbit() != right.signbit())
            wrong = misplaced | (difference > allowed)
            excess = torch.where(misplaced, math.inf, difference / allowed)
        max_error = max(max_error, min(float(difference.max()), torch.finfo(torch.float64).max))
        if found := int(wrong.sum()):
            count += found
            at = int(torch.where(wrong, excess, -1.0).argmax())
            if worst is None or float(excess[at]) > worst.excess:
                index = part.start + at
                worst = Worst(index, eager[index], got[index], float(allowed[at]), float(excess[at]))
    if worst is None:
        return Verdict(Status.PASS, max_error=max_error)
    roundable = tolerance is not None and not rule.explicit and math.isfinite(worst.excess)
    return Verdict(Status.WRONG_VALUE, wrong_values(expected, count, worst, rule, names), max_error, roundable)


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
            same = (exact == right) | (exact.isnan() & right.isnan())
            apart = torch.where(same, 0.0, (exact - right).abs().nan_to_num(math.inf, math.inf))
            distance = max(distance, float(apart.max()))
    return distance
