"""Modules that are easy to misjudge.

Each builder returns `(module, inputs, options)`.
`FAIL` must not be ok, `PASS` must be ok, `NOTE` must not pass without a note,
and `QUIET` must pass without one.
Faults are planted: softplus ignores its `beta`, which gives a defect of any size that is wanted, round ignores its
`decimals`, and sin loses NaN.
"""

import collections
import dataclasses
import functools

import torch
import torch.nn.functional as F
from torch import nn

FAIL, PASS, NOTE, QUIET = {}, {}, {}, {}
randn = torch.randn


def case(table):
    return lambda build: table.setdefault(build.__name__, build)


def five_percent_off(x):
    return F.softplus(x, beta=1.05)


@dataclasses.dataclass
class Batch:
    image: torch.Tensor
    gain: torch.Tensor


# The judge allows too much.


@case(FAIL)
def scores_beside_pixel_boxes():
    return lambda boxes, s: torch.cat([boxes, five_percent_off(s)], 1), (torch.rand(100, 4) * 640, randn(100, 1)), {}


@case(FAIL)
def mask_of_minus_1000():
    return lambda x: F.softplus(x, beta=1.3).masked_fill(x > -0.5, -1000.0), (randn(8, 64),), {}


@case(FAIL)
def beside_a_bfloat16_output():
    linear = nn.Linear(64, 64)
    return lambda x: (five_percent_off(linear(x)), x.bfloat16()), (randn(8, 64),), {}


@case(FAIL)
def values_on_a_threshold():
    return lambda x: F.softplus(x, beta=3) * (x > 0.1).float(), (torch.tensor([0, 0.1, 0.2, 0.3] * 8),), {}


@case(FAIL)
def round_to_decimals_on_a_grid():
    return lambda x: torch.round(x, decimals=1), (torch.linspace(0, 1, 21),), {}


# Something is not judged at all.


@case(FAIL)
def dropout_behind_a_lambda():
    net = nn.Sequential(nn.Linear(8, 8), nn.Softplus(beta=3), nn.Dropout(0.1))
    return lambda x: net(x), (randn(16, 8),), {}


@case(FAIL)
def tensors_in_a_dataclass():
    """They become constants. Given as tensors, the check sees OpenVINO turn NaN into 0."""
    return lambda batch: batch.image.sin() * batch.gain, (Batch(torch.tensor([torch.nan, 1, -1]), torch.ones(3)),), {}


@case(NOTE)
def tensor_in_a_deque():
    return lambda x: (x + 1, collections.deque([F.softplus(x, beta=3)])), (randn(8),), {}


@case(NOTE)
def nothing_but_nan():
    return lambda x: (x.tanh() - 100).log(), (randn(8, 64),), {}


@case(NOTE)
def no_detection():
    return lambda x: F.softplus(x[x > 100], beta=3), (randn(8, 64),), {}


@case(NOTE)
def input_traced_as_a_constant():
    return lambda x: torch.from_numpy(x.numpy() * 2), (randn(8),), {}


@case(NOTE)
def left_in_training_mode():
    """The check switches to eval. The caller's own module then differs from what passed."""
    return nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3)), (randn(4, 2, 5) * 3 + 1,), {}


# `openvino.convert_model(module, example_input=inputs)` fails or is wrong, and the check passes.


@case(NOTE)
def stock_encoder_layer():
    return nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), (randn(2, 5, 16),), {}


@case(NOTE)
def grid_cached_on_first_call():
    class Head(nn.Module):
        grid = None

        def forward(self, x):
            if self.grid is None:
                self.grid = torch.arange(x.shape[-1], dtype=x.dtype)
            return x + self.grid

    return Head().eval(), (randn(2, 4),), {}


@case(NOTE)
def none_among_the_outputs():
    class Detector(nn.Module):
        def forward(self, x):
            return {"score": x.amax(1), "mask": None}

    return Detector().eval(), (randn(2, 4),), {}


@case(NOTE)
def write_into_a_split_part():
    class Boxes(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            y.split(2, -1)[0].mul_(2)
            return y

    return Boxes(6, 6).eval(), (randn(3, 6),), {}


# OpenVINO is right, and the check fails or raises.


@case(PASS)
def divmod_of_a_size():
    class Groups(nn.Module):
        def forward(self, x):
            groups, _ = divmod(x.shape[-1], 4)
            return x.reshape(-1, groups, 4)

    return Groups().eval(), (randn(2, 8),), {}


@case(PASS)
def scripted_upsample():
    """`convert_model(module)` scripts and freezes it, and is right."""
    net = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Upsample(scale_factor=2.0))
    return net.eval(), (randn(1, 3, 4, 4),), {"modes": ["script"]}


@case(PASS)
def statically_quantised_conv():
    q = torch.ao.quantization
    net = nn.Sequential(q.QuantStub(), nn.Conv2d(3, 4, 3), q.DeQuantStub()).eval()
    net.qconfig = q.get_default_qconfig("x86")
    q.prepare(net, inplace=True)(randn(8, 3, 8, 8))
    return q.convert(net), (randn(1, 3, 8, 8),), {}


@case(PASS)
def cached_property():
    class Table(nn.Module):
        @functools.cached_property
        def table(self):
            return torch.arange(8.0)

        def forward(self, x):
            return x + self.table

    Table.__module__ = "__main__"  # As in a script or a notebook.
    module = Table().eval()
    module(randn(8))
    return module, (randn(2, 8),), {}


@case(PASS)
def top_k_unsorted():
    return lambda x: x.topk(5, sorted=False).values, (randn(8, 100),), {}


@case(PASS)
def top_k_with_ties():
    return lambda x: x.topk(5), (torch.randint(4, (8, 100)).float(),), {}


@case(PASS)
def image_rounded_to_bytes():
    """A few of a million pixels lie within rounding of a half, and land on the next level."""
    net = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 3, 3)).eval()
    return lambda x: (net(x).sigmoid() * 255).round(), (torch.rand(6, 3, 256, 256),), {}
