"""Whatever recipe has compressed a model, it has no defect until a layer is spoiled."""

import copy

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest
import torch
from torch import nn

from examples.saved_models.networks import NETWORKS, change, network, node, saved, scales_of, spoil_scales
from examples.saved_models.recipes import ACTIVATIONS, RECIPES
from layer_tests import check, locate
from tests.saved_model import compressed

QUICK = {"awq_without_data", "mxfp4", "codebook", "transformer_fp8"}


def built(case):
    torch.manual_seed(0)
    return case()


@pytest.mark.parametrize("name", compressed.PASS)
def test_a_sound_model_passes(name):
    module, inputs, options = built(compressed.PASS[name])
    (result,) = check(module, inputs, **options).results
    assert (result.status, result.notes) == ("pass", ()), str(result)


@pytest.mark.parametrize(
    ("name", "path", "said"),
    [
        ("calibrated_on_other_data", "0", "clips"),
        ("scores_share_a_quantiser_with_boxes", "", "is too large for its tensor"),
    ],
)
def test_a_ruined_model_fails_by_its_loss_and_its_quantiser_is_named(name, path, said):
    module, inputs, options = built(compressed.FAIL[name])
    findings = locate(module, inputs, **options)
    (result,) = findings.report.results
    assert (result.status, result.cause) == ("wrong_value", "Compression")
    assert (findings.first.kind, findings.first.module_path) == ("quantiser", path)
    assert said in findings.first.message


def made(recipe, name="transformer", **overrides):
    module, x, model = network(name)
    return module, (x,), RECIPES[recipe](model, [NETWORKS[name][1]().numpy() for _ in range(4)], **overrides)


def cases():
    # NNCF has no 4-bit quantiser for an embedding.
    for name, recipes in (
        ("transformer", [each for each in RECIPES if each != "four_bit_weights"]),
        ("cnn", ACTIVATIONS),
    ):
        for recipe in recipes:
            is_quick = recipe in QUICK and name == "transformer"
            yield pytest.param(name, recipe, marks=[] if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "recipe"), list(cases()))
def test_each_recipe_is_sound_until_a_layer_is_spoiled(name, recipe):
    module, inputs, model = made(recipe, name)
    (result,) = check(module, inputs, ir=model, max_loss=10, other_inputs=False).results
    assert (result.status, result.notes) == ("pass", ()), str(result)
    path, layer = ("blocks.1.down", node(model, "blocks.1.down/", "MatMul")) if name == "transformer" else ("7", None)
    spoil_scales(layer or node(model, kind="Convolution", number=-1), 2)
    assert locate(module, inputs, ir=model, max_loss=10, other_inputs=False).first.module_path == path


@pytest.mark.parametrize("recipe", ["transformer", "awq_lora"])
def test_neither_names_nor_metadata_nor_fp16_storage_decide(tmp_path, recipe):
    module, inputs, model = made(recipe)
    model.get_rt_info()["nncf"] = "unknown"
    for number, each in enumerate(model.get_ops()):
        if any(word in each.get_friendly_name() for word in ("nncf", "awq", "lora")):
            each.set_friendly_name(f"Node_{number}")
    (result,) = check(module, inputs, ir=saved(model, tmp_path), other_inputs=False).results
    assert (result.status, result.notes) == ("pass", ()), str(result)


@pytest.mark.parametrize("path", ["blocks.0.up", "blocks.0.down"])
def test_of_two_layers_that_share_a_factor_the_spoiled_one_is_named(path):
    module, inputs, model = made("awq")
    spoil_scales(node(model, f"{path}/", "MatMul"), 1.5)
    assert [each.module_path for each in locate(module, inputs, ir=model, other_inputs=False).culprits] == [path]


@pytest.mark.parametrize("fp16", [False, True])
def test_a_factor_is_followed_into_a_layer_that_was_left_uncompressed(tmp_path, fp16):
    module, inputs, model = made("awq_without_data", ignored_scope=nncf.IgnoredScope(patterns=[".*up/.*"]))
    (result,) = check(module, inputs, ir=saved(model, tmp_path, fp16), other_inputs=False).results
    assert (result.status, result.notes) == ("pass", ()), str(result)


