"""gelu, silu, mish, softplus and elu. `-k gelu` picks one's suite."""

import math

import pytest
from torch import nn

from layer_tests.suites.inputs import EDGE_SHAPES, FLOATS, LAYOUTS, SPECIAL_VALUES, among_ordinary, over, uniform

pytestmark = [
    pytest.mark.precommit,
    pytest.mark.nightly,
    pytest.mark.layer_cuda,
    pytest.mark.layer_modes("trace", "script", "export"),
]
traced = pytest.mark.layer_modes("trace")

MODULES = {
    "gelu": nn.GELU(),
    "gelu_tanh": nn.GELU("tanh"),
    "silu": nn.SiLU(),
    "mish": nn.Mish(),
    "softplus": nn.Softplus(),
    "elu": nn.ELU(),
}
every = over("module", MODULES)


class InPlace(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.activation = activation

    def forward(self, x):
        return self.activation(x), x


class FeedForward(nn.Module):
    """The half of a transformer's layer that has the activation."""

    def __init__(self, activation):
        super().__init__()
        self.layers = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 128), activation, nn.Linear(128, 32))
        for seed, parameter in enumerate(self.parameters()):
            parameter.data = uniform(-0.5, 0.5, parameter.shape, seed=seed)

    def forward(self, x):
        return x + self.layers(x)


def reaches(module, suffix=""):
    name = type(module).__name__.lower()
    return {"op": f"aten::{name}{suffix}", "kernel": name}


@over("dtype", FLOATS)
@every
def test_values(module, dtype, assert_matches_eager):
    assert_matches_eager(module, uniform(-4, 4, (16, 5, 7, 11), dtype), **reaches(module))


@traced
@over("low, high", [(-0.01, 0.01), (-30, -4), (4, 30), (-1000, 1000)])
@every
def test_range(module, low, high, assert_matches_eager):
    assert_matches_eager(module, uniform(low, high, (32, 64)), **reaches(module))


@over("beta, threshold", [(2.0, 20.0), (0.5, 20.0), (1.0, 1.0), (-1.0, 20.0)])
def test_softplus_parameters(beta, threshold, assert_matches_eager):
    module = nn.Softplus(beta, threshold)
    assert_matches_eager(module, uniform(-4, 4, (32, 64)), **reaches(module))


@over("alpha", [0.0, 0.5, 2.6, -0.5])
def test_elu_alpha(alpha, assert_matches_eager):
    module = nn.ELU(alpha)
    assert_matches_eager(module, uniform(-4, 4, (32, 64)), **reaches(module))


@over("module", {"silu": nn.SiLU(inplace=True), "mish": nn.Mish(inplace=True), "elu": nn.ELU(inplace=True)})
def test_in_place(module, assert_matches_eager):
    assert_matches_eager(InPlace(module), uniform(-4, 4, (32, 64)), **reaches(module, "_"))


@traced
@over("view", LAYOUTS)
@every
def test_layout(module, view, assert_matches_eager):
    assert_matches_eager(module, view(uniform(-4, 4, (32, 64))), **reaches(module))


@traced
@over("value", SPECIAL_VALUES)
@every
def test_special_values(module, value, assert_matches_eager):
    if module is MODULES["gelu"] and value == math.inf:
        pytest.skip("torch's own gelu of +inf is +inf on some CPUs and NaN on others, so eager is no reference")
    assert_matches_eager(module, among_ordinary(value), **reaches(module))


@traced
@over("shape", EDGE_SHAPES)
@every
def test_empty_and_0d(module, shape, assert_matches_eager):
    more = [(uniform(0, 3, [size or 2 for size in shape]),)]
    assert_matches_eager(module, uniform(-3, 0, shape), more_inputs=more, **reaches(module))


@every
def test_feed_forward(module, assert_matches_eager):
    more = [(uniform(-2, 2, (1, 3, 32), seed=1),)]
    assert_matches_eager(FeedForward(module), uniform(-2, 2, (2, 9, 32)), more_inputs=more, **reaches(module))
