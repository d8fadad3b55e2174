"""Rounds the tensors of an FP32 model as 16 bits would.

It is done with arithmetic, because OpenVINO removes a cast to 16 bits and back.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from layer_tests.engine.backends.sixteen_bits.nodes import bodies, is_float, kind
from layer_tests.engine.backends.sixteen_bits.storage import stored

DTYPES = {"FP16": torch.float16, "BF16": torch.bfloat16}
# Halfway between the largest float16 and 2^16.
_OVERFLOW = 65520.0
# With this as the larger term, a sum keeps the multiples of 2^-24, which are float16's smallest numbers.
_OF_SUBNORMALS = 0.75
_HUGE = 1e30


def simulated(model: Any, precision: str) -> Any:
    """A copy that loses in FP32 what `model` would lose at this precision."""
    _round_all(model := model.clone(), precision)
    return model


def rounded(x: Any, is_constant: bool, precision: str) -> Any:
    """The output of new nodes, which nothing reads yet."""
    import openvino.opset13 as ops

    node, info = x.get_node(), torch.finfo(DTYPES[precision])
    dtype = x.get_element_type().to_dtype()

    def number(value: float) -> Any:
        return ops.constant(np.array(value, dtype))

    # OpenVINO clamps a constant that does not fit, where a computed value becomes infinite.
    if kind(node) == "Constant":
        values = torch.from_numpy(node.data)
        values = values.clamp(info.min, info.max).where(values.isfinite(), values)
        return ops.constant(values.to(DTYPES[precision]).to(values.dtype).numpy(), shared_memory=True).output(0)
    is_fp16 = precision == "FP16"
    x = ops.clamp(x, info.min, info.max) if is_constant and is_fp16 else x
    # Adding a number that is 2^k times as large, and taking it away again, drops the last k bits.
    size = ops.abs(x)
    large = ops.multiply(size, number(info.eps / torch.finfo(torch.float32).eps))
    large = ops.clamp(large, _OF_SUBNORMALS * is_fp16, _HUGE)
    short = ops.subtract(ops.add(x, large), large)
    if is_fp16:
        short = ops.select(ops.less(size, number(_OVERFLOW)), short, ops.multiply(x, number(3e38)))
    if is_fp16 and kind(node) == "ScaledDotProductAttention":
        short = _nan_where_infinite(attention_scores(node), short)
    return short.output(0)


def attention_scores(node: Any) -> Any:
    """Those inside a fused attention, without its mask."""
    import openvino.opset13 as ops

    query, key, *more = node.input_values()
    width = ops.convert_like(ops.gather(ops.shape_of(query), -1, 0), query)
    scaled = ops.multiply(query, more[2]) if len(more) > 2 else ops.divide(query, ops.sqrt(width))
    return ops.matmul(scaled, key, False, True)


def guard_softmax(nodes: Iterable[Any]) -> None:
    """The FP16 kernel gives NaN for a score that has overflowed. The FP32 kernel would hide that."""
    for node in (each for each in nodes if kind(each) == "Softmax" and is_float(each.output(0))):
        readers, axis = node.output(0).get_target_inputs(), node.get_attributes()["axis"]
        guarded = _nan_where_infinite(node.input_value(0), node, axis, 3e38)
        for port in readers:
            port.replace_source_output(guarded.output(0))


def _nan_where_infinite(scores: Any, result: Any, axis: int = -1, end: float = _OVERFLOW) -> Any:
    import openvino.opset13 as ops

    limit, nan = (ops.constant(np.array(each, result.get_element_type().to_dtype())) for each in (end, np.nan))
    return ops.select(ops.greater_equal(ops.reduce_max(scores, [axis], True), limit), nan, result)


def _round_all(model: Any, precision: str) -> None:
    nodes = model.get_ops()
    for tensor in stored(model, precision):
        short = rounded(tensor.output, tensor.is_constant, precision)
        for port in tensor.readers:
            port.replace_source_output(short)
    guard_softmax(nodes if precision == "FP16" else ())
    for body in (each for node in nodes for each in bodies(node)):
        _round_all(body, precision)
