"""`check` and `compare` at 16 bits: for real where this CPU has the type, and predicted where it has not."""

import json

import numpy as np
import openvino as ov
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from examples.sixteen_bits import models
from layer_tests import check
from layer_tests.cli import main
from tests.sixteen_bits.devices import BASIC, CASES, HINT, REAL, has, obeys, only

both = pytest.mark.parametrize("precision", ["FP16", "BF16"])


@both
@pytest.mark.parametrize("name", BASIC)
def test_a_ruined_model_fails_and_a_sound_one_passes(name, precision):
    result = only(check(*CASES[name](), precision=precision, other_inputs=False))
    assert result.status == ("wrong_value" if REAL[name, precision] > 0.1 else "pass"), result
    assert (result.precision, result.predicted, result.notes) == (precision, not has(precision), ())
    assert result.cause == ("Precision" if result.status.failed else "")
    assert ("predicted" in str(result)) == result.predicted
    if REAL[name, precision] < 0.1:
        assert result.loss == pytest.approx(REAL[name, precision], rel=0.6)


@both
@pytest.mark.planted(softplus="ignores_arguments")
def test_rounding_hides_no_defect(precision):
    result = only(check(nn.Softplus(beta=1.002), (torch.randn(8, 16),), precision=precision))
    assert (result.status, result.precision, result.cause) == ("wrong_value", "FP32", "Other values")


@both
def test_rounding_is_no_defect(precision):
    assert check(*CASES["maximum_plus_epsilon"](), precision=precision).ok


def test_the_default_check_covers_the_default_load():
    module, inputs = CASES["raw_sensor_values"]()
    result = only(check(module, inputs))
    assert result.status.failed == obeys("") == ("With no settings, CPU computes in" in result.message)
    assert not result.predicted
    assert check(module, inputs, precision="FP32").ok


@pytest.mark.parametrize("mode", ["trace", "script", "export"])
def test_max_loss_needs_no_saved_model(mode):
    module, inputs = CASES["small_cnn"]()
    assert check(module, inputs, modes=[mode], precision="BF16", max_loss=0.02).ok
    assert only(check(module, inputs, modes=[mode], precision="BF16", max_loss=1e-4)).cause == "Precision"


def test_a_part_with_a_scale_of_its_own():
    class Detector(nn.Module):
        def __init__(self):
            super().__init__()
            self.boxes, self.scores = nn.Linear(8, 4), nn.Linear(8, 1, bias=False)

        def forward(self, x):
            return torch.cat([self.boxes(x) * 640, self.scores((x * 1e-9).flip(0)).flip(0) * 3e4 * 3e4], 1)

    result = only(check(Detector().eval(), (torch.randn(50, 8),), precision="FP16"))
    assert result.status == "wrong_value" and result.loss >= 0.99 and "index 4 of dimension 1" in result.message


def test_the_input_that_is_ruined_is_named():
    module, (x, late) = CASES["rotary_at_late_positions"]()
    result = only(check(module, (x, torch.arange(16)), [(x, late)], precision="BF16"))
    assert [(row.number, row.status) for row in result.inputs] == [(1, "wrong_value"), (0, "pass")]


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize(("name", "status"), [("feed_forward_overflows", "wrong_value"), ("feed_forward_fits", "pass")])
def test_a_saved_model(name, status, fp16, tmp_path):
    module, inputs = CASES[name]()
    ov.save_model(ov.convert_model(module, example_input=inputs), tmp_path / "m.xml", compress_to_fp16=fp16)
    result = only(check(module, inputs, ir=tmp_path / "m.xml", precision="FP16"))
    assert (result.status, result.precision, result.compression) == (status, "FP16", ("FP16 weights",) * fp16)


def test_a_tolerance_holds_at_the_precision_that_was_named():
    module, inputs = CASES["small_cnn"]()
    assert check(module, inputs, precision="BF16", atol=0.05).ok
    assert not check(module, inputs, precision="BF16", atol=1e-5).ok
    assert check(module, inputs, atol=1e-5).ok


