"""Autotuned Triton kernels, which run once for each configuration at a size that is new to them."""

import torch
import triton
import triton.language as tl

CONFIGS = [triton.Config({"BLOCK": block}, num_warps=warps) for block in (128, 256, 512) for warps in (2, 4)]


@triton.jit
def add_to(x, y, n, FLAW: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    end = n + n % 2 if FLAW == "ONE_CONFIG_WRITES_PAST" and BLOCK == 256 else n
    tl.store(y + at, tl.load(y + at, at < n) + tl.load(x + at, at < n), at < end)


stored = triton.autotune(CONFIGS, key=["n"], reset_to_zero=["y"], cache_results=True)(add_to)
never_reset = triton.autotune(CONFIGS[:2], key=["n"])(add_to)


def copied(x, flaw=""):
    tuned, y = never_reset if flaw == "NO_RESET" else stored, x.new_zeros(x.shape)
    tuned[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x.contiguous(), y, len(x), flaw)
    return y


class WithBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return copied(x)

    @staticmethod
    def backward(context, gradient):
        return copied(gradient, "NO_RESET")
