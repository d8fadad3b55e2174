"""A call with NaN, infinities or very large integers in fixed places."""

import math

import torch

from layer_tests.inputs.workload import Call

_SPECIAL = {
    torch.int64: (2**31, -(2**31) - 1, 2**40 + 1),
    torch.int32: (2**31 - 1, -(2**31) + 1, 2**24 + 1),
    **dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), (math.nan, math.inf, -math.inf)),
}


def with_special_values(call: Call, dtype: torch.dtype) -> Call | None:
    """They go into the first tensor, spread out, since later ones are often indices or sizes."""
    first, *rest = call.tensors or [torch.empty(0)]
    if first.dtype != dtype or dtype not in _SPECIAL or first.layout != torch.strided or not first.numel():
        return None
    values = _SPECIAL[dtype][: first.numel()]
    changed = first.detach().clone(memory_format=torch.contiguous_format)
    for index, value in enumerate(values):
        changed.view(-1)[index * first.numel() // len(values)] = value
    return call.with_tensors([changed, *rest])
