"""One compiled model in which the rounding of each tensor can be switched on and off, to learn what each costs."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from layer_tests.engine.backends.sixteen_bits.nodes import is_float, kind, makers, reached
from layer_tests.engine.backends.sixteen_bits.rounding import attention_scores, guard_softmax, rounded
from layer_tests.engine.backends.sixteen_bits.storage import stored
from layer_tests.engine.judge.tolerance import MASK

_SAMPLE = 1024

Key = tuple[str, int]
"""The name of a node, and the number of one of its outputs."""


@dataclass(frozen=True)
class TensorSummary:
    """Of one tensor in one run."""

    count: int
    largest: float
    mean: float
    """Of the sizes."""
    sample: torch.Tensor


def key_of(output: Any) -> Key:
    return output.get_node().get_name(), output.get_index()


class Switchable:
    def __init__(self, model: Any, precision: str, everything: bool = False) -> None:
        """`model` stays as it is, and `tensors` are its own. `everything` is as in `stored`."""
        self._original, self._precision = model, precision
        # The CPU makes a graph of its own of what only gives a state its first value, and nothing else may read that.
        starts = (each for node in model.get_ops() if kind(node) == "ReadValue" for each in makers(node))
        ends = [*model.get_results(), *model.get_sinks()]
        later = reached(ends, lambda node: () if kind(node) == "ReadValue" else makers(node))
        initial = reached(starts, makers).keys() - later.keys()
        every = stored(model, precision, everything)
        self.tensors = [each for each in every if each.output.get_node().get_name() not in initial]
        self.watched: list[Key] = []

    def model(self, watched: Iterable[Any]) -> Any:
        """Its last input holds the switches, and its last outputs tell of the `watched` tensors."""
        import openvino
        import openvino.opset13 as ops

        model = self._original.clone()
        pairs = zip(self._original.get_ordered_ops(), nodes := model.get_ordered_ops(), strict=True)
        twin = {old.get_name(): new for old, new in pairs}
        unique = {key_of(each): each for each in watched if is_float(each)}
        self.watched = list(unique)
        reports = [ops.result(_summary(twin[name], index)) for name, index in unique]
        switches = ops.parameter([len(self.tensors) + 1], openvino.Type.boolean)
        for number, tensor in enumerate(self.tensors):
            name, index = key_of(tensor.output)
            output = twin[name].output(index)
            chosen = ops.select(
                ops.gather(switches, number, 0), rounded(output, tensor.is_constant, self._precision), output
            )
            for port in tensor.readers:
                twin[port.get_node().get_name()].input(port.get_index()).replace_source_output(chosen.output(0))
        guard_softmax(nodes if self._precision == "FP16" else ())
        return openvino.Model([*model.get_results(), *reports], model.get_sinks(), [*model.get_parameters(), switches])

    def switches(self, on: Collection[int]) -> torch.Tensor:
        chosen = torch.zeros(len(self.tensors) + 1, dtype=torch.bool)
        chosen[list(on)] = True
        return chosen

    def split(self, outputs: list[torch.Tensor]) -> tuple[list[torch.Tensor], dict[Key, TensorSummary]]:
        """The model's own outputs, and the values of the watched tensors."""
        own = len(outputs) - len(self.watched)
        values = (TensorSummary(int(each[0]), float(each[1]), float(each[2]), each[3:]) for each in outputs[own:])
        return outputs[:own], dict(zip(self.watched, values, strict=True))


def _summary(node: Any, index: int) -> Any:
    import openvino.opset13 as ops

    flat = ops.convert(ops.reshape(node.output(index), [-1], False), "f32")
    size, count = ops.abs(flat), ops.shape_of(flat)
    size = ops.select(ops.less(size, np.float32(MASK)), size, np.float32(0))
    largest = ops.reduce_max(size, [0], True)
    if kind(node) == "ScaledDotProductAttention":
        scores = ops.convert(ops.reshape(attention_scores(node), [-1], False), "f32")
        largest = ops.maximum(largest, ops.reduce_max(scores, [0], True))
    # An odd stride, so that it does not keep to a few channels.
    stride = ops.add(ops.multiply(ops.divide(count, np.int64(2 * _SAMPLE)), np.int64(2)), np.int64(1))
    sample = ops.slice(flat, [0], count, stride, [0])
    return ops.concat([ops.convert(count, "f32"), largest, ops.reduce_mean(size, [0], True), sample], 0)
