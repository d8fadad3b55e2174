"""Decides whether a device's outputs agree with eager's. docs/judge.md gives the rule and its reasons."""

from collections.abc import Sequence
from dataclasses import replace

from layer_tests.core.outputs import Outputs
from layer_tests.core.result import Status
from layer_tests.judge.criteria import Criteria, Expected, Verdict
from layer_tests.judge.structure import compare_structure, conform
from layer_tests.judge.values import compare_values, distance_from_float64

__all__ = ["Criteria", "Expected", "Verdict", "distance_from_float64", "judge"]


def judge(expected: Sequence[Expected], got: Outputs, criteria: Criteria, names: tuple[str, str]) -> Verdict:
    """The first disagreement of structure, dtype, shape and value, in this order. `names` are the two sides'."""
    if got and len(expected) == len(got):
        pairs = [criteria.aligned(*two, n) for n, two in enumerate(zip(expected, got, strict=True))]
        expected, got = [wanted for wanted, _ in pairs], tuple(output for _, output in pairs)
    if verdict := compare_structure(expected, got, names):
        return verdict
    verdicts = [
        compare_values(wanted, conform(wanted.output, output), criteria, names)
        for wanted, output in zip(expected, got, strict=True)
        if wanted.values_known and criteria.values
    ]
    max_error = max((verdict.max_error or 0.0 for verdict in verdicts), default=None)
    wrong = [verdict for verdict in verdicts if verdict.status.failed]
    if not wrong:
        return Verdict(Status.PASS, max_error=max_error)
    others = f"\n{len(wrong)} of the {len(verdicts)} outputs differ." if len(wrong) > 1 else ""
    # An output that no rounding can excuse says more than one whose tolerance may yet grow.
    shown = min(wrong, key=lambda verdict: verdict.roundable)
    return replace(shown, message=shown.message + others, max_error=max_error)
