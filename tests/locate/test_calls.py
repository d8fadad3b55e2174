"""A culprit's code and arguments."""

import json

import openvino as ov
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests import locate
from layer_tests.graph.provenance import Source
from tests.planted import Fault

pytestmark = pytest.mark.planted(
    softplus="ignores_arguments", round="ignores_arguments", cosh=Fault("wrong_value", after="add")
)

X = torch.linspace(-1, 1, 12).view(3, 4)


class Keywords(nn.Module):
    def forward(self, x):
        return torch.round(x, decimals=1)


class Scalar(nn.Module):
    def forward(self, x):
        return F.softplus(x.max() / 4, 3.0, 10.0)


class Slope(nn.Module):
    def __init__(self, slope):
        super().__init__()
        self.slope = slope

    def forward(self, x):
        return F.leaky_relu(x.sin(), negative_slope=self.slope)


@pytest.mark.parametrize("mode", ["trace", "script", "export"])
def test_arguments_have_their_names_in_every_mode(mode):
    culprit = locate(Keywords(), (X,), modes=[mode]).first
    assert culprit.call == "round(float32[3, 4], decimals=1)"
    assert culprit.source.code == "return torch.round(x, decimals=1)"


def test_a_tensor_without_dimensions_shows_its_dtype_and_value():
    assert locate(Scalar(), (X,)).first.call == "softplus(float32(0.25), beta=3.0, threshold=10.0)"


def test_each_operation_of_a_combination_has_them_in_json():
    def model(x, y):
        total = x.abs() + y
        return total.cosh() * 2

    findings = locate(model, (X, X[0]))
    (culprit,) = json.loads(findings.to_json())["culprits"]
    assert [(each["code"], each["call"]) for each in culprit["span"]] == [
        ("total = x.abs() + y", "add(float32[3, 4], other=float32[4], alpha=1)"),
        ("return total.cosh() * 2", "cosh(float32[3, 4])"),
    ]


def test_a_culprit_in_a_saved_model_has_them():
    culprit = locate(Slope(0.5), (X,), ir=ov.convert_model(Slope(0.1).eval(), example_input=X)).first
    assert culprit.call.startswith("leaky_relu(float32[3, 4], negative_slope=0.5")
    assert culprit.source.code == "return F.leaky_relu(x.sin(), negative_slope=self.slope)"


@pytest.mark.parametrize(
    ("text", "line", "code"),
    [
        (b"if x:\n    y = f(\n        1)\n", 3, "y = f(\n    1)"),
        (b"if x:\n    y = 1\n", 1, "if x:"),
        (b"y = f(\n" + b"  1,\n" * 40 + b")\n", 2, "1,"),
        (b"this is (no Python\n", 1, "this is (no Python"),
        (b"y = 1\n", 7, ""),
        (b"\xff\xfe\0", 1, ""),
        (None, 1, ""),
    ],
    ids=["statement", "branch", "long", "edited", "shortened", "binary", "gone"],
)
def test_the_code_of_a_line(tmp_path, text, line, code):
    if text is not None:
        (tmp_path / "model.py").write_bytes(text)
    assert Source(f"{tmp_path}/model.py:{line}").code == code
