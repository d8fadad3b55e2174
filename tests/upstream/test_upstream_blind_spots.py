"""What upstream passes and should not: a suspect by default, a failure under the full judge. And no false alarm."""

import numpy as np
import pytest
import torch
from torch import nn

from layer_tests import CheckFailed

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)
LARGE = np.array([1_000_000, 2_000_000])


class Times(nn.Module):
    def __init__(self, factor, offset=0):
        super().__init__()
        self.factor, self.offset = factor, offset

    def forward(self, x):
        return x * self.factor + self.offset


class Keyed(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x):
        return {self.first: x + 1, self.second: x * 2}


class MeanOfRows(nn.Module):
    def forward(self, x):
        return x.sum(0) / int(x.shape[0])


class ProjectedRows(nn.Linear):
    def forward(self, x):
        return super().forward(x).reshape(int(x.shape[0]), -1)


class OtherWhenScripted(nn.Module):
    def forward(self, x):
        return x + 1 if torch.jit.is_scripting() else x + 2


QUANTIZED = {"quantized_ops": True, "quant_size": 0.5}
TRACED = {"trace_model": True}
BLIND_SPOTS = {
    "zeros_for_small_outputs": (Times(1e-5), Times(0.0), X, {}, "wrong_value"),
    "flipped_sign_of_small_outputs": (Times(1e-5), Times(-1e-5), X, {}, "wrong_value"),
    "large_integers_off_by_one": (Times(1), Times(1, 1), LARGE, {}, "Integers and booleans must be equal"),
    "nan_between_quantised_values": (Times(1.0), Times(float("nan")), X, QUANTIZED, "OpenVINO nan"),
    "baked_divisor": (MeanOfRows(), None, X, TRACED, r"Tracing baked a shape in. With inputs of \[3, 4\]"),
    "baked_batch_of_one": (ProjectedRows(3, 4), None, X[:1], TRACED, r"baked a shape in. With inputs of \[2, 3\]"),
    "in_place_relu_as_identity": (nn.ReLU(inplace=True), Times(1.0), X, TRACED, "eager 0.0, OpenVINO -2.0"),
    "wrong_dict_keys": (Keyed("a", "b"), Keyed("a", "c"), X, {}, "output 'b': OpenVINO calls it 'c'"),
    "swapped_dict_keys": (Keyed("a", "b"), Keyed("b", "a"), X, {}, "output 'a': OpenVINO calls it 'b'"),
    "script_differs_from_eager": (OtherWhenScripted(), None, X, {}, "6 of 6 elements differ"),
}


@pytest.mark.parametrize(("right", "wrong", "x", "options", "words"), BLIND_SPOTS.values(), ids=BLIND_SPOTS)
def test_a_blind_spot(layer_test, converting_instead, seen, right, wrong, x, options, words):
    harness = wrong and converting_instead(wrong)
    assert layer_test(right, x, harness=harness, **options).status == "pass"
    assert len(seen.suspects) == 1
    seen.full_judge = True
    with pytest.raises(CheckFailed, match=words):
        layer_test(right, x, harness=harness, **options)


def test_a_misspelt_option(layer_test, seen):
    words = "_test has no option 'trace_modle'. Did you mean 'trace_model'"
    with pytest.warns(UserWarning, match=words):
        assert layer_test(Times(2.0), X, trace_modle=True).status == "pass"
    seen.full_judge = True
    with pytest.warns(UserWarning, match=words), pytest.raises(CheckFailed, match=words):
        layer_test(Times(2.0), X, trace_modle=True)


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x)


class Cancelling(nn.Module):
    def forward(self, x):
        return (x * 1.1).sum(1) - 1.1 * x.sum(1)


class SharedValues(nn.Module):
    def forward(self, x):
        y = x + 1
        return {"input": x, "first": y, "second": y}


class Quantising(nn.Module):
    def forward(self, x):
        return torch.dequantize(torch.quantize_per_tensor(x, 0.5, 3, torch.qint8))


HONEST = {
    "random": (Noisy(), X, {"custom_eps": 1e30}),
    "random_traced": (Noisy(), X, {"custom_eps": 1e30, **TRACED}),
    "cancellation": (Cancelling(), np.random.default_rng(0).standard_normal((8, 999), np.float32), {}),
    "keys_of_one_tensor": (SharedValues(), X, {}),
    "quantised_ties": (Quantising(), np.arange(-8, 8, dtype=np.float32) / 4, QUANTIZED),
    "in_place_traced": (nn.LeakyReLU(0.5, inplace=True), X, TRACED),
    "fixed_features_traced": (nn.Linear(3, 4), X, TRACED),
    "baked_but_static": (MeanOfRows(), X, {"dynamic_shapes": False, **TRACED}),
    "dropout_left_in_training": (nn.Sequential(nn.Dropout(), nn.ReLU()), X, {}),
}


@pytest.mark.parametrize(("module", "x", "options"), HONEST.values(), ids=HONEST)
def test_no_false_alarm(layer_test, seen, module, x, options):
    seen.full_judge = True
    assert (layer_test(module, x, **options).status, seen.notices) == ("pass", [])
