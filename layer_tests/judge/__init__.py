"""Decides whether a device's outputs agree with eager's. docs/judge.md gives the rule and its reasons."""

from collections.abc import Sequence

from layer_tests.judge.expected import Expected, Rule, Verdict
from layer_tests.judge.structure import compare_structure, conform
from layer_tests.judge.values import compare_values, distance_from_float64
from layer_tests.outputs import Outputs
from layer_tests.result import Status

__all__ = ["Expected", "Rule", "Verdict", "distance_from_float64", "judge"]


def judge(expected: Sequence[Expected], got: Outputs, rule: Rule, names: tuple[str, str]) -> Verdict:
    """The first disagreement of structure, dtype, shape and value, in this order. `names` are the two sides'."""
    if verdict := compare_structure(expected, got, names):
        return verdict
    verdicts = [
        compare_values(wanted, conform(wanted.output, output), rule, names)
        for wanted, output in zip(expected, got, strict=True)
        if wanted.values_known
    ]
    max_error = max((verdict.max_error or 0.0 for verdict in verdicts), default=None)
    wrong = [verdict for verdict in verdicts if verdict.status.failed]
    if not wrong:
        return Verdict(Status.PASS, max_error=max_error)
    others = f"\n{len(wrong)} of the {len(verdicts)} outputs differ." if len(wrong) > 1 else ""
    # An output that no rounding can excuse says more than one whose tolerance may yet grow.
    shown = min(wrong, key=lambda verdict: verdict.roundable)
    return Verdict(Status.WRONG_VALUE, shown.message + others, max_error, shown.roundable)