def test_a_random_module_is_predicted_with_the_same_draws():
    layer = nn.Linear(16, 16)
    assert only(check(lambda x: layer(x + torch.randn_like(x)), (torch.randn(8, 16),), precision="FP16")).loss < 0.01


def test_a_layer_test_asks_only_about_defects(assert_matches_eager):
    result = only(assert_matches_eager(*CASES["raw_sensor_values"]()))
    assert (result.precision, result.predicted, result.loss) == ("FP32", False, None)


class TestSettings:
    @pytest.mark.planted(softplus="ignores_arguments")
    def test_accuracy_is_no_lower_precision(self):
        options = {"precision": "DEFAULT", "config": {"EXECUTION_MODE_HINT": "ACCURACY"}}
        assert not check(nn.Softplus(beta=1.002), (torch.randn(8, 16),), **options).ok
        assert only(check(*CASES["raw_sensor_values"](), **options)).precision == "FP32"

    @pytest.mark.parametrize("device", ["AUTO:CPU", "HETERO:CPU"])
    def test_nested_properties_keep_the_pins(self, device):
        config = {"DEVICE_PROPERTIES": {"CPU": {"NUM_STREAMS": 1}}}
        result = only(check(*CASES["raw_sensor_values"](), devices=[device], precision="FP32", config=config))
        assert (result.status, result.precision) == ("pass", "FP32")
        assert result.settings["DYNAMIC_QUANTIZATION_GROUP_SIZE"] == "0"

    @pytest.mark.parametrize(
        ("device", "config"),
        [
            ("CPU", {"DEVICE_PROPERTIES": {"CPU": {HINT: "bf16"}}}),
            ("AUTO:CPU", {"DEVICE_PROPERTIES": "{CPU:{INFERENCE_PRECISION_HINT:bf16}}"}),
            ("HETERO:CPU", {"DEVICE_PROPERTIES_CPU": {HINT: "bf16"}}),
        ],
    )
    def test_what_ran_is_read_from_the_compiled_model(self, device, config):
        result = only(check(*CASES["raw_sensor_values"](), devices=[device], precision="FP32", config=config))
        assert (result.precision, result.cause) == (("BF16", "Precision") if obeys("bf16") else ("FP32", ""))

    def test_nested_properties_that_are_none(self):
        with pytest.raises(ValueError, match="DEVICE_PROPERTIES must"):
            check(F.relu, (torch.randn(2),), config={"DEVICE_PROPERTIES": "{CPU"})


class TestCompare:
    MODEL = f"{models.__file__}:feed_forward_overflows"

    def test_it_shows_both_and_fails_only_when_asked(self, capsys, tmp_path):
        assert main(["compare", self.MODEL, "--json", str(tmp_path / "r.json")]) == 0
        lines = capsys.readouterr().out.splitlines()
        assert [sum(line.startswith(f"In {each} the model") for line in lines) for each in ("FP16", "BF16")] == [1, 1]
        rows = json.loads((tmp_path / "r.json").read_text())["precisions"]
        assert [(row["precision"], row["ok"]) for row in rows] == [("FP16", False), ("BF16", True)]
        assert main(["compare", self.MODEL, "--precision", "FP16"]) == 1

    def test_a_data_set_fails_by_its_worst_input(self, tmp_path):
        for name, scale in {"a": 0.01, "b": 1, "c": 0.02}.items():
            np.save(tmp_path / f"{name}.npy", CASES["feed_forward_overflows"]()[1][0].numpy() * scale)
        call = ["compare", self.MODEL, "--precision", "FP16", "--json", str(tmp_path / "r.json")]

        def result(*names):
            main([*call, *(f"--inputs={tmp_path / name}.npy" for name in names)])
            return json.loads((tmp_path / "r.json").read_text())["results"][0]

        ruined, sound = result("a", "b", "c"), result("a", "c")
        assert [row["status"] for row in ruined["inputs"]] == ["wrong_value", "pass", "pass"]
        assert "b.npy" in ruined["message"] and ruined["cause"] == "Precision"
        assert sound["status"] == "pass" and sound["loss"] == sound["inputs"][0]["error"] > 1e-4
