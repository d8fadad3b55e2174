"""Decides whether a device's outputs agree with eager's. docs/reference/judge.md gives the rule and its reasons."""

from collections.abc import Sequence
from dataclasses import replace

from layer_tests.engine.judge.criteria import Criteria, Expected, Verdict
from layer_tests.engine.judge.structure import compare_structure, conform
from layer_tests.engine.judge.values import compare_values, distance_from_float64
from layer_tests.inputs.outputs import Outputs
from layer_tests.results.result import OutputResult, Status

__all__ = ["Criteria", "Expected", "Verdict", "distance_from_float64", "judge", "worst_of"]

_ORDER = (Status.WRONG_STRUCTURE, Status.WRONG_DTYPE, Status.WRONG_SHAPE, Status.WRONG_VALUE, Status.PASS)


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
    verdict, wrong = worst_of(verdicts), sum(each.status.failed for each in verdicts)
    others = f"\n{wrong} of the {len(verdicts)} outputs differ." if wrong > 1 else ""
    return replace(verdict, message=verdict.message + others)


def worst_of(verdicts: Sequence[Verdict]) -> Verdict:
    """The worst of several, with the largest error and the outputs of all."""

    def badness(status: Status, rows: Sequence[OutputResult]) -> tuple[int, bool, float]:
        return (
            -_ORDER.index(status),
            any(row.not_finite for row in rows),
            max([0.0, *(row.max_error or 0 for row in rows)]),
        )

    shown = max(verdicts, key=lambda each: badness(each.status, each.outputs), default=Verdict(Status.PASS))
    rows = sorted(
        (row for each in verdicts for row in each.outputs), key=lambda row: badness(row.status, [row]), reverse=True
    )
    return replace(
        shown,
        max_error=max((each.max_error for each in verdicts if each.max_error is not None), default=None),
        # Learning more of eager's rounding is of use if it can clear any output.
        roundable=any(each.roundable for each in verdicts),
        outputs=tuple(rows),
    )
