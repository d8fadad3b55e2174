"""rms_norm, layer_norm and softmax, which reduce rows. `-k softmax` picks one's suite."""

import math

import pytest
import torch
from torch import nn

from layer_tests.suites.inputs import FLOATS, LAYOUTS, over, uniform

pytestmark = [
    pytest.mark.precommit,
    pytest.mark.nightly,
    pytest.mark.layer_cuda,
    pytest.mark.layer_modes("trace", "script", "export"),
]
traced = pytest.mark.layer_modes("trace")

MODULES = {
    "rms_norm": lambda shape, **options: nn.RMSNorm(shape, eps=1e-6, **options),
    "layer_norm": nn.LayerNorm,
    "softmax": lambda shape: nn.Softmax(-1),
}
every = over("name", list(MODULES))
norms = over("name", ["rms_norm", "layer_norm"])


def layer(name, shape, dtype=torch.float32, **options):
    module = MODULES[name](shape, **options)
    for seed, parameter in enumerate(module.parameters()):
        parameter.data = uniform(-2, 2, parameter.shape, dtype, seed=seed + 1)
    return module


@over("dtype", FLOATS)
@every
def test_values(name, dtype, assert_matches_eager):
    assert_matches_eager(layer(name, 64, dtype), uniform(-4, 4, (4, 9, 64), dtype), op=f"aten::{name}", kernel=name)


@traced
@over("width", [1, 7, 1000, 4096, 50257])
@every
def test_width(name, width, assert_matches_eager):
    more = [(uniform(-4, 4, (1, width), seed=1),)]
    assert_matches_eager(layer(name, width), uniform(-4, 4, (5, width)), more_inputs=more, kernel=name)


@traced
@over("low, high", [(-0.001, 0.001), (99, 101), (-1000, 1000)])
@every
def test_range(name, low, high, assert_matches_eager):
    assert_matches_eager(layer(name, 64), uniform(low, high, (32, 64)), kernel=name)


@traced
@over("view", LAYOUTS)
@every
def test_layout(name, view, assert_matches_eager):
    x = view(uniform(-4, 4, (32, 64)))
    assert_matches_eager(layer(name, x.shape[-1]), x, kernel=name)


@over("affine", [True, False])
@norms
def test_several_dimensions(name, affine, assert_matches_eager):
    assert_matches_eager(layer(name, (5, 8), elementwise_affine=affine), uniform(-4, 4, (3, 5, 8)), kernel=name)


@traced
@over("mask", {"minus_inf": -math.inf, "lowest": torch.finfo(torch.float32).min})
def test_masked_softmax(mask, assert_matches_eager):
    scores = uniform(-4, 4, (40, 40)).masked_fill(torch.ones(40, 40, dtype=torch.bool).triu(1), mask)
    assert_matches_eager(nn.Softmax(-1), scores, kernel="softmax")
