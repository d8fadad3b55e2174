"""Every sound kernel of the table passes, and every spoiled one fails for its own reason."""

import pytest

from layer_tests import check_kernel
from tests.check_kernel.table.rows import REFERENCES, ROWS, wrapped

# On the CPU, these and the elementwise rows without gradients show each failure. The others take longer.
QUICK_FLAWS = ("RACE", "READS_PAST", "ONE_PASS", "HALF_A_DERIVATIVE")


def marks(language, row):
    is_elementwise = row.operation in ("silu", "relu", "elu") and not row.gradient and row.flaw != "ONE_GRID"
    return (
        [pytest.mark.gpu]
        if language != "c"
        else []
        if is_elementwise or row.flaw in QUICK_FLAWS
        else [pytest.mark.slow]
    )


TABLE = [
    pytest.param(language, row, id=f"{language}-{row}", marks=marks(language, row))
    for row in ROWS
    for language in row.languages
]


@pytest.mark.parametrize(("language", "row"), TABLE)
def test_verdict(language, row, launcher):
    kernel, inputs = wrapped(row, launcher(language)), row.example("cpu" if language == "c" else "cuda")
    options = {"timeout": 3} if row.flaw == "HANGS" else {}
    report = check_kernel(kernel, REFERENCES[row.operation][0], inputs, **options)
    print(report)
    assert report.ok == (row.broken is None)
    if row.broken:
        assert any(each.broken is row.broken and row.case in each.case for each in report.failures), report
    else:
        assert len(report.passed) > 40
        assert bool(report.refused) == (row.flaw == "REFUSES_STRIDES")
    if row.flaw in ("CRASHES", "HANGS"):
        # It cost one case, and the check went on.
        assert [each.others for each in report.failures] == [()]
        assert any("NaN" in case for case in report.passed)
