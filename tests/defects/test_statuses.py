"""Real defects of OpenVINO, each with the status that it must get."""

import importlib.metadata

import openvino as ov
import pytest

from examples.defects import arange, elementwise, other
from examples.defects.case import SEEN_WITH
from layer_tests import check
from layer_tests.engine import worker

CASES = arange.CASES | elementwise.CASES | other.CASES
# OpenVINO fills 16 GiB for this one.
SLOW = {("arange_above_2p31", "export")}
# OpenVINO's conversion of this one overwrites the header of a heap block. The address space's random layout then
# decides whether `free` segfaults or waits for ever. With glibc's heap checks it always aborts.
CORRUPTS_THE_HEAP = CASES["crash_static_fractional_pool_empty_batch"]
# `convert_model(module)` freezes the module, so PyTorch computes a constant range. It cannot convert the third.
WHEN_SCRIPTED = {
    CASES["arange_count_extra"]: "pass",
    CASES["arange_float64_count"]: "pass",
    CASES["fill_contiguous_copy_leaks"]: "error",
}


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
    status = WHEN_SCRIPTED.get(case, case.status) if mode == "script" else case.status
    assert result.status == status, str(result)
    assert result.stage not in ("reference", "capture")
    assert report.ok == (status == "pass")


@pytest.mark.parametrize("name", ["arange_count_extra", "arange_float64_count"])
def test_a_frozen_range_is_right_in_plain_openvino(name):
    module, inputs = CASES[name].module(), CASES[name].inputs()
    model = ov.convert_model(module, input=[([1], ov.Type.f32)])
    wanted = module(*inputs)
    assert ov.compile_model(model, "CPU")(inputs)[0].shape == (wanted[0] if isinstance(wanted, tuple) else wanted).shape


@pytest.mark.skipif(importlib.metadata.version("openvino") != SEEN_WITH, reason=f"a defect of OpenVINO {SEEN_WITH}")
def test_the_plain_scripted_call_fails_where_check_says_so():
    with pytest.raises(Exception, match="t_reverseprop"):
        ov.convert_model(CASES["fill_contiguous_copy_leaks"].module())
