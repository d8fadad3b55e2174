"""The device "ORT": ONNX Runtime on the CPU, as a second reader of the file that the mode "onnx" makes."""

import contextlib
import ctypes
import importlib.util
import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.base import Backend, Executable, RunInfo
from layer_tests.engine.capture import Capture, Captured, Snippet, capture_for
from layer_tests.inputs.outputs import Outputs, arrange
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import Options
from layer_tests.results.causes import cause_of
from layer_tests.results.result import Diagnosis, Stage

_BFLOAT16 = "ONNX Runtime lacks most operations for bfloat16 on the CPU, and the model has such tensors. Try float32."
_NODE = re.compile(r"while running (\w+) node\. Name:('.*?') Status Message: (?:\S+:\d+ .* was false\. )?(.+)")
_ONNX_BFLOAT16 = 16
_SCRIPT = """\
runtime = onnxruntime.InferenceSession(program, providers=["CPUExecutionProvider"])


def to_ort(x):
    x = (torch.view_as_real(x) if x.is_complex() else x).contiguous()
    if x.dtype == torch.bfloat16:  # NumPy has no such type. It is ONNX's number 16.
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(x.view(torch.uint16).numpy(), 16)
    return onnxruntime.OrtValue.ortvalue_from_numpy(x.numpy())


def from_ort(x):
    if x.data_type() != "tensor(bfloat16)":
        return torch.tensor(x.numpy())
    result = torch.empty(x.shape(), dtype=torch.bfloat16)
    if result.numel():
        ctypes.memmove(result.data_ptr(), x.data_ptr(), result.nbytes)
    return result


def run(inputs):
    fed = {port.name: to_ort(inputs[names.index(port.name)]) for port in runtime.get_inputs()}
    return [from_ort(x) for x in runtime.run_with_ort_values(None, fed)]"""


class OnnxRuntime(Backend):
    name, title = "onnxruntime", "ONNX Runtime"
    absence = "it needs the extra onnx: pip install 'layer-tests[onnx]'"

    @classmethod
    def devices(cls) -> dict[str, str]:
        return {"ORT": "ONNX Runtime on the CPU"} if importlib.util.find_spec("onnxruntime") else {}

    def captures(self, options: Options) -> list[Capture]:
        return [capture_for("onnx", options.shapes)]

    def describe(self, info: RunInfo) -> None:
        import onnxruntime

        # It computes in the model's own dtypes, whatever precision OpenVINO was asked for.
        info.precision = "FP32"
        info.versions |= {"onnxruntime": onnxruntime.__version__, "device": self.devices()["ORT"]}

    @contextlib.contextmanager
    def build(self, captured: Captured, workload: Workload, info: RunInfo) -> Iterator[Executable]:
        from onnxruntime.capi import onnxruntime_pybind11_state as errors

        progress.enter(Stage.COMPILE)
        source = captured.program.getvalue() if isinstance(captured.program, io.BytesIO) else captured.program
        try:
            runtime = session_of(source)
        except (errors.NotImplemented, errors.InvalidGraph) as error:
            weights = (each for module in workload.modules for each in module.parameters())
            if any(each.dtype == torch.bfloat16 for each in (*workload.calls[0].tensors, *weights)):
                error.add_note(_BFLOAT16)
            raise

        def infer(call: Call) -> Outputs:
            named = dict(zip(captured.names, captured.feed(call), strict=True))
            return arrange(run(runtime, named), captured.layout)

        yield infer

    def diagnose(self, error: BaseException) -> Diagnosis:
        from onnxruntime.capi import onnxruntime_pybind11_state as errors

        cause, lead = cause_of(f"{type(error).__name__}: {error}"), ""
        if _BFLOAT16 in getattr(error, "__notes__", ()):
            lead = _BFLOAT16
        elif node := _NODE.search(str(error)):
            lead = f"ONNX Runtime fails at its {node[1]} node {node[2]}: {node[3].rstrip('. ')}."
        return Diagnosis(cause, isinstance(error, errors.NotImplemented), lead=lead)

    def script(self, captured: Snippet, workload: Workload) -> Snippet:
        return Snippet(f"names = {captured.names}\n{_SCRIPT}", ("import ctypes", "import onnxruntime"))


def session_of(source: str | bytes) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])


def run(session: Any, named: Mapping[str, torch.Tensor], outputs: list[str] | None = None) -> list[torch.Tensor]:
    fed = {port.name: _to_ort(named[port.name]) for port in session.get_inputs()}
    return [_from_ort(each) for each in session.run_with_ort_values(outputs, fed)]


def _to_ort(tensor: torch.Tensor) -> Any:
    from onnxruntime import OrtValue

    tensor = tensor.detach().resolve_conj().resolve_neg()
    tensor = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).contiguous()
    if tensor.dtype == torch.bfloat16:
        # NumPy has no such type.
        return OrtValue.ortvalue_from_numpy_with_onnx_type(tensor.view(torch.uint16).numpy(), _ONNX_BFLOAT16)
    return OrtValue.ortvalue_from_numpy(tensor.numpy())


def _from_ort(value: Any) -> torch.Tensor:
    if value.data_type() != "tensor(bfloat16)":
        return torch.tensor(value.numpy())
    tensor = torch.empty(value.shape(), dtype=torch.bfloat16)
    if tensor.numel():
        ctypes.memmove(tensor.data_ptr(), value.data_ptr(), tensor.nbytes)
    return tensor
