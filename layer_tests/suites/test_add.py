import math

import pytest
import torch
from torch import nn

from layer_tests.suites.inputs import EDGE_SHAPES, FLOATS, LAYOUTS, SPECIAL_VALUES, among_ordinary, over, uniform

pytestmark = [
    pytest.mark.precommit,
    pytest.mark.nightly,
    pytest.mark.layer_cuda,
    pytest.mark.layer_modes("trace", "script", "export"),
]
traced = pytest.mark.layer_modes("trace")
ADD = {"op": "aten::add", "kernel": "add"}


class Add(nn.Module):
    def forward(self, x, y):
        return x + y


class AddInPlace(nn.Module):
    def forward(self, x, y):
        return x.add_(y), x


class AddAlpha(nn.Module):
    def forward(self, x, y):
        return torch.add(x, y, alpha=-2.5)


def pair(shape, other=None, dtype=torch.float32):
    return uniform(-3, 3, shape, dtype), uniform(-3, 3, shape if other is None else other, dtype, seed=1)


@over("dtype", FLOATS)
@over("shape", [(1024,), (1023,), (32, 64), (2, 3, 5, 7)])
def test_add(shape, dtype, assert_matches_eager):
    assert_matches_eager(Add(), pair(shape, dtype=dtype), **ADD)


@over("dtype", FLOATS[:2])
def test_in_place(dtype, assert_matches_eager):
    assert_matches_eager(AddInPlace(), pair((32, 64), dtype=dtype), op="aten::add_", kernel="add")


def test_alpha(assert_matches_eager):
    assert_matches_eager(AddAlpha(), pair((32, 64)), op="aten::add")


@over("dtype", [torch.int64, torch.int32, torch.int8, torch.uint8])
def test_integers(dtype, assert_matches_eager):
    assert_matches_eager(Add(), *(x.abs().mul(20).to(dtype) for x in pair((5, 7))), op="aten::add")


@traced
@over("dtype", FLOATS[:2])
@over("view", LAYOUTS)
def test_layout(view, dtype, assert_matches_eager):
    x, y = map(view, pair((32, 64), dtype=dtype))
    assert_matches_eager(Add(), x, y, more_inputs=[(x, y.contiguous())], **ADD)


@over("shape, other", [((32, 64), (64,)), ((32, 1), (1, 64)), ((2, 3, 4), (3, 1)), ((5,), ())])
def test_broadcast(shape, other, assert_matches_eager):
    assert_matches_eager(Add(), pair(shape, other), **ADD)


@over("other", {"finite": 1.0, "minus_inf": -math.inf})
@over("value", SPECIAL_VALUES)
def test_special_values(value, other, assert_matches_eager):
    assert_matches_eager(Add(), among_ordinary(value), among_ordinary(other), **ADD)


def test_minus_zero(assert_matches_eager):
    x, y = torch.tensor([-0.0, -0.0, 0.0, 1.0]), torch.tensor([-0.0, 0.0, -0.0, -1.0])
    assert_matches_eager(Add(), x, y, strict=True, **ADD)


@over("shape", EDGE_SHAPES)
def test_empty_and_0d(shape, assert_matches_eager):
    assert_matches_eager(Add(), pair(shape), more_inputs=[pair([size or 2 for size in shape])], **ADD)


def test_second_shape(assert_matches_eager):
    assert_matches_eager(Add(), pair((4, 5)), more_inputs=[pair((7, 33)), pair((1, 1)), pair((0, 3))], **ADD)


def test_static_shape(assert_matches_eager):
    assert_matches_eager(Add(), pair((4, 5)), shapes="static", **ADD)
