"""A message leads with the cause, and keeps the runtime's own text, which known failures match."""

import openvino as ov
import pytest
import torch

from layer_tests import check

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.linspace(-2, 2, 32).reshape(4, 8)
LINEAR = torch.nn.Linear(8, 8).eval()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("ir") / "m.xml"
    ov.save_model(ov.convert_model(LINEAR, example_input=X), path, compress_to_fp16=False)
    return path.read_bytes(), path.with_suffix(".bin").read_bytes()


@pytest.mark.parametrize(
    ("damage", "lead"),
    [
        (lambda xml, weights: (xml[: len(xml) // 2], weights), "m.xml is cut off or damaged"),
        (lambda xml, weights: (b"", weights), "m.xml is empty"),
        (lambda xml, weights: (weights, weights), "m.xml is not an IR"),
        (lambda xml, weights: (b"<html></html>", weights), "m.xml is not an IR"),
        (lambda xml, weights: (xml.replace(b'from-layer="1"', b'from-layer="71"'), weights), "m.xml is damaged"),
        (lambda xml, weights: (xml.replace(b'shape="8, 8"', b'shape="8, 9"'), weights), "the IR is damaged"),
        (lambda xml, weights: (xml, None), "m.bin, which holds the weights, is missing"),
        (lambda xml, weights: (xml, weights[:20]), "m.bin is cut off, or is another model's: it has 20 bytes"),
    ],
)
def test_a_damaged_ir(damage, lead, whole, tmp_path):
    for name, content in zip(("m.xml", "m.bin"), damage(*whole), strict=True):
        if content is not None:
            (tmp_path / name).write_bytes(content)
    (result,) = check(LINEAR, (X,), ir=tmp_path / "m.xml").results
    first, _, rest = result.message.partition("\n")
    assert result.status == "error"
    assert lead in first
    assert rest.startswith("RuntimeError: Exception from src/")


@pytest.mark.parametrize(
    ("function", "lead"),
    [
        (lambda x: x.view(int(x.shape[0]), -1) + torch.ones(8), "its inputs differ in the size of dimension 1."),
        (lambda x: x.view(int(x.shape[0]), int(x.shape[1])), "a tensor of shape [3, 8] cannot be reshaped to [4, 8]."),
    ],
)
def test_an_inference_error(function, lead):
    (result,) = check(function, (X,), [(X[:3],)]).results
    first, _, rest = result.message.partition("\n")
    assert (result.status, result.stage) == ("error", "infer")
    assert first.startswith("With more_inputs[0]: OpenVINO fails at its ")
    assert first.endswith(lead)
    assert rest.startswith("RuntimeError: Exception from src/")


@pytest.mark.planted(atan="unsupported")
def test_an_operation_without_a_rule():
    (result,) = check(torch.atan, (X,)).results
    assert result.message.startswith("OpenVINO has no conversion rule for aten::atan.\n")
    assert "No conversion rule found for operations: aten::atan" in result.message