def test_scales_in_the_wrong_order_are_found_though_they_are_nearly_equal():
    module, inputs, model = made("int4_asym")
    change(scales_of(node(model, "blocks.1.v/", "MatMul")), lambda scales: np.roll(scales, 1))
    assert "blocks.1.v.weight" in check(module, inputs, ir=model, other_inputs=False).results[0].message


def test_one_value_that_outweighs_its_channel_is_no_wrong_scale():
    torch.manual_seed(0)
    module, ids = nn.Sequential(nn.Embedding(2, 64)).eval(), torch.tensor([0, 1])
    # Nearly halfway between two levels of FP8.
    module[0].weight.data[:, 0] = 67.9
    model = nncf.compress_weights(ov.convert_model(module, example_input=ids), mode=nncf.CompressWeightsMode.MXFP4)
    assert check(module, (ids,), ir=model, other_inputs=False).ok


def test_a_layer_on_one_of_two_branches_is_measured():
    module, inputs, model = made("int8_sym")
    for path in ("blocks.0.k", "blocks.1.gate"):
        spoil_scales(node(model, f"{path}/", "MatMul"), 1.01)
    culprits = locate(module, inputs, ir=model, other_inputs=False).culprits
    assert [each.module_path for each in culprits] == ["blocks.0.k", "blocks.1.gate"]


def moved(between, into_norm=False):
    """By hand: the last layer's columns are multiplied by a factor, and what comes before is divided by it."""
    torch.manual_seed(0)
    first = nn.LayerNorm(64) if into_norm else nn.Linear(64, 64, bias=False)
    module, x, factor = (
        nn.Sequential(first, between, nn.Linear(64, 64)).eval(),
        torch.randn(8, 64),
        torch.rand(64) * 3 + 0.3,
    )
    nn.init.uniform_(first.weight, -0.3, 1)
    other = copy.deepcopy(module)
    other[0].weight.data /= factor if into_norm else factor[:, None]
    other[2].weight.data *= factor
    return check(module, (x,), ir=nncf.compress_weights(ov.convert_model(other, example_input=x))).results[0]


def test_a_moved_factor_is_a_defect_only_if_it_does_not_cancel():
    assert moved(nn.ReLU()).status == moved(nn.Identity(), into_norm=True).status == "pass"
    result = moved(nn.GELU())
    assert (result.status, result.cause != "Compression") == ("wrong_value", True)


def test_a_spoiled_channel_adapter_or_smoothing_factor_is_a_defect():
    module, inputs, model = made("int8_sym")
    change(scales_of(node(model, "blocks.1.v/", "MatMul")), lambda x: x * np.where(np.arange(64) == 7, 1.1, 1)[:, None])
    assert "channel 7" in locate(module, inputs, ir=model, other_inputs=False).first.message
    module, inputs, model = made("lora")
    change(node(model, "blocks.1.v/aten::linear/MatMul_lora_B/scale", "Constant"), lambda x: x * 30)
    assert locate(module, inputs, ir=model, other_inputs=False).first.module_path == "blocks.1.v"
    module, inputs, model = made("transformer")
    smoothing = node(model, "blocks.1.down/", "MatMul").input_value(0).get_node().input_value(0).get_node()
    smoothing.input(1).replace_source_output(ops.constant(smoothing.input_value(1).get_node().data * 0.8).output(0))
    assert locate(module, inputs, ir=model, other_inputs=False).first.module_path == "blocks.1.down"


def test_a_weight_that_is_wrong_only_where_no_input_goes_is_a_loss():
    """That is how a recipe tunes a layer to its data."""
    torch.manual_seed(0)
    module, x = nn.Sequential(nn.Linear(128, 64)).eval(), torch.randn(16, 128) * (torch.arange(128) < 64)
    tuned = nn.Sequential(nn.Linear(128, 64)).eval()
    tuned.load_state_dict(module.state_dict())
    tuned[0].weight.data[:, 64:] += 0.002 * torch.randn(64, 64)
    model = nncf.compress_weights(ov.convert_model(tuned, example_input=x))
    assert check(module, (x,), ir=model, other_inputs=False).ok
    assert not check(module, (torch.randn(16, 128),), ir=model, other_inputs=False).ok
