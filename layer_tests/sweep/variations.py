"""Inputs that PyTorch's samples lack: special values, and a second shape."""

import math

import torch

from layer_tests.engine.references import EagerReference
from layer_tests.inputs.sizes import Dimension, axes_by_size
from layer_tests.inputs.workload import Call, Workload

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


def second_shape(workload: Workload, timeout: float) -> Call | None:
    """The sample with one of its sizes smaller by one, wherever that size occurs, if eager accepts any such."""
    call = workload.calls[0]
    if any(tensor.layout != torch.strided for tensor in call.tensors):
        return None
    # Growing would repeat values, which makes ties and singular matrices. A size of 1 would broadcast.
    for axes in (axes for size, axes in axes_by_size(call).items() if size > 2):
        smaller = Dimension.of(call, axes).resized(call, -1)
        if not EagerReference(Workload(workload.module, (smaller,)), timeout, "later").refusal:
            return smaller
    return None
