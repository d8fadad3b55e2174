"""A defect is what compression does not explain. The rest is a loss, which is measured."""

import functools

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest
import torch
from nncf import CompressWeightsMode as Mode
from torch import nn

from examples.saved_models.networks import NETWORKS, change, insert_after, network, node, saved, scales_of, times
from layer_tests import check, locate
from layer_tests.engine.backends.sixteen_bits.rounding import simulated

converted = functools.cache(network)
INT4 = {"mode": Mode.INT4_ASYM, "group_size": 32}
LAYERS = {"transformer": ("blocks.1.v", "MatMul"), "cnn": ("7", "Convolution"), "lstm": ("lstm", "LSTMSequence")}
ACTIVATIONS = {"transformer": "blocks.0.act", "cnn": "6", "lstm": "act"}


def layer_of(model, name):
    path, kind = LAYERS[name]
    return node(model, f"{path}/" if kind == "MatMul" else "", kind, -1)


def compressed(name, activations=False, data=False, **settings):
    torch.manual_seed(1)
    model, examples = converted(name)[2].clone(), nncf.Dataset([NETWORKS[name][1]().numpy() for _ in range(4)])
    if activations:
        kind = nncf.ModelType.TRANSFORMER if name == "transformer" else None
        return nncf.quantize(model, examples, subset_size=4, model_type=kind, **settings)
    return nncf.compress_weights(model, dataset=examples if data else None, **settings)


def result_of(name, ir, **options):
    module, x, _ = converted(name)
    return check(module, (x,), ir=ir, **options).results[0]


def first_of(name, ir):
    module, x, _ = converted(name)
    return locate(module, (x,), ir=ir).first.module_path


