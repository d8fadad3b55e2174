"""Real defects of OpenVINO, each with the status that it must get."""

import openvino as ov
import pytest
import torch

from examples.defects.catalogue import CASES
from layer_tests import check
from layer_tests.engine import worker
from tests.defects.mended import require_defect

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
    """Each defect is tried in its first mode. The others are slow: OpenVINO fills 16 GiB for one of them."""
    for name, case in CASES.items():
        for mode in case.modes:
            is_slow = mode != case.modes[0] and case.status != "pass"
            yield pytest.param(case, mode, id=f"{name}-{mode}", marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(("case", "mode"), list(parameters()))
def test_status(case, mode, request):
    torch.manual_seed(0)
    if case is CORRUPTS_THE_HEAP:
        request.getfixturevalue("heap_checks")
    more = [case.second()] if case.second else []
    timeout = 3 if case.status == "hang" else 120
    options = {"modes": [mode], "shapes": case.shapes, "strict": case.strict, "timeout": timeout}
    report = check(case.module(), case.inputs(), more, **options)
    (result,) = report.results
    status = WHEN_SCRIPTED.get(case, case.status) if mode == "script" else case.status
    require_defect(result, status)
    assert result.stage not in ("reference", "capture")
    assert report.ok == (status == "pass")


@pytest.mark.parametrize("name", ["arange_count_extra", "arange_float64_count"])
def test_a_frozen_range_is_right_in_plain_openvino(name):
    module, inputs = CASES[name].module(), CASES[name].inputs()
    model = ov.convert_model(module, input=[([1], ov.Type.f32)])
    wanted = module(*inputs)
    assert ov.compile_model(model, "CPU")(inputs)[0].shape == (wanted[0] if isinstance(wanted, tuple) else wanted).shape


def test_the_plain_scripted_call_fails_where_check_says_so():
    case = CASES["fill_contiguous_copy_leaks"]
    require_defect(check(case.module(), case.inputs(), modes=["script"]).results[0], "error")
    with pytest.raises(Exception, match="t_reverseprop"):
        ov.convert_model(case.module())
