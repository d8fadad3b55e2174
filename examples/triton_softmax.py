"""A softmax in Triton with a bug that `torch.allclose` on the example does not show. It needs an NVIDIA GPU.

layer-tests kernel examples/triton_softmax.py:build
layer-tests kernel examples/triton_softmax.py:build_mended --device CPU --time
"""

import functools

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_of_row(x, y, columns, PADDING: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * columns + column
    row = tl.load(x + at, mask=column < columns, other=PADDING)
    powers = tl.exp(row - tl.max(row))
    tl.store(y + at, powers / tl.sum(powers), mask=column < columns)


def softmax(x, padding=0.0):
    """The bug is the padding: its zeros take part in the sum, unless a row fills its block."""
    rows, columns = x.shape
    if columns > 8192:
        raise ValueError("a row must fit in one block")
    x = x.contiguous()
    y = torch.empty_like(x)
    if x.numel():
        softmax_of_row[(rows,)](x, y, columns, padding, triton.next_power_of_2(columns))
    return y


def reference(x):
    return torch.softmax(x, dim=1)


def build():
    return softmax, reference, (torch.randn(4096, 1024, device="cuda"),)


def build_mended():
    return functools.partial(softmax, padding=float("-inf")), *build()[1:]
