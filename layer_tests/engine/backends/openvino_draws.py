"""A model whose random nodes give the fixed numbers that eager gets from `reference/draws.py`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from layer_tests.engine.reference.draws import PERIOD, uniform_table


def with_same_draws(model: Any) -> Any:
    """A copy, or the model itself if it draws nothing."""
    if not any(_random_nodes(model)):
        return model
    model = model.clone()
    for node in list(_random_nodes(model)):
        node.output(0).replace(_REPLACEMENTS[node.get_type_name()](node).output(0))
    model.validate_nodes_and_infer_types()
    return model


def _random_nodes(model: Any) -> Iterator[Any]:
    for node in model.get_ordered_ops():
        kind = node.get_type_name()
        if kind in _REPLACEMENTS:
            yield node
        elif kind in ("If", "Loop", "TensorIterator"):
            for body in (node.get_then_body(), node.get_else_body()) if kind == "If" else [node.get_function()]:
                yield from _random_nodes(body)


def _vector(value: int) -> Any:
    return np.array([value], np.int64)


def _uniform(shape: Any) -> Any:
    import openvino.opset13 as ops

    shape = ops.convert(shape, np.int64)
    count = ops.reduce_prod(shape, _vector(0), keep_dims=True)
    repeated = ops.tile(ops.constant(uniform_table()), ops.add(ops.divide(count, np.int64(PERIOD)), np.int64(2)))
    return ops.reshape(ops.slice(repeated, _vector(0), count, _vector(1)), shape, special_zero=False)


def _random_uniform(node: Any) -> Any:
    import openvino.opset13 as ops

    low, high = (ops.convert(node.input_value(port), np.float32) for port in (1, 2))
    values = ops.add(ops.multiply(_uniform(node.input_value(0)), ops.subtract(high, low)), low)
    wanted = node.get_output_element_type(0)
    return ops.convert(values if wanted.is_real() else ops.floor(values), wanted)


def _multinomial(node: Any) -> Any:
    import openvino.opset13 as ops

    settings, one = node.get_attributes(), ops.constant(_vector(1))
    weights = ops.convert(node.input_value(0), np.float32)
    weights = ops.softmax(weights, 1) if settings["log_probs"] else weights
    samples = ops.reshape(ops.convert(node.input_value(1), np.int64), one, special_zero=False)
    rounds, kept = (samples, one) if settings["with_replacement"] else (one, samples)
    rows, classes = (ops.gather(ops.shape_of(weights), _vector(axis), 0) for axis in (0, 1))
    draws = ops.negative(ops.log(_uniform(ops.concat([rows, rounds, classes], 0))))
    best = ops.topk(ops.divide(ops.unsqueeze(weights, one), draws), ops.squeeze(kept, 0), 2, "max", "value")
    chosen = ops.reshape(best.output(1), ops.concat([rows, samples], 0), special_zero=False)
    return ops.convert(chosen, node.get_output_element_type(0))


_REPLACEMENTS = {"RandomUniform": _random_uniform, "Multinomial": _multinomial}
