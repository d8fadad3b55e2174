"""Real defects of OpenVINO, each with the status that it must get."""

import importlib.metadata

import pytest

from layer_tests import check
from tests.core.defects import arange, elementwise, other
from tests.core.defects.case import SEEN_WITH

CASES = arange.CASES | elementwise.CASES | other.CASES
# OpenVINO fills 16 GiB for this one.
SLOW = {("arange_above_2p31", "export")}
# OpenVINO's conversion of this one segfaults in some interpreters and hangs in others, even in a new worker.
CRASHES_OR_HANGS = CASES["crash_static_fractional_pool_empty_batch"]


def parameters():
    other_release = pytest.mark.skip(reason=f"these are the statuses of OpenVINO {SEEN_WITH}")
    for name, case in CASES.items():
        for mode in case.modes:
            marks = [pytest.mark.slow] if (name, mode) in SLOW else []
            if importlib.metadata.version("openvino") != SEEN_WITH:
                marks.append(other_release)
            yield pytest.param(case, mode, id=f"{name}-{mode}", marks=marks)


@pytest.mark.parametrize(("case", "mode"), list(parameters()))
def test_status(case, mode):
    more = [case.second()] if case.second else []
    statuses = ("crash", "hang") if case is CRASHES_OR_HANGS else (case.status,)
    timeout = 5 if "hang" in statuses else 120
    options = {"modes": [mode], "shapes": case.shapes, "strict": case.strict, "timeout": timeout}
    report = check(case.module(), case.inputs(), more, **options)
    (result,) = report.results
    assert result.status in statuses, str(result)
    assert result.stage not in ("reference", "capture")
    assert report.ok == (case.status == "pass")
