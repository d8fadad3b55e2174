"""torch's global settings around a check, and references that cannot be learnt in full."""

import openvino as ov
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests import check

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.planted(softplus="ignores_arguments")]


@pytest.fixture
def default_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("mode", ["trace", "script", "export"])
def test_a_default_dtype_of_float64(default_float64, mode):
    check(nn.Sequential(nn.Linear(8, 8), nn.Tanh()).eval(), torch.randn(4, 8), modes=[mode]).raise_for_status()
    (wrong,) = check(nn.Softplus(beta=1.05), torch.randn(4, 8), modes=[mode]).results
    assert wrong.status == "wrong_value"


def test_the_precision_of_products_does_not_leak_into_the_next_check():
    def careless(x):
        torch.set_float32_matmul_precision("medium")
        return x + 1

    def careful(x):
        assert torch.get_float32_matmul_precision() == "highest"
        return x + 1

    check(careless, torch.ones(2)).raise_for_status()
    check(careful, torch.ones(2)).raise_for_status()


def test_a_rounding_run_that_fails_is_noted():
    def exacting(x):
        y = x * 0.1
        assert torch.get_default_dtype() == torch.float32 or bool((y * 3 == y * 3).all())
        return F.softplus(y, beta=3)

    (result,) = check(exacting, torch.randn(256)).results
    assert result.status == "wrong_value"
    assert any("measure rounding failed" in note for note in result.notes), result.notes


def test_two_devices_agree_on_an_fp16_model(tmp_path):
    """ORT runs a new float32 export, and the CPU runs weights that were rounded."""
    torch.manual_seed(0)
    module, x = nn.Linear(64, 64).eval(), torch.randn(8, 64)
    ov.save_model(ov.convert_model(module, example_input=x), tmp_path / "model.xml")
    report = check(module, x, modes=["onnx"], devices=["CPU", "ORT"], ir=tmp_path / "model.xml")
    assert [pair.status for pair in report.pairs] == ["pass"] and report.ok, str(report)
