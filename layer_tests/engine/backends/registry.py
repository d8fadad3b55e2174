"""Which back end a device's name belongs to."""

from layer_tests.engine.backends.base import Backend
from layer_tests.engine.backends.cuda import Cuda
from layer_tests.engine.backends.onnxruntime import OnnxRuntime
from layer_tests.engine.backends.openvino import OpenVino

NAMED: dict[str, type[Backend]] = {"CUDA": Cuda, "ORT": OnnxRuntime}
"""Every other name is OpenVINO's."""


def backend_of(device: str) -> type[Backend]:
    return NAMED.get(device, OpenVino)
