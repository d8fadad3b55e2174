"""The line that 16 bits ruin is named, and mended."""

import openvino as ov
import pytest
import torch
from torch import nn

from examples.sixteen_bits import models
from layer_tests import check, fix, locate
from layer_tests.cli import main
from layer_tests.fix import precision as mending
from tests.sixteen_bits.devices import CASES, HINT, HINTS, has, obeys, only, plain_error

# The kind, the module, a part of the line, and a part of the message.
GUILTY = {
    ("feed_forward_overflows", "FP16"): ("overflow", "down", "self.down", "reach 4.08e+05"),
    ("rotary_at_late_positions", "BF16"): ("precision", "", "positions[:, None]", "steps of 32"),
    ("raw_sensor_values", "BF16"): ("precision", "0", "", "share of the loss is 100%"),
    ("variance_from_two_means", "FP16"): ("precision", "", "@ model.average", "share of the loss"),
    ("variance_from_two_means", "BF16"): ("precision", "", "@ model.average", "share of the loss"),
    ("tiny_activations", "FP16"): ("overflow", "1", "", "vanish"),
    ("gram_matrix_of_pixels", "FP16"): ("overflow", "", "/ 1e6", "reach 1e+06"),
    ("large_weights", "FP16"): ("overflow", "", "m.weights", "The values of weights overflow"),
}
QUICK = ("feed_forward_overflows", "rotary_at_late_positions", "large_weights")


@pytest.mark.parametrize(("name", "precision"), GUILTY)
def test_the_guilty_line_is_named(name, precision):
    kind, path, code, words = GUILTY[name, precision]
    findings = locate(*CASES[name](), precision=precision)
    named = [
        each for each in findings.culprits if (each.kind, each.module_path) == (kind, path) and code in each.source.code
    ]
    assert named and words in named[0].message and len(findings.culprits) <= 3, findings
    assert not any("drift" in note for note in findings.notes)


def test_a_line_is_named_in_an_exported_and_in_a_saved_model(tmp_path):
    module, inputs = CASES["feed_forward_overflows"]()
    ov.save_model(ov.convert_model(module, example_input=inputs), tmp_path / "m.xml")
    for options in ({"modes": ["export"]}, {"ir": tmp_path / "m.xml"}):
        (culprit,) = locate(module, inputs, precision="FP16", **options).culprits
        assert (culprit.module_path, culprit.kind) == ("down", "overflow")


def test_drift_is_what_no_few_lines_explain():
    torch.manual_seed(0)
    layers = [nn.utils.parametrizations.orthogonal(nn.Linear(16, 16, bias=False)) for _ in range(30)]
    model = nn.Sequential(*(nn.utils.parametrize.remove_parametrizations(each, "weight") for each in layers))
    findings = locate(model, (torch.randn(8, 16),), precision="BF16", max_loss=0.005)
    assert not findings.ok and not findings.culprits and "this is drift" in findings.notes[0]
    errors = [layer.error for layer in findings.profiles[0].layers]
    assert errors[-1] > 2 * errors[1]


@pytest.mark.planted(softplus="ignores_arguments")
def test_a_defect_is_told_from_rounding():
    model = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.Softplus(beta=3), nn.GELU())
    (culprit,) = locate(model, (torch.randn(8, 16),), precision="BF16").culprits
    assert (culprit.module_path, culprit.kind) == ("2", "defect")


def test_the_page_plots_the_ranges(tmp_path):
    call = ["locate", f"{models.__file__}:feed_forward_overflows", "--precision", "FP16"]
    assert main([*call, "--html", str(tmp_path / "p.html"), "--reproducer", str(tmp_path / "bugs")]) == 1
    page = (tmp_path / "p.html").read_text()
    assert "the largest number: 65504" in page and page.count('class="bar outside"') == 1


@pytest.mark.parametrize(
    ("name", "precision"), [pytest.param(*each, marks=[pytest.mark.slow] * (each[0] not in QUICK)) for each in GUILTY]
)
def test_it_is_mended_in_the_file(name, precision, tmp_path):
    module, inputs = CASES[name]()
    fixed = fix(module, inputs, precision=precision)
    assert fixed.ok and not fixed.config and {each.action for each in fixed.rewrites} == {"fp32"}, fixed
    assert only(fixed.report).precision == precision and 1e-5 < only(fixed.report).loss < 0.1
    assert bool(fixed.timing and fixed.timing.in_fp32 and fixed.timing.in_16_bits) == has(precision)
    fixed.save(tmp_path / "m.xml")
    # Where this CPU ignores the hint, this shows only that the marks change nothing.
    assert plain_error(tmp_path / "m.xml", module, inputs, {HINT: HINTS[precision]}) < 0.1


@pytest.mark.planted(softplus="ignores_arguments")
def test_a_defect_and_a_loss_are_mended_together(tmp_path):
    module, inputs = CASES["raw_sensor_values"]()
    module[1] = nn.Softplus(beta=3)
    fixed = fix(module, inputs, precision="BF16")
    assert {each.action for each in fixed.rewrites} == {"formula", "fp32"}, fixed
    fixed.save(tmp_path / "m.xml")
    assert check(module, inputs, ir=tmp_path / "m.xml", precision="BF16").ok


def test_the_default_load_is_mended(tmp_path):
    module, inputs = CASES["raw_sensor_values"]()
    fixed = fix(module, inputs)
    assert bool(fixed.rewrites) == obeys("")
    fixed.save(tmp_path / "m.xml")
    assert plain_error(tmp_path / "m.xml", module, inputs, {}) < 0.1


def test_a_sound_model_is_left_in_16_bits():
    fixed = fix(*CASES["small_cnn"](), precision="FP16")
    assert fixed.ok and not fixed.rewrites and only(fixed.report).precision == "FP16"


def test_a_setting_is_the_last_resort(monkeypatch, tmp_path):
    monkeypatch.setattr(mending, "_TRIES", ())
    module, inputs = CASES["raw_sensor_values"]()
    fixed = fix(module, inputs, precision="BF16")
    assert fixed.config == {
        HINT: "f32"
    } and 'core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})' in str(fixed)
    fixed.save(tmp_path / "m.xml")
    assert plain_error(tmp_path / "m.xml", module, inputs, fixed.config) < 1e-3
