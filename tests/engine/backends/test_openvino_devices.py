"""Virtual devices. No NPU is at hand, so its properties are stood in for."""

import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from packaging.requirements import Requirement

from layer_tests import check
from layer_tests.engine import worker

X = torch.linspace(-1, 1, 8).reshape(2, 4)
CAPABILITIES = {"CPU": ["BF16", "FP32"], "GPU": ["FP32", "FP16"], "NPU": ["FP16", "INT8"]}


@pytest.mark.parametrize("shapes", ["dynamic", "static"])
@pytest.mark.parametrize("device", ["BATCH:CPU(2)", "BATCH:CPU"])
def test_batch(device, shapes):
    # On a CPU with bfloat16 this also shows that the precision arrives.
    report = check(torch.nn.Linear(4, 4), (X,), devices=[device], shapes=shapes, precision="FP32")
    assert report.ok, report
    assert report.results[0].precision == "FP32"


@pytest.mark.parametrize(
    ("device", "precision", "hints", "coarsest"),
    [
        ("AUTO", "FP32", {"CPU": "f32", "GPU": "f32", "NPU": "f16"}, "FP16"),
        ("AUTO:NPU,CPU", "BF16", {"CPU": "bf16", "NPU": "f16"}, "BF16"),
        ("HETERO:NPU,GPU", "FP32", {"GPU": "f32", "NPU": "f16"}, "FP16"),
        ("AUTO:GPU,CPU", "FP32", {"CPU": "f32", "GPU": "f32"}, "FP32"),
    ],
)
def test_each_device_gets_a_precision_that_it_has(monkeypatch, device, precision, hints, coarsest):
    from layer_tests.engine.backends import openvino, openvino_devices

    def answer(name, key):
        return CAPABILITIES[name] if key == "OPTIMIZATION_CAPABILITIES" else ["INFERENCE_PRECISION_HINT"]

    monkeypatch.setattr(openvino_devices, "core", lambda: SimpleNamespace(available_devices=list(CAPABILITIES)))
    monkeypatch.setattr(openvino_devices, "property_of", answer)
    sent = openvino.OpenVino(device, precision).settings()["DEVICE_PROPERTIES"]
    assert {name: each["INFERENCE_PRECISION_HINT"] for name, each in sent.items()} == hints
    assert openvino_devices.precision_on(device, precision) == coarsest


def test_an_npu_that_auto_does_not_choose_widens_nothing():
    def plug_in():
        from layer_tests.engine.backends import openvino_devices as devices

        real = devices.property_of
        devices.candidates = lambda device: ["CPU", "NPU"] if device == "AUTO" else [device]
        devices.property_of = lambda name, key: CAPABILITIES["NPU"] if name == "NPU" else real(name, key)
        return devices.precision_on("AUTO", "FP32")

    try:
        assert worker.run(plug_in, timeout=120).value == "FP16"
        (result,) = check(torch.nn.Linear(4, 4), (X,), devices=["AUTO"], precision="FP32").results
    finally:
        worker.shared.restart()
    assert (result.status, result.precision, result.notes) == ("pass", "FP32", ()), result


def test_only_a_telemetry_that_can_be_switched_off_is_accepted():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (wanted,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "openvino-telemetry")
    assert list(wanted.specifier.filter(["2025.2.0", "2026.5.0"])) == ["2026.5.0"]
