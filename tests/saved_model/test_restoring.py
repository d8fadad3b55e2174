"""`fix` for a saved model. What it returns is measured in plain OpenVINO."""

import json
from pathlib import Path

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest
import torch

from examples.saved_models.networks import NETWORKS, change, network, node, saved, spoil_scales
from examples.saved_models.recipes import RECIPES
from layer_tests import check, fix
from layer_tests.cli import main
from layer_tests.fix.restoring.choice import Choice, Tried
from layer_tests.locate.ranking import LayerCosts
from layer_tests.saved_model import scopes
from layer_tests.saved_model.restorable import CompressedLayer
from tests.saved_model import compressed

EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}


def inputs_of(name, count, seed=1):
    torch.manual_seed(seed)
    return [(NETWORKS[name][1](),) for _ in range(count)]


def made(name, recipe, **overrides):
    """From a new conversion."""
    module, _, model = network(name)
    return module, RECIPES[recipe](model, [x.numpy() for (x,) in inputs_of(name, 4, seed=2)], **overrides)


def loss_of(module, model, inputs):
    compiled = ov.Core().compile_model(model, "CPU", EXACT)
    pairs = ((compiled(x)[0], module(x).detach().numpy()) for (x,) in inputs)
    return max(np.linalg.norm(got - wanted) / np.linalg.norm(wanted) for got, wanted in pairs)


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("transformer", "awq_lora"),
        ("cnn", "quantize"),
        *(pytest.param("transformer", each, marks=pytest.mark.slow) for each in ("int4_asym", "transformer")),
        pytest.param("lstm", "quantize", marks=pytest.mark.slow),
    ],
)
def test_half_of_the_loss_is_won_back_and_the_scope_outlasts_the_conversion(tmp_path, name, recipe):
    (module, model), (first, *more) = made(name, recipe), inputs_of(name, 8)
    before = loss_of(module, model, [first, *more])
    fixed = fix(module, first, more, ir=model, max_loss=before / 2, precision="FP32")
    fixed.save(tmp_path / "fixed.xml")
    assert loss_of(module, tmp_path / "fixed.xml", [first, *more]) <= before / 2
    assert 0 < len(fixed.rewrites) < len(fixed.ranking.layers)
    assert fixed.sizes.after == sum(each.stat().st_size for each in tmp_path.iterdir())
    assert check(module, first, ir=tmp_path / "fixed.xml").ok
    spared = made(name, recipe, ignored_scope=eval(fixed.ranking.ignored_scope))[1]
    assert loss_of(module, spared, [first, *more]) < 0.8 * before


def test_a_budget_of_agreement():
    module, model = made("transformer", "int2_sym")
    torch.manual_seed(0)
    first, *more = [(torch.randint(100, (32, 12)),) for _ in range(4)]
    assert not check(module, first, more, ir=model, min_agreement=0.95, other_inputs=False).ok
    fixed = fix(module, first, more, ir=model, min_agreement=0.95, precision="FP32")
    compiled = ov.Core().compile_model(fixed.model, "CPU", EXACT)
    assert np.mean([compiled(x)[0].argmax(1) == module(x).argmax(1).numpy() for (x,) in (first, *more)]) >= 0.95
    assert fixed.sizes.before < fixed.sizes.after < fixed.sizes.in_fp32


@pytest.mark.slow
def test_an_input_that_was_kept_back_and_misses_the_budget_joins_the_search():
    (module, model), inputs = made("cnn", "quantize"), inputs_of("cnn", 8)
    inputs[3] = (inputs[3][0] * 30,)
    fixed = fix(module, inputs[0], inputs[1:], ir=model, max_loss=0.05, precision="FP32")
    assert loss_of(module, fixed.model, inputs) <= 0.05
    assert "did not use 1 of the 8 inputs" in str(fixed)


def test_without_a_budget_the_default_limit_is_met():
    torch.manual_seed(0)
    module, inputs, options = compressed.FAIL["scores_share_a_quantiser_with_boxes"]()
    fixed = fix(module, inputs, **options, precision="FP32")
    scores = ov.Core().compile_model(fixed.model, "CPU", EXACT)(inputs)[0][..., 4:]
    np.testing.assert_allclose(scores, module(*inputs).detach()[..., 4:], atol=0.05)
    assert "proved for no other" in str(fixed)


