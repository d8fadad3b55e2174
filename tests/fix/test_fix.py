"""`fix` on planted faults. Each mended model also runs without the engine, on inputs that `fix` never saw."""

import copy
import json
from collections import Counter

import openvino
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from examples.defects.hosts import assert_right
from layer_tests import CheckFailed, check, fix
from layer_tests.fix import mending
from tests.planted import Fault

pytestmark = pytest.mark.planted(softplus="ignores_arguments", atan="unsupported")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def large(monkeypatch):
    """Every model counts as one that is too large for another mode to be the smallest change."""
    monkeypatch.setattr(mending, "_SMALL", 0)


def between_layers(*middle):
    return nn.Sequential(nn.Linear(6, 8), nn.GELU(), *middle, nn.LayerNorm(8), nn.Linear(8, 3)).eval()


def operations(model):
    return Counter(node.get_type_name() for node in model.get_ops())


def done(fixed):
    return [(each.module_path, each.op.split(".")[1], each.action) for each in fixed.rewrites]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_a_sound_model_is_the_plain_conversion_and_costs_one_check():
    model, x, steps = between_layers(), torch.randn(2, 6), []
    fixed = fix(model, (x,), precision="FP32", progress=steps.append)
    assert fixed.ok and fixed.report.ok and fixed.rewrites == []
    assert operations(fixed.model) == operations(openvino.convert_model(model, example_input=x))
    assert steps == ["making fresh inputs", "trace, dynamic shapes: checking the whole model", "trying other sizes"]
    assert "was not changed" in str(fixed)


def test_only_the_culprit_is_rewritten_and_the_module_is_left_alone(tmp_path):
    model, x = between_layers(nn.Softplus(beta=3)), torch.randn(2, 6)
    before = copy.deepcopy(model)
    fixed = fix(model, (x,))
    assert done(fixed) == [("2", "softplus", "formula")]
    assert torch.allclose(eval(fixed.rewrites[0].code), F.softplus(x, 3))
    assert fixed.timing.before > 0 and fixed.timing.after > 0
    assert json.loads(fixed.to_json())["rewrites"][0]["module_path"] == "2"
    assert operations(fixed.model) >= Counter(Gelu=1, MVN=1, MatMul=2)
    assert str(model) == str(before) and torch.equal(model(x), before(x))
    fixed.save(tmp_path / "model.xml")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["model.bin", "model.xml"]
    assert_right(tmp_path / "model.xml", model, [(torch.randn(7, 6) * 3,)])


@pytest.mark.planted(hardswish="unsupported", elu="wrong_value", cumprod="unsupported")
def test_defects_of_several_kinds_at_once(large):
    inplace = Apply(lambda x: F.elu(x * 2, inplace=True))
    model = between_layers(nn.Hardswish(), nn.Softplus(beta=2), inplace, Apply(lambda x: x.cumprod(-1)))
    fixed = fix(model, (torch.randn(2, 6),))
    assert sorted(path for path, _, _ in done(fixed)) == ["2", "3", "4", "5"]
    assert fixed.timing.before is None
    assert next(each.source.file for each in fixed.rewrites if each.module_path == "5") == __file__
    assert_right(fixed.model, model, [(torch.randn(5, 6),)])


@pytest.mark.planted(cosh=Fault("wrong_value", after="tanh"))
def test_operations_that_are_wrong_only_together_get_a_barrier(large):
    model = between_layers(nn.Tanh(), Apply(torch.cosh), nn.Linear(8, 8))
    fixed = fix(model, (torch.randn(2, 6),))
    assert done(fixed) == [("3", "cosh", "barrier")]
    assert_right(fixed.model, model, [(torch.randn(5, 6),)])


@pytest.mark.planted(add=Fault("wrong_value", after="reshape"), bilinear="unsupported")
def test_a_rewrite_that_a_fusion_spoils_gets_a_barrier(large):
    layer = nn.Bilinear(2, 3, 4)
    fixed = fix(layer, (torch.randn(8, 2), torch.randn(8, 3)))
    assert done(fixed) == [("", "bilinear", "formula"), ("", "add", "barrier")]
    assert fixed.model.is_dynamic()
    assert_right(fixed.model, layer, [(torch.randn(3, 2), torch.randn(3, 3))])


def test_dead_code_that_cannot_be_converted_needs_no_rewrite(large):
    def logged(x):
        x.atan().add_(1)
        return x.tanh()

    fixed = fix(logged, (torch.randn(4),))
    assert done(fixed) == []
    assert_right(fixed.model, logged, [(torch.randn(5),)])


def test_the_rounds_of_a_loop_are_one_entry(large):
    def thrice(x):
        for _ in range(3):
            x = F.softplus(x - 1, beta=2)
        return x

    fixed = fix(thrice, (torch.randn(2, 6),))
    assert [each.times for each in fixed.rewrites] == [3]
    assert_right(fixed.model, thrice, [(torch.randn(3, 4),)])


@pytest.mark.planted(sinh=Fault("wrong_value", decoder="fx"))
def test_another_mode_comes_first_in_a_small_model():
    fixed = fix(Apply(torch.sinh), (torch.randn(4),), [(torch.randn(7),)], modes=["export"])
    assert {each.action for each in fixed.rewrites} == {"mode"}
    assert fixed.report.results[0].mode == "trace"
    assert_right(fixed.model, torch.sinh, [(torch.randn(9),)])