@pytest.mark.parametrize("name", NETWORKS)
def test_the_loss_is_that_of_the_model_as_users_run_it(tmp_path, name):
    module, x, model = converted(name)
    result = result_of(name, ir := saved(model, tmp_path))
    got = ov.Core().compile_model(ir, "CPU")(x)[0]
    eager = module(x).detach().numpy()
    assert (result.status, result.notes, result.compression) == ("pass", (), ("FP16 weights",))
    assert result.loss == pytest.approx(np.linalg.norm(got - eager) / np.linalg.norm(eager), rel=0.01)


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("defect", ["weight", "factor", "operation"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_defect_that_is_as_small_as_fp16s_loss_is_located(tmp_path, name, defect, fp16):
    model = converted(name)[2].clone()
    layer, gelu = layer_of(model, name), node(model, kind="Gelu")
    if defect == "weight":
        change(layer.input_value(4 if name == "lstm" else 1).get_node(), lambda weight: weight * 1.002)
    elif defect == "factor":
        insert_after(gelu, times(1.004))
    else:
        gelu.output(0).replace(ops.swish(gelu.input_value(0), np.float32(1.702)).output(0))
    assert first_of(name, saved(model, tmp_path, fp16)) == (
        LAYERS[name][0] if defect == "weight" else ACTIVATIONS[name]
    )


class Scaled(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return (x * self.factor).relu()


@pytest.mark.parametrize(("factor", "damage"), [(1e-8, "flushed 1e-08 to 0"), (262144.0, "clamped 262144 to 65504")])
def test_a_constant_that_fp16_cannot_hold_is_named(tmp_path, factor, damage):
    torch.manual_seed(0)
    # save_model may keep a constant in FP32 if most of its values do not fit.
    factors = torch.tensor([factor] + [0] * 7)
    module, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), Scaled(factors)).eval(), torch.randn(4, 8)
    ir = saved(ov.convert_model(module, example_input=x), tmp_path)
    findings = locate(module, (x,), ir=ir)
    (result,) = findings.report.results
    assert (result.status, result.cause) == ("wrong_value", "Compression")
    assert damage in result.message
    assert [(each.module_path, each.kind) for each in findings.culprits] == [("2", "storage")]
    assert check(module, (x,), ir=ir, max_loss=1.5).ok


FORMATS = {
    "int8": ("transformer", {}),
    "int4": ("transformer", INT4),
    "symmetric int4": ("transformer", {"mode": Mode.INT4_SYM, "group_size": -1, "all_layers": True}),
    "nf4": ("transformer", {"mode": Mode.NF4, "group_size": 32}),
    "awq": ("transformer", INT4 | {"data": True, "awq": True}),
    "scale estimation": ("transformer", INT4 | {"data": True, "awq": True, "scale_estimation": True}),
    "gptq": ("transformer", INT4 | {"data": True, "gptq": True}),
    "smoothed activations": ("transformer", {"activations": True}),
    "folded int8": ("cnn", {}),
    "corrected biases": ("cnn", {"activations": True}),
}


@pytest.mark.parametrize(
    ("name", "settings"),
    [pytest.param(*each, id=key, marks=[pytest.mark.slow] * ("data" in each[1])) for key, each in FORMATS.items()],
)
def test_nncf_is_sound_until_scales_are_spoiled(name, settings):
    result = result_of(name, model := compressed(name, **settings))
    assert (result.status, result.notes) == ("pass", ()), str(result)
    assert result.loss > 1e-3
    change(scales_of(layer_of(model, name)), lambda scales: scales * (1.3 if "group_size" in settings else 1.03))
    assert first_of(name, model) == LAYERS[name][0]


def test_defects_far_below_the_loss_are_found():
    insert_after(node(model := compressed("transformer", **INT4), kind="Gelu"), times(1.004))
    assert first_of("transformer", model) == "blocks.0.act"
    quantiser = node(model := compressed("cnn", activations=True), kind="FakeQuantize", number=1)
    quantiser.input(4).replace_source_output(ops.constant(quantiser.input_value(4).get_node().data * 1.02).output(0))
    assert "It takes values from" in result_of("cnn", model).message
    change(
        node(model := compressed("cnn", activations=True), ".12/", "Add").input_value(1).get_node(), lambda b: b + 0.05
    )
    assert first_of("cnn", model) == "12"


def test_a_limit_on_the_loss():
    model = compressed("transformer", **INT4)
    loss = result_of("transformer", model, precision="FP32").loss
    assert result_of("transformer", model, precision="FP32", max_loss=loss * 1.01).status == "pass"
    result = result_of("transformer", model, precision="FP32", max_loss=loss * 0.99)
    assert (result.status, result.loss) == ("wrong_value", loss)
    assert "is the cause" in result.message
    result = result_of("transformer", model, precision="DEFAULT")
    assert (result.status, result.compression[-1]) == ("pass", "activations quantised on the fly")


@pytest.mark.parametrize(
    ("name", "settings"), [("transformer", INT4), ("cnn", {"activations": True}), ("lstm", {"activations": True})]
)
def test_following_the_printed_scope_lowers_the_loss(name, settings):
    module, x, _ = converted(name)
    findings = locate(module, (x,), ir=compressed(name, **settings), precision="FP32")
    assert findings.ok
    scope = eval(findings.rankings[0].advice.partition("ignored_scope=")[2])
    assert (
        result_of(name, compressed(name, **settings, ignored_scope=scope), precision="FP32").loss
        < 0.9 * findings.report.results[0].loss
    )


@pytest.mark.parametrize("precision", ["FP16", "BF16"])
def test_sixteen_bits_can_be_predicted_for_a_quantised_recurrent_layer(precision):
    model, x = compressed("lstm", activations=True), converted("lstm")[1]
    exact, got = (
        ov.Core().compile_model(each, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]
        for each in (model, simulated(model, precision))
    )
    assert np.linalg.norm(got - exact) < 0.1 * np.linalg.norm(exact)


class SharpAttention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.q, self.k, self.beside = (torch.nn.Linear(64, 64) for _ in range(3))

    def forward(self, x):
        attended = torch.nn.functional.scaled_dot_product_attention(self.q(x) + 12, self.k(x) + 12, x)
        return attended + self.beside(x)


def test_attention_that_amplifies_rounding_is_not_blamed_for_a_later_fault():
    module, x = SharpAttention().eval(), torch.randn(2, 2, 32, 64)
    model = ov.convert_model(module, example_input=x)
    change(node(model, "beside.weight"), lambda weight: 2 * weight)
    assert locate(module, x, ir=model, precision="FP32").first.module_path == "beside"
