"""How a saved model's inputs, outputs, state and settings meet those of its source."""

import openvino as ov
import pytest
import torch
from openvino.passes import MakeStateful, Manager
from torch import nn

from examples.saved_models.networks import saved, times
from layer_tests import check, locate


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x, gate=None, shift=None):
        return {"sum": self.layers(x) - (0 if gate is None else gate), "squashed": x.sigmoid()}


GATE, X = torch.randn(2, 4, 32, generator=torch.Generator().manual_seed(1))
INPUTS = {"gate": GATE, "x": X}


def converted(**conversion):
    return ov.convert_model(Gated().eval(), example_input=(X, GATE), **conversion)


def test_inputs_and_outputs_go_by_name():
    model = converted()
    reordered = ov.Model(model.get_results()[::-1], model.get_parameters()[::-1])
    for inputs in (INPUTS, (X, GATE)):
        (result,) = check(Gated(), inputs, ir=reordered).results
        assert (result.status, result.mode, result.notes, result.compression) == ("pass", "ir", (), ())
    model.output(0).set_names({"squashed"})
    model.output(1).set_names({"sum"})
    assert not check(Gated(), INPUTS, ir=model).ok


def test_an_output_that_it_lacks_is_noted():
    model = converted()
    (result,) = check(Gated(), INPUTS, ir=ov.Model(model.get_results()[:1], model.get_parameters())).results
    assert (result.status, [row.name for row in result.outputs]) == ("pass", ["output 'sum'"])
    assert "lacks output 'squashed'" in result.notes[0]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X}, "missing: gate"),
        ({"x": X, "shift": GATE}, "missing: gate"),
        ((X[:2], GATE[:2]), "'x' takes torch.float32[4,32], but torch.float32[2, 32] was given"),
    ],
)
def test_inputs_that_it_cannot_take_are_named_before_it_runs(inputs, message):
    (result,) = check(Gated(), inputs, ir=converted(input=[[4, 32], [4, 32]])).results
    assert (result.status, result.stage) == ("error", "convert")
    assert message in result.message


@pytest.mark.planted(softplus="ignores_arguments")
def test_locate_tells_a_stale_model_from_a_defect_of_openvino():
    module = Gated()
    module.layers[2].bias.data += 1
    findings = locate(module, INPUTS, ir=converted())
    assert (findings.first.module_path, findings.first.kind) == ("layers.2", "saved")
    assert "only the saved model is wrong" in findings.notes[0]
    module.layers[1] = nn.Softplus(beta=3)
    findings = locate(module, INPUTS, ir=ov.convert_model(module.eval(), example_input=(X, GATE)))
    assert [(each.module_path, each.kind) for each in findings.culprits] == [("layers.1", "defect")]


@pytest.mark.planted(softplus="ignores_arguments")
def test_a_config_wins_and_the_result_says_what_ran(tmp_path):
    ir, hint = saved(converted(), tmp_path, fp16=False), ov.properties.hint
    config = {hint.performance_mode: hint.PerformanceMode.LATENCY, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64}
    (result,) = check(Gated(), INPUTS, ir=ir, config=config | {hint.inference_precision: ov.Type.f32}).results
    assert (result.status, result.settings["DYNAMIC_QUANTIZATION_GROUP_SIZE"]) == ("pass", "64")
    own = ov.Core().compile_model(ir, "CPU")
    for (result,) in (check(Gated(), INPUTS, ir=each, precision="default").results for each in (ir, None)):
        assert (result.status, result.notes) == ("pass", ())
        assert result.settings["DYNAMIC_QUANTIZATION_GROUP_SIZE"] == str(
            own.get_property(hint.dynamic_quantization_group_size)
        )
        assert result.precision.replace("FP", "F").lower() == own.get_property(hint.inference_precision).to_string()
    assert locate(nn.Softplus(beta=3), (X,), precision="DEFAULT").first.op == "aten.softplus.default"


def test_the_fixture_takes_one(assert_matches_eager, tmp_path):
    report = assert_matches_eager(Gated(), INPUTS, ir=saved(converted(), tmp_path), config={"NUM_STREAMS": 1})
    assert report.results[0].compression == ("FP16 weights",)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": {"NUM_STREAM": 1}}, "Did you mean 'NUM_STREAMS'"),
        ({"config": {"KV_CACHE_PRECISION": "u9"}}, "refuses KV_CACHE_PRECISION=u9"),
        ({"max_loss": -1}, "not negative"),
        ({"decode": 4, "ir": None}, "needs ir"),
        ({"decode": 4}, "needs a model with state"),
        ({"decode": 10**6}, "from 0 to 4,096"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        check(Gated(), INPUTS, **{"ir": converted()} | arguments)


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.mix = nn.Linear(32, 32)

    def forward(self, x, memory):
        memory = (self.mix(memory) + x).tanh()
        return memory * 2, memory


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.memory = Cell(), torch.zeros(4, 32)

    def forward(self, x):
        y, self.memory = self.cell(x, self.memory)
        return y


@pytest.mark.parametrize("fp16", [False, True])
def test_any_other_state_is_stepped_through_more_inputs(tmp_path, fp16):
    model = ov.convert_model(Cell().eval(), example_input=(X, GATE), input=[[4, 32], [4, 32]])
    manager = Manager()
    manager.register_pass(MakeStateful([(model.get_parameters()[1], model.get_results()[1])]))
    manager.run_passes(model)
    assert check(Streaming(), (X,), [(GATE,), (X,)], ir=saved(model, tmp_path, fp16)).results[0].notes == ()
    assert locate(Streaming(), (X,), [(GATE,), (X,)], ir=saved(model, tmp_path, fp16)).ok
    (sink,) = model.get_sinks()
    sink.input(0).replace_source_output(times(0.99)(sink.input_value(0)).output(0))
    spoiled = saved(model, tmp_path, fp16)
    (result,) = check(Streaming(), (X,), ir=spoiled).results
    assert (result.status, "has state" in result.notes[0]) == ("pass", True)
    (result,) = check(Streaming(), (X,), [(GATE,)], ir=spoiled).results
    assert [(row.name, row.status) for row in result.inputs] == [("more_inputs[0]", "wrong_value"), ("inputs", "pass")]
