"""More small models for 16 bits. In many of these the values are lost outside any matrix product."""

import torch
import torch.nn.functional as F
from torch import nn, randn

from examples.sixteen_bits.models import CASES, Between, scaled


def between(name, middle, *more, rows=16, **buffers):
    """`more` and the values of `buffers` are functions, so that they are drawn after the seed is set."""

    def build():
        torch.manual_seed(0)
        module = Between(middle, **{key: make() for key, make in buffers.items()})
        return module.eval(), (randn(rows, 32), *(make() for make in more))

    CASES[name] = build


def whole(name, make):
    def build():
        torch.manual_seed(0)
        module, *inputs = make()
        return module.eval(), tuple(inputs)

    CASES[name] = build


def rates():
    return 1e4 ** -(torch.arange(32) / 32)


def late():
    return torch.arange(5000, 5016)


def centred(h):
    return h - h.mean(-1, keepdim=True)


def distances(h):
    squares = (h * h).sum(-1, keepdim=True)
    return (squares + squares.T - 2 * h @ h.T).clamp(min=0)


def attention(query, value, scale):
    return F.scaled_dot_product_attention(query[None, None], query[None, None], value[None, None], scale=scale)[0, 0]


between("rotary_by_broadcasting", lambda m, h, p: h * (p[:, None].float() * m.rates).cos(), late, rates=rates)
between(
    "rotary_by_outer",
    lambda m, h, p: h * torch.outer(p.float(), m.rates).repeat(1, 2)[:, 16:48].sin(),
    late,
    rates=rates,
)
between(
    "timestep_embedding",
    lambda m, h, t: h + torch.cat([(t[:, None] * m.rates[:16]).sin(), (t[:, None] * m.rates[:16]).cos()], -1),
    lambda: torch.rand(16) * 999,
    rates=rates,
)
between("fourier_features", lambda m, h: (h @ m.waves * 2000).sin(), waves=lambda: randn(32, 32))
between("slow_fourier_features", lambda m, h: (h @ m.waves / 4).sin(), waves=lambda: randn(32, 32))
between("sum_of_squares_overflows", lambda m, h: h * 1000 / (h * 200).square().sum(-1, keepdim=True).sqrt())
between("sum_of_squares_fits", lambda m, h: h * 10 / (h * 2).square().sum(-1, keepdim=True).sqrt())
between("norm_with_epsilon", lambda m, h: F.normalize(h * 300, dim=-1) * 5)
between("maximum_plus_epsilon", lambda m, h: h / (h.abs().amax(-1, keepdim=True) + 1e-8))
between(
    "zero_rows_over_epsilon",
    lambda m, h, k: h * k / ((h * k).norm(dim=-1, keepdim=True) + 1e-12) * 5,
    lambda: (torch.arange(16.0) % 2)[:, None],
)
between("log_of_tiny_values", lambda m, h: ((h * 1e-5).square().mean(0, keepdim=True) + 1e-14).log() + 23 + h)
between("log_of_probabilities", lambda m, h: (h * 20).softmax(-1).log() / 20)
between("log_softmax", lambda m, h: (h * 20).log_softmax(-1) / 20)
between("offset_then_centred", lambda m, h: centred(h + 3000))
between("small_offset_then_centred", lambda m, h: centred(h + 1))
between("offset_then_layer_norm", lambda m, h: F.layer_norm(h + 3000, (32,)))
between("layer_norm_of_large_values", lambda m, h: F.layer_norm(h * 3000, (32,)))
between("layer_norm_of_huge_values", lambda m, h: F.layer_norm(h * 300 * 1000, (32,)))
between("offset_added_and_removed", lambda m, h: (h + 3000).relu() - 3000)
between("differences_of_a_running_sum", lambda m, h: (h + 40).cumsum(0).diff(dim=0) - 40, rows=64)
between("running_sum", lambda m, h: h.cumsum(0))
between("distances_far_from_zero", lambda m, h: (-distances(h + 30) / 10).softmax(-1) @ h)
between("distances_near_zero", lambda m, h: (-distances(h) / 10).softmax(-1) @ h)
between(
    "exponential_overflows", lambda m, h: ((h * 2 + 12).exp() @ m.mix).log() - 12, mix=lambda: torch.rand(32, 32) / 16
)
between("softplus_by_hand", lambda m, h: (1 + (h * 10).exp()).log() / 10)
between("cube_of_large_values", lambda m, h: (h * 100).pow(3).flip(-1) / 1e4 / 100)
between("large_constant", lambda m, h: (h * m.gain).tanh() + h * m.gain / 1e3, gain=lambda: torch.full((32,), 1e6))
between("tiny_constant", lambda m, h: (h * m.gain).flip(-1) * 1e4 * 1e4, gain=lambda: torch.full((32,), 1e-8))
between(
    "mask_of_minus_1e9",
    lambda m, h: (h @ h.T).masked_fill(m.mask, -1e9).softmax(-1) @ h,
    mask=lambda: torch.ones(16, 16, dtype=torch.bool).triu(1),
)
between(
    "mask_from_an_input",
    lambda m, h, k: (h @ h.T + (1 - k) * torch.finfo(torch.float32).min).softmax(-1) @ h,
    lambda: (torch.arange(16) < 12).float(),
)
between(
    "two_masks_added",
    lambda m, h, k: (h @ h.T + m.mask + (1 - k) * -1e9).softmax(-1) @ h,
    lambda: (torch.arange(16) < 12).float(),
    mask=lambda: torch.full((16, 16), -1e9).triu(1),
)
between("unscaled_attention_overflows", lambda m, h: ((h * 300) @ (h * 300).T).softmax(-1) @ h)
between("fused_attention_with_large_logits", lambda m, h: attention(h * 300, h, 1e-5))
between("fused_attention_with_an_offset", lambda m, h: attention(h + 100, h, 0.3))
between(
    "gated_activation_overflows",
    lambda m, h: F.rms_norm((F.gelu(h * 500) * (h * 500).flip(-1)) @ m.down, (32,)),
    down=lambda: randn(32, 32) / 6,
)
between(
    "gated_activation_fits",
    lambda m, h: F.rms_norm((F.gelu(h * 5) * (h * 5).flip(-1)) @ m.down, (32,)),
    down=lambda: randn(32, 32) / 6,
)
between("timestamps", lambda m, h, t: h * (t - t[:1])[:, None] / 8, lambda: 50000 + torch.arange(16.0))
between("normalised_pixels", lambda m, h, p: h + (p - 127.5) / 64, lambda: torch.rand(16, 32) * 255)
between("normalised_pressure", lambda m, h, p: h + (p - 10132) / 2, lambda: 10132 + randn(16, 32) * 2)
between(
    "coordinates_times_a_matrix",
    lambda m, h, p: h + (p @ m.difference),
    lambda: 4000 + randn(16, 32),
    difference=lambda: torch.eye(32) - 1 / 32,
)
between("large_weights", lambda m, h: (h / 1000) @ m.weights / 1000, weights=lambda: randn(32, 32) * 2e5)
between("tiny_weights", lambda m, h: (h * 1e4) @ m.weights * 1e4, weights=lambda: randn(32, 32) * 1e-8)
between("product_of_many", lambda m, h: h * (h.sigmoid().prod(-1, keepdim=True).log() + 23))
between(
    "linear_attention_over_many",
    lambda m, h: (h.abs() @ ((h.abs() * 40).T @ (h.abs() * 40))) / (h.abs() @ (h.abs() * 40).sum(0)[:, None]) / 40,
    rows=512,
)
between("sharp_softmax", lambda m, h: (h * 4).softmax(-1) * 8)


