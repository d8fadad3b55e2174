"""A model that the user has converted and saved, in place of a new conversion."""

from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.capture.base import Capture, Captured
from layer_tests.capture.flat import capturing
from layer_tests.capture.openvino_types import DTYPES
from layer_tests.core import progress
from layer_tests.core.outputs import flatten, layout_of
from layer_tests.core.result import Stage
from layer_tests.core.workload import Call, Workload


@dataclass(frozen=True)
class SavedModel(Capture):
    path: str = ""

    def __call__(self, workload: Workload) -> Captured:
        import openvino

        with capturing(workload.module):
            layout = layout_of(flatten(workload.calls[0].copy()(workload.module)))
        progress.enter(Stage.CONVERT)
        model = openvino.Core().read_model(self.path)
        positions = self._bound(model, workload.calls[0])
        compressed = any("decompression_0" in operation.get_rt_info() for operation in model.get_ops())
        return Captured(
            model,
            layout,
            feed=lambda call: [call.tensors[position] for position in positions],
            stored_precision="FP16" if compressed else "FP32",
            # Its weights are mapped from a file that the user may overwrite.
            cacheable=False,
        )

    def _bound(self, model: Any, call: Call) -> list[int]:
        """For each input of the model, the position of its tensor: by keyword where the names match, else in order."""
        keyed = {key: id(value) for key, value in call.kwargs.items() if isinstance(value, torch.Tensor)}
        order = [id(tensor) for tensor in call.tensors]
        named = [next((order.index(keyed[n]) for n in port.names if n in keyed), None) for port in model.inputs]
        unnamed = [position for position in range(len(order)) if position not in named]
        if len(unnamed) < named.count(None):
            raise ValueError(f"{self.path} takes {len(model.inputs)} inputs, but {len(order)} were given")
        positions = [unnamed.pop(0) if position is None else position for position in named]
        for number, (port, position) in enumerate(zip(model.inputs, positions, strict=True)):
            tensor, dtype = call.tensors[position], DTYPES.get(port.element_type.to_string())
            fits = port.partial_shape.compatible(type(port.partial_shape)(list(tensor.shape)))
            if not tensor.is_complex() and not (fits and dtype in (None, tensor.dtype)):
                wanted, given = f"{dtype or 'any dtype'}{port.partial_shape}", f"{tensor.dtype}{list(tensor.shape)}"
                raise ValueError(f"input {next(iter(port.names), number)!r} takes {wanted}, but {given} was given")
        return positions
