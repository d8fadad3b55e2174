"""Small models of the kinds that users find right in FP32 and wrong in FP16 or BF16, and look-alikes that survive.

Each case returns a module and its inputs, after `torch.manual_seed(0)`. `measured.json` has the relative error in
norm that plain OpenVINO gave for each on a CPU that really computes in both types (null: NaN or infinite).
`python -m benchmarks.sixteen_bits measure` writes it anew on such a CPU.
"""

import torch
import torch.nn.functional as F
from torch import nn, randn

CASES = {}


def case(build):
    def seeded():
        torch.manual_seed(0)
        module, inputs = build()
        return module.eval(), inputs

    CASES[build.__name__] = seeded
    return seeded


class Between(nn.Module):
    """`middle` between two linear layers, as it would lie in a network. Further inputs go straight to it."""

    def __init__(self, middle, width=32, after=None, **buffers):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(32, width), middle, nn.Linear(after or width, 8)
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, x, *more):
        return self.last(self.middle(self, self.first(x), *more))


def scaled(layer, factor):
    with torch.no_grad():
        layer.weight *= factor
    return layer


class FeedForward(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.up, self.down = scaled(nn.Linear(32, 64), gain), scaled(nn.Linear(64, 32), gain)
        self.norm, self.head = nn.RMSNorm(32), nn.Linear(32, 8)

    def forward(self, x):
        return self.head(self.norm(x + self.down(self.up(x).relu())))


@case
def feed_forward_overflows():
    return FeedForward(700), (randn(16, 32),)


@case
def feed_forward_fits():
    return FeedForward(5), (randn(16, 32),)


def rotary(model, hidden, positions):
    return hidden * (positions[:, None].float() @ model.rates[None]).cos()


@case
def rotary_at_late_positions():
    return Between(rotary, rates=1e4 ** -(torch.arange(32) / 32)), (randn(16, 32), torch.arange(5000, 5016))


@case
def rotary_at_early_positions():
    return Between(rotary, rates=1e4 ** -(torch.arange(32) / 32)), (randn(4, 32), torch.arange(4))


@case
def raw_sensor_values():
    module = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 8))
    with torch.no_grad():
        module[0].bias -= module[0].weight.sum(1) * 2000
    return module, (2000 + randn(16, 32),)


@case
def variance_from_two_means():
    def standardise(model, hidden):
        hidden = hidden + 40
        squares = (hidden * hidden) @ model.average
        return (hidden - 40) / (squares - (hidden @ model.average) ** 2).clamp_min(1e-3).sqrt()

    return Between(standardise, average=torch.full((32, 1), 1 / 32)), (randn(16, 32),)


@case
def tiny_activations():
    return nn.Sequential(
        scaled(nn.Linear(32, 32, bias=False), 1e-4),
        scaled(nn.Linear(32, 32, bias=False), 1e-4),
        scaled(nn.Linear(32, 8, bias=False), 1e4),
    ), (randn(16, 32),)


@case
def attention_with_large_logits():
    def attend(model, hidden):
        query = hidden * 300
        return ((query @ query.T) / 9e4).softmax(-1) @ hidden

    return Between(attend), (randn(16, 32),)


@case
def attention_with_a_mask():
    def attend(model, hidden):
        return ((hidden @ hidden.T) + model.mask).softmax(-1) @ hidden

    return Between(attend, mask=torch.full((16, 16), torch.finfo(torch.float32).min).triu(1)), (randn(16, 32),)


@case
def rms_norm_of_large_values():
    def normalise(model, hidden):
        hidden = hidden * 1000
        return hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + 1e-6)

    return Between(normalise), (randn(16, 32),)


@case
def gram_matrix_of_pixels():
    class Gram(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.head = nn.Conv2d(3, 8, 3), nn.Linear(8, 8)

        def forward(self, image):
            features = self.conv(image).flatten(2)
            return self.head(features @ features.transpose(1, 2) / 1e6)

    return Gram(), (torch.rand(1, 3, 34, 34) * 255,)


@case
def small_cnn():
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.SiLU(), nn.Conv2d(16, 16, 3), nn.GroupNorm(4, 16), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 8)), (torch.rand(2, 3, 24, 24),)


@case
def small_transformer():
    return Between(
        lambda model, hidden: F.layer_norm(hidden + F.scaled_dot_product_attention(hidden, hidden, hidden), (32,))
    ), (randn(2, 16, 32),)


@case
def exponential_then_sum():
    def normalise(model, hidden):
        weights = (hidden * 2 + 12).exp()
        return weights / weights.sum(-1, keepdim=True) * 32

    return Between(normalise), (randn(16, 32),)
