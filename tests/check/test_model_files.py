"""An IR or an ONNX file as the model, with no PyTorch module."""

import json
import os
import subprocess
import sys

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest
import torch
from torch import nn

import layer_tests
from layer_tests.cli import main


class Net(nn.Module):
    def __init__(self, scale=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.last, self.scale = nn.Linear(32, 64), nn.Linear(64, 64), nn.Linear(64, 10), scale

    def forward(self, x, shift):
        hidden = (torch.atan(self.first(x)) + 2) * self.scale
        return self.last(self.second(hidden) / self.scale).tanh() + shift


INPUTS = {"shift": torch.full((4, 10), 0.25), "x": torch.linspace(-1, 1, 128).view(4, 32).sin()}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, scale=1.0, edit=lambda model: model, **options):
    model = edit(ov.convert_model(Net(scale).eval(), example_input=INPUTS))
    ov.save_model(model, name, **{"compress_to_fp16": False} | options)
    return name


def exported():
    inputs = (INPUTS["x"], INPUTS["shift"])
    torch.onnx.export(Net().eval(), inputs, "m.onnx", input_names=["x", "shift"], output_names=["y"], dynamo=False)
    return "m.onnx"


def test_one_ir_against_itself_overflows_in_fp16_at_a_node_that_is_named():
    assert layer_tests.check(saved("sound.xml", compress_to_fp16=True), INPUTS, precision="FP16").ok
    findings = layer_tests.locate(saved("m.xml", scale=1e6), INPUTS, precision="FP16")
    assert (findings.report.results[0].cause, findings.first.kind) == ("Precision", "overflow")
    assert findings.first.module_path in [each.get_friendly_name() for each in ov.Core().read_model("m.xml").get_ops()]
    assert "m.xml on the CPU in FP32" in str(findings.report)


def test_fix_marks_what_overflows_in_a_lone_file():
    np.savez("in.npz", **{name: each.numpy() for name, each in INPUTS.items()})
    assert main(["fix", saved("m.xml", scale=1e6), "--inputs=in.npz", "--precision=FP16", "--output=new.xml"]) == 0
    assert layer_tests.check(Net(1e6).eval(), INPUTS, ir="new.xml", precision="FP16", other_inputs=False).ok


def test_fix_restores_layers_from_the_first_ir():
    import nncf

    int8 = saved("int8.xml", edit=nncf.compress_weights)
    (before,) = layer_tests.check(saved("m.xml"), INPUTS, ir=int8, precision="FP32", other_inputs=False).results
    fixed = layer_tests.fix("m.xml", INPUTS, ir=int8, precision="FP32", max_loss=before.loss / 2)
    assert fixed.ok and fixed.report.results[0].loss <= before.loss / 2


def test_a_compressed_ir_is_measured_against_the_first():
    import nncf

    int8 = saved("int8.xml", edit=nncf.compress_weights)
    (result,) = layer_tests.check(saved("m.xml"), INPUTS, ir=int8, precision="FP32").results
    (with_module,) = layer_tests.check(Net().eval(), INPUTS, ir=int8, precision="FP32").results
    assert (result.status, result.compression) == ("pass", with_module.compression)
    assert result.loss == pytest.approx(with_module.loss, rel=0.01)


def test_a_spoiled_weight_is_named_by_its_node():
    def spoil(model):
        weight = next(each for each in model.get_ops() if each.get_friendly_name() == "self.second.weight")
        wrong = ops.constant(weight.data * 1.2, name="self.second.weight")
        for port in weight.output(0).get_target_inputs():
            port.replace_source_output(wrong.output(0))
        return model

    for fp16 in (False, True):
        findings = layer_tests.locate(saved("m.xml"), INPUTS, ir=saved("bad.xml", edit=spoil, compress_to_fp16=fp16))
        assert not findings.report.ok and findings.first.module_path.startswith("__module.second/")


def test_an_onnx_file_passes_against_onnx_runtime():
    (result,) = layer_tests.check(exported(), INPUTS).results
    assert (result.status, "m.onnx in ONNX Runtime" in str(result)) == ("pass", True)


@pytest.mark.planted(atan="wrong_value")
def test_a_defect_in_an_onnx_file_is_named_by_its_node(capsys):
    np.savez("in.npz", **{name: each.numpy() for name, each in INPUTS.items()})
    assert main(["locate", exported(), "--inputs", "in.npz", "--json", "o.json", "--reproducer", "scripts"]) == 1
    with open("o.json") as file:
        (culprit,) = json.load(file)["culprits"]
    assert (culprit["module_path"], culprit["op"]) == ("/Atan", "onnx.Atan")

    def run(**faults):
        script = [sys.executable, culprit["reproducer"]]
        return subprocess.run(script, env=os.environ | faults, capture_output=True, text=True)

    wrong, mended = run(), run(PLANTED_FAULTS="{}")
    assert ("AssertionError" in wrong.stderr, mended.returncode) == (True, 0), wrong.stderr + mended.stderr
    assert "The nodes: ['Parameter', 'Atan', 'Result']" in mended.stdout


def test_a_file_that_is_replaced_is_read_again():
    assert layer_tests.check(saved("m.xml"), INPUTS, ir=saved("same.xml"), other_inputs=False).ok
    assert not layer_tests.check(saved("m.xml", scale=0.1), INPUTS, ir="same.xml", other_inputs=False).ok


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.xml", "give some with --inputs"),
        ("n.xml --inputs in.npz", "Did you mean 'm.xml'?"),
        ("m.xml --inputs x.npy", "these inputs are missing"),
        ("lone.xml --inputs in.npz", "lone.bin, which holds the weights, is missing"),
        ("m.xml --inputs in.npz --device ORT", "ORT needs the PyTorch model"),
        ("m.xml --inputs in.npz --json m.bin", "m.bin"),
    ],
)
def test_a_wrong_call_names_its_cause(arguments, message, tmp_path, capsys):
    np.savez("in.npz", **{name: each.numpy() for name, each in INPUTS.items()})
    np.save("x.npy", INPUTS["x"].numpy())
    (tmp_path / "lone.xml").write_bytes((tmp_path / saved("m.xml")).read_bytes())
    assert main(["compare", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
