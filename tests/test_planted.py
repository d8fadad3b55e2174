"""The planted faults do what tests/planted says, wherever OpenVINO runs."""

import subprocess
import sys

import pytest
import torch

from layer_tests import check
from tests.planted import Fault, plant

X = torch.linspace(-2, 2, 12).reshape(3, 4)


def statuses(function, x=X, **options):
    return [result.status for result in check(function, (x,), precision="FP32", **options).results]


@pytest.mark.planted(sinh="wrong_value", cosh="wrong_shape", atan="wrong_dtype", erf="unsupported", tan="error")
@pytest.mark.parametrize(
    ("name", "status"),
    {"sinh": "wrong_value", "cosh": "wrong_shape", "atan": "wrong_dtype", "erf": "unsupported", "tan": "error"}.items(),
)
def test_each_kind_gets_its_status(name, status):
    assert statuses(lambda x: getattr(torch, name)(x), modes=["trace", "export"]) == [status] * 2


@pytest.mark.planted(sinh="crash", cosh="hang")
def test_a_crash_and_a_hang_leave_other_operations_sound():
    assert statuses(lambda x: x.sinh()) + statuses(lambda x: x.sin()) == ["crash", "pass"]
    assert statuses(lambda x: x.cosh(), timeout=2) == ["hang"]


@pytest.mark.planted(
    cosh=Fault("wrong_value", after="sinh"),
    atan=Fault("wrong_value", decoder="fx"),
    abs=Fault("wrong_value", above=100),
    erf=Fault("wrong_value", more_than=12),
    sin="loses_nan",
)
def test_a_fault_can_be_narrow():
    assert statuses(lambda x: (x.cosh().sinh(), x.atan(), x.abs(), x.erf(), x.sin())) == ["pass"]
    assert statuses(lambda x: x.sinh().cosh()) == ["wrong_value"]
    assert statuses(lambda x: x.atan(), modes=["export"]) == ["wrong_value"]
    assert statuses(lambda x: x.abs(), X * 100) == ["wrong_value"]
    assert statuses(lambda x: x.erf(), X.repeat(2, 1)) == ["wrong_value"]
    assert statuses(lambda x: x.sin(), X.log()) == ["wrong_value"]


@pytest.mark.planted(relu=Fault("wrong_value", by=0.25), softplus="ignores_arguments")
def test_the_size_of_a_fault_can_be_chosen():
    assert check(torch.nn.ReLU(), (X,), precision="FP32").results[0].max_error == pytest.approx(0.25)
    for beta, status in ((1, "pass"), (1.05, "wrong_value")):
        assert statuses(torch.nn.Softplus(beta), modes=["trace", "script", "export"]) == [status] * 3


@pytest.mark.planted(sinh="wrong_value")
def test_a_fault_can_be_mended():
    assert statuses(lambda x: x.sinh()) == ["wrong_value"]
    plant()
    assert statuses(lambda x: x.sinh()) == ["pass"]


@pytest.mark.planted(sinh="wrong_value")
def test_another_python_has_the_fault_too():
    code = "import numpy, openvino as ov, openvino.opset13 as ops; x = ops.parameter([1], ov.Type.f32); "
    code += "print(ov.compile_model(ov.Model([ops.sinh(x)], [x]), 'CPU')(numpy.zeros(1, 'f'))[0])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[1.]"