@pytest.mark.parametrize("mode", ["script", "export"])
@pytest.mark.planted(elu="wrong_value")
def test_the_graphs_of_other_modes_are_rewritten_too(mode, large):
    model = between_layers(nn.ELU(), nn.Linear(8, 8))
    x = torch.randn(2, 6)
    fixed = fix(model, (x,), modes=[mode])
    assert done(fixed) == [("2", "elu", "decomposition")]
    assert fixed.report.results[0].mode == mode
    assert_right(fixed.model, model, [(torch.cat([torch.randn(3, 6), x]),)])


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.activation = nn.Softplus(beta=3)

    def forward(self, signal, unused, offset, gain=2.0):
        return {"loud": self.activation(signal) * gain, "shifted": signal - offset}


def test_inputs_and_outputs_keep_their_names_and_order(tmp_path):
    inputs = {"offset": torch.randn(4), "gain": 3.0, "signal": torch.randn(2, 4), "unused": torch.ones(1).long()}
    fixed = fix(Named(), inputs)
    fixed.save(tmp_path / "model.xml")
    saved = openvino.Core().read_model(tmp_path / "model.xml")
    assert [port.names for port in saved.inputs] == [{"signal"}, {"unused"}, {"offset"}]
    assert [port.names for port in saved.outputs] == [{"loud"}, {"shifted"}]
    call = (torch.randn(3, 5), torch.zeros(2).long(), torch.randn(5))
    assert_right(saved, lambda *tensors: Named()(*tensors, gain=3.0), [call])


def test_a_module_that_the_plain_call_refuses():
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation=nn.Softplus(beta=3), batch_first=True).eval()
    fixed = fix(layer, (torch.randn(1, 5, 8),))
    assert done(fixed) == [("activation", "softplus", "formula")]
    assert_right(fixed.model, layer, [(torch.randn(3, 9, 8),)])


@pytest.mark.planted(elu=Fault("wrong_value", above=0.01))
def test_a_defect_that_the_example_hides_is_found_with_fresh_values():
    def scaled(x):
        return x * F.elu(x)

    assert check(scaled, (torch.zeros(3, 4),)).ok
    fixed = fix(scaled, (torch.zeros(3, 4),))
    assert fixed.rewrites
    assert_right(fixed.model, scaled, [(torch.randn(2, 5),)])


@pytest.mark.planted(range="wrong_value")
def test_fixed_sizes_are_a_last_resort_and_are_said():
    def counted(x):
        return x + torch.arange(0.0, x.size(0)).sum()

    fixed = fix(counted, (torch.zeros(21),))
    assert "takes only x[21]" in str(fixed)
    assert not fixed.model.is_dynamic()
    assert_right(fixed.model, counted, [(torch.randn(21),)])


class Branching(nn.Module):
    def forward(self, x):
        if bool(x.sum() > 0):
            return x.sin()
        return x.cos()


def test_a_branch_that_tracing_would_lose_is_kept():
    fixed = fix(Branching(), (torch.rand(4) + 1,))
    assert done(fixed) == [("", "branch", "mode")]
    assert_right(fixed.model, Branching(), [(torch.rand(3),), (-torch.rand(5),)])


def test_a_value_that_tracing_turns_into_a_constant_is_no_fix():
    fixed = fix(lambda x: x * float(x.detach().numpy().max()), (torch.randn(4),))
    assert not fixed.ok
    assert [each.op for each in fixed.unmended] == ["python.constant"]
    assert "more_inputs" not in str(fixed)


def test_what_cannot_be_mended_is_named_and_no_file_is_touched(tmp_path):
    model = between_layers(nn.Softplus(beta=3), Apply(torch.atan))
    fixed = fix(model, (torch.randn(2, 6),))
    assert not fixed.ok and not fixed.report.ok and fixed.model is None
    assert [(each.module_path, each.op) for each in fixed.unmended] == [("3", "aten.atan.default")]
    (tmp_path / "model.xml").write_text("mine")
    with pytest.raises(CheckFailed, match="atan"):
        fixed.save(tmp_path / "model.xml")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"model.xml": "mine"}


def test_the_saved_file_is_checked(tmp_path):
    fixed = fix(nn.Tanh(), (torch.randn(4),))
    (result,) = fixed.model.get_results()
    result.input(0).replace_source_output(fixed.model.get_parameters()[0].output(0))
    with pytest.raises(CheckFailed, match="was not written"):
        fixed.save(tmp_path / "model.xml")
    with pytest.raises(ValueError, match=r"must end in \.xml"):
        fixed.save(tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


def test_inputs_that_eager_refuses():
    fixed = fix(nn.Linear(3, 3), (torch.ones(4),))
    assert not fixed.ok
    assert "Eager PyTorch itself fails" in str(fixed)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"modes": ["trace", "export"]}, "one mode and one device"), ({"devices": ["ORT"]}, "ORT")],
)
def test_wrong_options(options, message):
    with pytest.raises(ValueError, match=message):
        fix(nn.Tanh(), (torch.ones(2),), **options)