@pytest.mark.parametrize("where", ["scales", "float"])
def test_a_defect_is_mended_and_the_rest_stays_compressed(where):
    (module, model), inputs = made("transformer", "int8_asym"), inputs_of("transformer", 1)
    sound = loss_of(module, model, inputs)
    if where == "scales":
        spoil_scales(node(model, "blocks.1.v/", "MatMul"), 1.5)
    else:
        change(node(model, "blocks.1.v/", "Add").input_value(1).get_node(), lambda bias: bias * 2)
    fixed = fix(module, inputs[0], ir=model, precision="FP32")
    assert [each.module_path for each in fixed.rewrites] == ["blocks.1.v"]
    assert sound / 2 < loss_of(module, fixed.model, inputs) < 1.2 * sound


@pytest.mark.slow
def test_what_cannot_be_mended_is_said():
    (module, model), (inputs,) = made("transformer", "int8_asym"), inputs_of("transformer", 1)
    fixed = fix(module, inputs, ir=model, max_loss=1e-9, precision="FP32")
    assert not fixed.ok
    assert "With every layer restored" in str(fixed)
    gelu = node(model, kind="Gelu")
    gelu.output(0).replace(ops.relu(gelu.input_value(0)).output(0))
    fixed = fix(module, inputs, ir=model)
    assert (fixed.ok, [each.module_path for each in fixed.unmended]) == (False, ["blocks.0.act"])


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ir = saved(made("transformer", "int4_sym")[1], tmp_path, fp16=False)
    Path("net.py").write_text(
        "from examples.saved_models.networks import network\nbuild = lambda: network('transformer')[:2]"
    )
    np.save("ids.npy", torch.cat([x for (x,) in inputs_of("transformer", 8)]))
    command = f"fix net.py:build --inputs ids.npy --ir {ir.name} --max-loss 3% --output"
    assert main(f"{command} {ir.name}".split()) == 2
    assert main(f"{command} fixed.xml --json fixed.json --html fixed.html".split()) == 0
    assert "ignored_scope=nncf.IgnoredScope(" in capsys.readouterr().out
    (ranking,) = json.loads(Path("fixed.json").read_text())["rankings"]
    assert ranking["loss_after"] <= 0.03 < ranking["loss"]
    assert Path("fixed.html").read_text().count(" restored: ") == len(ranking["curve"]) > 1


def test_a_scope_for_a_very_deep_network_reads_the_model(monkeypatch):
    monkeypatch.setattr(scopes, "_LONGEST_WALK", -1)
    old, model = (network("cnn")[2] for _ in range(2))
    code = scopes.code_of([scopes.entries_of(old)(node(old, kind="Convolution"))])
    assert eval(code, {"nncf": nncf, "model": model}).names == [node(model, kind="Convolution").get_friendly_name()]


@pytest.mark.parametrize(("limit", "wanted"), [(6.0, {0}), (4.2, {0, 2}), (3.5, {0, 1}), (0.0, {0, 1, 2, 3})])
def test_the_fewest_and_cheapest_layers_are_chosen(limit, wanted):
    alone, sizes = (10.0, 4.0, 2.0, 1.0), (100, 100, 10, 10)
    costs = LayerCosts(tuple(CompressedLayer("", "", added_bytes=size) for size in sizes), alone, 11.0, 0)

    def tried(restored):
        loss = np.linalg.norm([each for number, each in enumerate(alone) if number not in restored])
        return Tried(loss <= limit, loss)

    assert set(Choice(costs, limit).best(tried, 11.0)) == wanted


def test_a_layer_that_gains_far_more_than_was_predicted_does_not_bring_all_before_it():
    predicted = [0.04, 0.03, *[0.002] * 38]
    real = [0.03 if number == 30 else each for number, each in enumerate(predicted)]

    def tried(restored):
        loss = sum(each**2 for number, each in enumerate(real) if number not in restored) ** 0.5
        return Tried(loss <= 0.02, loss)

    costs = LayerCosts(tuple(CompressedLayer(str(n), "") for n in range(40)), tuple(predicted), 0.06, 0)
    assert sorted(Choice(costs, 0.02).best(tried, tried([]).loss)) == [0, 1, 30]
