"""Gated activations, norms with a residual, and rotary embeddings.

torch has no operator for these, so on a GPU each module calls ours by name, and elsewhere it takes torch's steps.
"""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests.suites.inputs import FLOATS, over, uniform

pytestmark = [
    pytest.mark.precommit,
    pytest.mark.nightly,
    pytest.mark.layer_cuda,
    pytest.mark.layer_modes("trace", "export"),
]


class Gated(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, x, bias):
        gate, up = (x + bias).chunk(2, -1)
        if x.is_cuda:
            return getattr(torch.ops.custom_ops, self.name)(gate, mul=up)
        return getattr(F, self.name)(gate) * up


class Residual(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, x, residual, weight):
        if x.is_cuda:
            normalized, total, _ = getattr(torch.ops.custom_ops, self.name)(x, [64], weight, None, 1e-5, residual, 0.0)
        else:
            total = x + residual
            normalized = getattr(F, self.name)(total, [64], weight, eps=1e-5)
        return normalized, total + residual


class Rotary(nn.Module):
    def forward(self, query, key, cos, sin):
        query, key = query.transpose(1, 2), key.transpose(1, 2)
        if query.is_cuda:
            query, key = torch.ops.custom_ops.rope(query, key, cos, sin)
        else:
            query, key = (self.turned(each, cos[:, None], sin[:, None]) for each in (query, key))
        return query, key, query + key

    def turned(self, x, cos, sin):
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin


@over("dtype", FLOATS)
@over("name", ["silu", "gelu"])
def test_gated(name, dtype, assert_matches_eager):
    assert_matches_eager(Gated(name), uniform(-3, 3, (2, 9, 128), dtype), uniform(-1, 1, (128,), dtype, seed=1))


@over("dtype", FLOATS)
@over("name", ["rms_norm", "layer_norm"])
def test_residual(name, dtype, assert_matches_eager):
    shapes = [(2, 9, 64), (2, 9, 64), (64,)]
    assert_matches_eager(Residual(name), *(uniform(-2, 2, each, dtype, seed) for seed, each in enumerate(shapes)))


@over("dtype", FLOATS)
@over("width", [64, 6])
def test_rope(width, dtype, assert_matches_eager):
    query, key = (uniform(-2, 2, (2, 9, heads, width), dtype, seed=heads) for heads in (4, 1))
    angles = uniform(0, 7, (2, 9, width // 2)).repeat(1, 1, 2)
    assert_matches_eager(Rotary(), query, key, angles.cos().to(dtype), angles.sin().to(dtype))
