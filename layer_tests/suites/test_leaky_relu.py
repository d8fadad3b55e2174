import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests.suites.inputs import EDGE_SHAPES, FLOATS, LAYOUTS, SPECIAL_VALUES, among_ordinary, over, uniform

pytestmark = [
    pytest.mark.precommit,
    pytest.mark.nightly,
    pytest.mark.layer_cuda,
    pytest.mark.layer_modes("trace", "script", "export"),
]
traced = pytest.mark.layer_modes("trace")
both = over("module, name", {"relu": (nn.ReLU(), "relu"), "leaky": (nn.LeakyReLU(0.01), "leaky_relu")})


class ReluInPlace(nn.Module):
    def forward(self, x):
        return torch.relu_(x), x


class LeakyReluInPlace(nn.Module):
    def forward(self, x):
        return F.leaky_relu(x, 0.2, inplace=True), x


def reaches(name):
    return {"op": f"aten::{name}", "kernel": name.rstrip("_")}


@over("dtype", FLOATS)
@over("shape", [(1024,), (32, 64)])
def test_relu(shape, dtype, assert_matches_eager):
    assert_matches_eager(nn.ReLU(), uniform(-3, 3, shape, dtype), **reaches("relu"))


@over("dtype", FLOATS)
@over("shape, slope", [((1024,), 0.0), ((32, 64), 0.01), ((3, 5, 7), 2.5), ((3, 5, 7), -0.5)])
def test_leaky_relu(shape, slope, dtype, assert_matches_eager):
    assert_matches_eager(nn.LeakyReLU(slope), uniform(-3, 3, shape, dtype), **reaches("leaky_relu"))


@over("module, name", {"relu": (ReluInPlace(), "relu_"), "leaky": (LeakyReluInPlace(), "leaky_relu_")})
def test_in_place(module, name, assert_matches_eager):
    assert_matches_eager(module, uniform(-3, 3, (32, 64)), **reaches(name))


@traced
@over("dtype", FLOATS[:2])
@over("view", LAYOUTS)
@both
def test_layout(module, name, view, dtype, assert_matches_eager):
    assert_matches_eager(module, view(uniform(-3, 3, (32, 64), dtype)), **reaches(name))


@over("value", SPECIAL_VALUES)
@both
def test_special_values(module, name, value, assert_matches_eager):
    assert_matches_eager(module, among_ordinary(value), **reaches(name))


@both
def test_minus_zero(module, name, assert_matches_eager):
    assert_matches_eager(module, torch.tensor([-0.0, 0.0, 1.0]), strict=True, **reaches(name))


@over("shape", EDGE_SHAPES)
@both
def test_empty_and_0d(module, name, shape, assert_matches_eager):
    more = [(uniform(0, 3, [size or 2 for size in shape]),)]
    assert_matches_eager(module, uniform(-3, 0, shape), more_inputs=more, **reaches(name))


@both
def test_second_shape(module, name, assert_matches_eager):
    more = [(uniform(-3, 3, shape),) for shape in [(7, 33), (1, 1), (0, 3)]]
    assert_matches_eager(module, uniform(-3, 3, (4, 5)), more_inputs=more, **reaches(name))


@both
def test_static_shape(module, name, assert_matches_eager):
    assert_matches_eager(module, uniform(-3, 3, (4, 5)), shapes="static", **reaches(name))
