"""The mode "onnx" and the device "ORT", through every caller of the engine."""

import importlib.util
from pathlib import Path

import pytest
import torch
from torch import nn

from layer_tests import adapt, check, locate
from layer_tests.cli import main
from layer_tests.options import Options
from layer_tests.reproducer import reproducer
from layer_tests.results.results_file import read
from tests.scripts import run_in_worker

pytestmark = pytest.mark.planted(sinh="wrong_value")

X = torch.linspace(-2, 2, 12).reshape(3, 4)
BOTH = {"modes": ["onnx"], "devices": ["CPU", "ORT"]}


class OtherWhenExported(nn.Module):
    def forward(self, x):
        return x + (1 if torch.onnx.is_in_onnx_export() else 2)


class Sinh(nn.Module):
    def forward(self, x):
        return x.sinh()


def test_a_sound_model_passes_on_both_with_other_sizes_and_an_unused_input():
    network = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8)).eval()
    report = check(lambda unused, x: {"y": network(x), "n": x.argmax(1)}, (X, X), [(X, X[:2])], **BOTH)
    assert [(r.label, r.status, r.notes) for r in report.results] == [
        (f"onnx on {d}", "pass", ()) for d in BOTH["devices"]
    ]
    assert [(pair.status, pair.at_fault) for pair in report.pairs] == [("pass", None)]


@pytest.mark.parametrize(
    ("module", "statuses", "at_fault"),
    [(OtherWhenExported(), ["wrong_value"] * 2, "exporter"), (Sinh(), ["wrong_value", "pass"], "OpenVINO")],
)
def test_the_pair_says_who_is_at_fault(module, statuses, at_fault):
    report = check(module.eval(), (X,), **BOTH)
    assert ([result.status for result in report.results], report.pairs[0].at_fault) == (statuses, at_fault)
    assert f"{at_fault} is at fault" in str(report)


def test_ort_runs_only_its_own_mode():
    report = check(torch.tanh, (X,), devices=["CPU", "ORT"])
    assert [(pair.first, pair.second) for pair in report.pairs] == [("trace on CPU", "onnx on ORT")]


def test_locate():
    findings = locate(nn.Sequential(nn.Linear(4, 4), nn.Hardtanh(-9, 9), Sinh()).eval(), (X,), **BOTH)
    assert [(each.module_path, each.seen) for each in findings.culprits] == [("2", ("onnx on CPU",))]
    assert "torch.onnx.export" in findings.first.reproducer


@pytest.mark.parametrize(("device", "fails"), [("CPU", True), ("ORT", False)])
def test_a_reproducer(device, fails, tmp_path):
    outcome = run_in_worker(reproducer(Sinh().eval(), (X,), Options(("onnx",), (device,)), shrink=False), tmp_path)
    assert (bool(outcome.failure), "Tensor-likes are not equal" in outcome.message) == (fails, fails), outcome.message


def test_the_sweep(tmp_path):
    axes = ["--op", "sin,tanh", "--mode", "onnx", "--device", "CPU", "--device", "ORT", "--max-samples", "1"]
    assert main(["sweep", *axes, "--results", str(tmp_path / "results.jsonl")]) == 0
    records = read([tmp_path / "results.jsonl"]).records.values()
    assert sorted((record.device, record.status) for record in records) == [("CPU", "pass")] * 2 + [("ORT", "pass")] * 2


def test_without_the_extra_the_error_names_it(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name.startswith("onnx") else find(name))
    with pytest.raises(ValueError, match=r"pip install 'layer-tests\[onnx\]'"):
        check(torch.tanh, (X,), modes=["onnx"])


def table(mebibytes):
    """With inputs that read its first row and its last."""
    rows = mebibytes * 256
    return nn.Sequential(nn.Embedding(rows, 1024), nn.Linear(1024, 4)).eval(), (torch.tensor([[0, 7, rows - 1]]),)


@pytest.mark.parametrize("mebibytes", [65, pytest.param(2100, marks=pytest.mark.slow)])
def test_a_model_with_external_data(mebibytes):
    report = check(*table(mebibytes), timeout=300, **BOTH)
    assert [(result.status, result.notes) for result in report.results] == [("pass", ())] * 2, str(report)


def test_external_data_lasts_as_long_as_the_program():
    program, _ = adapt(*table(65), "onnx")
    folder = Path(program).parent
    assert sorted(each.name for each in folder.iterdir()) == ["model.onnx", "model.onnx.data"]
    del program
    assert not folder.exists()


def test_ort_takes_and_returns_bfloat16(tmp_path):
    def function(x, empty, scalar):
        return (x.float() + 1).bfloat16(), x.float(), empty.float().bfloat16(), (-scalar.float()).bfloat16()

    inputs = (X.bfloat16().t(), X[:0].bfloat16(), X[0, 0].bfloat16())
    report = check(function, inputs, devices=["ORT"])
    assert report.results[0].status == "pass", str(report)
    outcome = run_in_worker(reproducer(function, inputs, Options(("onnx",), ("ORT",)), shrink=False), tmp_path)
    assert not outcome.failure, outcome.message


@pytest.mark.parametrize("module", [nn.Linear(4, 4), nn.Conv1d(3, 3, 1)])
def test_ort_says_that_it_lacks_operations_for_bfloat16(module):
    (result,) = check(module.bfloat16().eval(), (X[None].bfloat16(),), devices=["ORT"]).results
    first, _, rest = result.message.partition("\n")
    assert first.startswith("ONNX Runtime lacks most operations for bfloat16")
    assert "[ONNXRuntimeError]" in rest


def test_an_inference_error_of_ort_leads_with_its_cause():
    (result,) = check(lambda x: x.view(-1, 12) if x.numel() == 12 else x, (X,), [(X[:2],)], devices=["ORT"]).results
    first, _, rest = result.message.partition("\n")
    assert first.startswith("With more_inputs[0]: ONNX Runtime fails at its Reshape node 'node_view': The input tensor")
    assert "reshape_helper.h" in rest
