"""Errors that hide behind an offset, a draw or the example, and two false alarms. They join misjudged.py's tables."""

import openvino as ov
import torch
import torch.nn.functional as F
from torch import nn, randn

from tests.check.misjudged_more import FAIL, NOTE, PASS, QUIET, case

__all__ = ["FAIL", "NOTE", "PASS", "QUIET"]


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def converted(module, *inputs):
    return ov.convert_model(module.eval(), example_input=inputs)


# The judge allows too much.


@case(FAIL)
def on_an_offset_of_3000():
    return lambda x: F.softplus(x, beta=3) + 3000, (randn(8, 64),), {}


@case(FAIL)
def degrees_in_kelvin():
    return lambda x: F.softplus(x, beta=1.05) + 273.15, (randn(8, 64),), {}


@case(FAIL)
def after_a_cast_to_bfloat16_and_back():
    return lambda x: F.softplus(x.bfloat16().float(), beta=1.005), (randn(8, 64),), {}


@case(FAIL)
def epsilon_chosen_by_dtype():
    def forward(x):
        return F.softplus(x, beta=1.02) + (0.01 if x.dtype == torch.float32 else 0.0)

    return forward, (randn(8, 64),), {}


# Values that are never compared.


@case(FAIL)
def inside_a_view_of_a_dict():
    return lambda x: (x + 1, {"scores": F.softplus(x, beta=3)}.values()), (randn(8, 64),), {}


@case(FAIL)
def defect_after_a_random_draw():
    """As in a diffusion pipeline, all of the output depends on a random draw. Give both sides the same draw."""
    return Calls(lambda x: F.softplus(x + torch.randn_like(x), beta=3)), (randn(8, 64),), {}


@case(NOTE)
def result_written_into_an_input():
    def forward(x, cache):
        cache[:, :64] = x * 2
        return x.sum()

    return forward, (randn(8, 64), torch.zeros(8, 128)), {}


# Tracing bakes in a size, and the model still takes every size.


@case(NOTE)
def long_inputs_are_truncated():
    return Calls(lambda x: (x[:, :32] if x.shape[1] > 32 else x).mean(1)), (randn(2, 20, 8),), {}


@case(NOTE)
def loop_over_chunks():
    return Calls(lambda x: sum(x[:, i : i + 8].amax(1) for i in range(0, x.shape[1], 8))), (randn(2, 16, 8),), {}


@case(NOTE)
def padded_only_when_needed():
    def forward(x):
        if x.shape[-1] % 8:
            x = F.pad(x, (0, 8 - x.shape[-1] % 8))
        return F.avg_pool1d(x, 8)

    return Calls(forward), (randn(2, 3, 32),), {}


@case(NOTE)
def at_most_ten_best():
    return Calls(lambda x: x.topk(min(10, x.shape[1])).values), (randn(2, 6),), {}


# A saved model that is not the module.


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x, mask=None):
        return (self.linear(x) if mask is None else self.linear(x) * mask).sum(1)


@case(FAIL)
def ir_lacks_the_mask():
    module, x = Masked(), randn(2, 5, 8)
    return module, {"x": x, "mask": torch.ones(2, 5, 1)}, {"ir": converted(module, x)}


@case(FAIL)
def ir_has_other_rows_in_its_embedding():
    module, other, ids = nn.Embedding(100, 8), nn.Embedding(100, 8), torch.arange(10)
    other.weight.data[:50] = module.weight.data[:50]
    return module, (ids,), {"ir": converted(other, ids)}


@case(FAIL)
def ir_with_a_baked_value():
    module, x = Calls(lambda x: x / x.abs().max().item()), randn(4, 8)
    return module, (x,), {"ir": converted(module, x)}


# False alarms.


@case(PASS)
def returns_a_distribution():
    return Calls(lambda x: torch.distributions.Normal(x, x.exp())), (randn(4, 8),), {}


@case(PASS)
def sliding_window_cache():
    import transformers

    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
    }
    model = transformers.Gemma2Model(transformers.Gemma2Config(vocab_size=128, **sizes))
    return model.eval(), {"input_ids": torch.randint(3, 128, (2, 9))}, {}
