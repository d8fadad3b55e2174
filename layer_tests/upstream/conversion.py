"""Upstream's two ways from TorchScript to an OpenVINO model, which its tests call and override."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.openvino import to_model
from layer_tests.results.result import Stage


def by_frontend(model: Any, inputs: Sequence[Any], trace: bool, freeze: bool) -> tuple[Any, Any]:
    decoder = _decoder(model, inputs, trace, freeze)
    frontend = _frontends().load_by_framework("pytorch")
    return decoder.pt_module, frontend.convert(frontend.load(decoder))


def by_convert_model(
    model: Any, inputs: Sequence[Any], trace: bool, freeze: bool, shapes: list[tuple[int, ...]] | None
) -> tuple[Any, Any]:
    import openvino

    decoder = _decoder(model, inputs, trace, freeze)
    hints: dict[str, Any] = {"example_input": list(inputs)} if trace and inputs else {}
    if shapes is not None:
        hints["input"] = shapes
    elif not trace and all(isinstance(each, torch.Tensor) for each in inputs):
        hints["input"] = [(each.dtype, openvino.PartialShape([-1] * each.dim())) for each in inputs]
    return decoder.pt_module, to_model(decoder, **hints)


def as_array(value: Any) -> np.ndarray:
    """An input as OpenVINO gets it."""
    if isinstance(value, torch.Tensor):
        return value.numpy(force=True)
    array = np.asarray(value)
    return array.astype(np.int32) if isinstance(value, list) and array.dtype == np.int64 else array


def describe_inputs(model: Any, arrays: Sequence[np.ndarray], dynamic: bool) -> None:
    import openvino

    parameters = model.get_parameters()
    if len(parameters) < len(arrays):
        raise ValueError(f"the converted model takes {len(parameters)} inputs, but the test gives {len(arrays)}")
    for parameter, array in zip(parameters, arrays, strict=False):
        if parameter.get_element_type().is_dynamic():
            parameter.set_element_type(openvino.Type(array.dtype))
        parameter.set_partial_shape(openvino.PartialShape([-1] * array.ndim if dynamic else list(array.shape)))
    model.validate_nodes_and_infer_types()


def _decoder(model: Any, inputs: Sequence[Any], trace: bool, freeze: bool) -> Any:
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

    # Constants are copied: a compiled model that is kept must not see the module change its buffers, or free them.
    example = inputs if trace else None
    decoder = TorchScriptPythonDecoder(model, example_input=example, skip_freeze=not freeze, shared_memory=False)
    progress.enter(Stage.CONVERT)
    return decoder


@functools.cache
def _frontends() -> Any:
    from openvino.frontend import FrontEndManager

    return FrontEndManager()