def recurrent():
    class Last(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(8, 16, batch_first=True), nn.Linear(16, 4)

        def forward(self, x):
            return self.head(self.lstm(x)[0])

    return Last(), randn(2, 30, 8)


def batch_norm_of_raw_values():
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, momentum=1.0), nn.ReLU(), nn.Conv2d(8, 4, 3))
    module(image := 3000 + randn(2, 3, 12, 12))
    return module, image


def depthwise_network():
    layers = [nn.Conv2d(3, 16, 3), nn.Hardswish(), nn.Conv2d(16, 16, 3, groups=16), nn.ReLU6(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.ConvTranspose2d(16, 4, 2, 2), nn.InstanceNorm2d(4)), torch.rand(1, 3, 24, 24)


def convolution_overflows():
    layers = [scaled(nn.Conv2d(3, 8, 3), 100), nn.ReLU(), scaled(nn.Conv2d(8, 8, 3), 100), nn.GroupNorm(2, 8)]
    return nn.Sequential(*layers, nn.Conv2d(8, 3, 1)), torch.rand(1, 3, 12, 12) * 255


def encoder():
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0)
    return nn.TransformerEncoder(layer, 4, enable_nested_tensor=False), randn(12, 2, 32)


for _make in (recurrent, batch_norm_of_raw_values, depthwise_network, convolution_overflows, encoder):
    whole(_make.__name__, _make)
