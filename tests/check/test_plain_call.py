"""A pass without a note is a promise about the call that users make. Here that call is made, with nothing of ours."""

import copy

import numpy as np
import openvino as ov
import pytest
import torch
from torch.utils._pytree import tree_leaves

import layer_tests
from benchmarks.locate_models import MODELS
from layer_tests import check
from layer_tests.support.torch_private.samples import operators

pytestmark = pytest.mark.filterwarnings("ignore")


def tensors_in(value):
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]


def plain_call(module, inputs, mode):
    if mode == "trace":
        return ov.convert_model(module, example_input=inputs)
    if mode == "export":
        args, kwargs = ((), inputs) if isinstance(inputs, dict) else (inputs, {})
        return ov.convert_model(torch.export.export(module, args, kwargs))
    return ov.convert_model(module)


def assert_same(model, fed, wanted):
    compiled = ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    got = compiled([each.detach().numpy() for each in fed]).to_tuple()
    assert len(got) == len(wanted)
    for one, other in zip(got, wanted, strict=True):
        other = other.detach().numpy()
        scale = np.abs(np.nan_to_num(other.astype(float), posinf=0, neginf=0)).max(initial=0)
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-3 * scale, strict=True)


def is_promised(module, inputs, mode):
    (result,) = check(module, inputs, modes=[mode]).results
    return result.status == "pass" and not result.notes


@pytest.mark.parametrize(
    ("mode", "step"), [("trace", 1000), *(pytest.param(m, 4, marks=pytest.mark.slow) for m in ("trace", "export"))]
)
def test_the_modules_of_the_sweep(mode, step):
    promised = 0
    for operator in operators():
        is_module = operator.name.startswith("nn.") and not operator.name.startswith("nn.functional")
        for make in operator.samples(torch.float32)[::step] if is_module else ():
            sample = make()
            module, inputs = sample.function.eval(), sample.args
            if not sample.kwargs and is_promised(module, inputs, mode):
                wanted = tensors_in(copy.deepcopy(module)(*copy.deepcopy(inputs)))
                assert_same(plain_call(module, copy.deepcopy(inputs), mode), tensors_in(inputs), wanted)
                promised += 1
    assert promised >= 50


@pytest.mark.pretrained
@pytest.mark.parametrize(
    "pretrained",
    [pytest.param(each, id=each.name, marks=[pytest.mark.slow] * (each is not MODELS[0])) for each in MODELS],
)
def test_pretrained_models(pretrained):
    model, inputs = pretrained.load()
    # OpenVINO's plain call refuses a cache among the outputs.
    model.config.use_cache = False
    if model.config.is_encoder_decoder:
        model.decoder.config.use_cache = False
    assert is_promised(model, inputs, "trace")
    assert_same(plain_call(model, inputs, "trace"), tensors_in(inputs), tensors_in(model(**inputs)))


def tiny_gpt2():
    import transformers

    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config).eval()


@pytest.mark.pretrained
def test_the_tensors_of_a_cache_are_inputs():
    model, token = tiny_gpt2(), torch.tensor([[3]])
    with torch.no_grad():
        calls = [
            {"input_ids": token, "past_key_values": model(torch.randint(50, (1, 5))).past_key_values} for _ in "ab"
        ]
    report = check(model, calls[0], calls[1:])
    assert report.ok, str(report)
    assert "layer_tests.adapt" in report.results[0].notes[0]


@pytest.mark.parametrize("mode", ["trace", "export"])
def test_the_call_that_the_note_gives_works(mode):
    class Detector(torch.nn.Module):
        def forward(self, x, scale):
            return {"score": x.amax(1) * scale, "mask": None}

    module, inputs = Detector().eval(), (torch.randn(2, 4), 3.0)
    (note,) = check(module, inputs, modes=[mode]).results[0].notes
    first, _, last = note.partition(". Use: ")[2].partition("; ")
    names = {"layer_tests": layer_tests, "openvino": ov, "module": module, "inputs": inputs}
    exec(first, names)
    assert_same(eval(last, names), inputs[:1], [module(*inputs)["score"]])


class DynamicCache:
    def __init__(self, keys):
        self.keys = keys


class Returning(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


X = torch.linspace(-1, 1, 160).reshape(5, 2, 16)


@pytest.mark.parametrize(
    ("mode", "module", "given", "reason"),
    [
        ("trace", Returning(lambda x: {"y": x + 1, "cache": DynamicCache(-x)}), X, "outputs include a DynamicCache"),
        ("export", Returning(lambda x: {"y": x + 1, "cache": DynamicCache(-x)}), X, "outputs include a DynamicCache"),
        ("trace", Returning(lambda x: (x + 1, None)), X, "outputs include None"),
        ("trace", Returning(lambda x: {"y": x + 1, "all": (-x, x * 2)}), X, "outputs include a dict of mixed types"),
        ("trace", Returning(lambda cache: cache.keys + 1), DynamicCache(X), "inputs include a DynamicCache"),
        (
            "trace",
            torch.nn.TransformerEncoderLayer(16, 2, batch_first=True),
            X,
            "module fails torch's check of the trace",
        ),
    ],
)
def test_the_note_names_the_obstacle_in_one_line(mode, module, given, reason):
    (result,) = check(module.eval(), (given,), modes=[mode]).results
    (note,) = result.notes
    assert result.status == "pass"
    assert f"does not work: the {reason}. Use: " in note
    assert len(note.splitlines()) == 1
    assert len(note) < 220
