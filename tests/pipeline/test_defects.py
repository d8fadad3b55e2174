"""Real defects of OpenVINO, each with the status that it must get."""

import importlib.metadata

import pytest

from layer_tests import check, worker
from tests.pipeline.defects import arange, elementwise, other
from tests.pipeline.defects.case import SEEN_WITH

CASES = arange.CASES | elementwise.CASES | other.CASES
# OpenVINO fills 16 GiB for this one.
SLOW = {("arange_above_2p31", "export")}
# OpenVINO's conversion of this one overwrites the header of a heap block. The address space's random layout then
# decides whether `free` segfaults or waits for ever. With glibc's heap checks it always aborts.
CORRUPTS_THE_HEAP = CASES["crash_static_fractional_pool_empty_batch"]


@pytest.fixture
def heap_checks(monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", "libc_malloc_debug.so.0")
    monkeypatch.setenv("MALLOC_CHECK_", "3")
    worker.shared.close()
    yield
    worker.shared.close()


def parameters():
    other_release = pytest.mark.skip(reason=f"these are the statuses of OpenVINO {SEEN_WITH}")
    for name, case in CASES.items():
        for mode in case.modes:
            marks = [pytest.mark.slow] if (name, mode) in SLOW else []
            if importlib.metadata.version("openvino") != SEEN_WITH:
                marks.append(other_release)
            yield pytest.param(case, mode, id=f"{name}-{mode}", marks=marks)


@pytest.mark.parametrize(("case", "mode"), list(parameters()))
def test_status(case, mode, request):
    if case is CORRUPTS_THE_HEAP:
        request.getfixturevalue("heap_checks")
    more = [case.second()] if case.second else []
    timeout = 5 if case.status == "hang" else 120
    options = {"modes": [mode], "shapes": case.shapes, "strict": case.strict, "timeout": timeout}
    report = check(case.module(), case.inputs(), more, **options)
    (result,) = report.results
    assert result.status == case.status, str(result)
    assert result.stage not in ("reference", "capture")
    assert report.ok == (case.status == "pass")
