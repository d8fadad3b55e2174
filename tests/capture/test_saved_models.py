"""An OpenVINO model that the user saved, against its PyTorch source."""

import os

import pytest
import torch
from torch import nn

from layer_tests import check, pipeline, worker
from layer_tests.core.options import Options
from layer_tests.core.workload import Call, Workload
from layer_tests.locate.search import search


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x, gate):
        return {"sum": self.layers(x) - gate, "gate": gate.sigmoid()}


INPUTS = dict(zip(("gate", "x"), torch.randn(2, 4, 32, generator=torch.Generator().manual_seed(1)), strict=True))


def save(path, compress, **conversion):
    def convert():
        import openvino

        model = openvino.convert_model(Gated(), example_input=(INPUTS["x"], INPUTS["gate"]), **conversion)
        openvino.save_model(model, path, compress_to_fp16=compress)

    assert not worker.run(convert, timeout=120).failure
    return os.fspath(path)


def checked(module, ir, inputs=INPUTS):
    return pipeline.run(Workload(module, (Call.of(inputs),)), Options(ir=ir)).results[0]


@pytest.mark.parametrize("compress", [True, False])
def test_a_sound_model_passes_and_one_of_other_weights_fails(tmp_path, compress):
    ir, module = save(tmp_path / "model.xml", compress), Gated()
    result = checked(module, ir)
    assert (result.status, result.mode, result.precision) == ("pass", "ir", "FP32")
    assert any("saved as FP16" in note for note in result.notes) == compress
    module.layers[0].weight.data *= 1.02 if compress else 1.001
    assert checked(module, ir).status == "wrong_value"


def test_inputs_that_it_cannot_take_are_named_before_it_runs(tmp_path):
    ir = save(tmp_path / "model.xml", False, input=[[4, 32], [4, 32]])
    result = checked(Gated(), ir, {name: tensor[:2] for name, tensor in INPUTS.items()})
    assert (result.status, result.stage) == ("error", "convert")
    assert "'x' takes torch.float32[4,32], but torch.float32[2, 32] was given" in result.message


def test_locate_tells_a_stale_model_from_a_defect(tmp_path):
    ir, module = save(tmp_path / "model.xml", True), Gated()
    module.layers[2].bias.data += 1
    findings = search(Workload(module, (Call.of(INPUTS),)), Options(ir=ir))
    assert not findings.ok
    assert not findings.culprits
    assert "only the saved model is wrong" in findings.notes[0]


def test_a_model_in_memory_and_a_config():
    import openvino as ov

    module = Gated().eval()
    model = ov.convert_model(Gated().eval(), example_input=INPUTS)
    config = {ov.properties.hint.performance_mode: ov.properties.hint.PerformanceMode.LATENCY}
    assert check(module, INPUTS, ir=model, config=config | {"INFERENCE_PRECISION_HINT": ov.Type.f32}).ok
    module.layers[2].bias.data += 1e-2
    assert check(module, INPUTS, ir=model).results[0].status == "wrong_value"
