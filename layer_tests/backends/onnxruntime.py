"""The device "ORT": ONNX Runtime on the CPU, as a second reader of the file that the mode "onnx" makes."""

import contextlib
import importlib.util
from collections.abc import Iterator

import torch

from layer_tests.backends.base import Backend, Executable, RunInfo
from layer_tests.capture import Capture, Captured, Snippet, capture_for
from layer_tests.core import progress
from layer_tests.core.causes import cause_of
from layer_tests.core.options import Options
from layer_tests.core.outputs import Outputs, arrange
from layer_tests.core.result import Diagnosis, Stage
from layer_tests.core.workload import Call, Workload

_SCRIPT = """\
runtime = onnxruntime.InferenceSession(program.getvalue(), providers=["CPUExecutionProvider"])


def run(inputs):
    fed = {port.name: inputs[names.index(port.name)] for port in runtime.get_inputs()}
    fed = {name: (torch.view_as_real(x) if x.is_complex() else x).numpy() for name, x in fed.items()}
    return [torch.tensor(x) for x in runtime.run(None, fed)]"""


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
        import onnxruntime

        progress.enter(Stage.COMPILE)
        runtime = onnxruntime.InferenceSession(captured.program.getvalue(), providers=["CPUExecutionProvider"])

        def infer(call: Call) -> Outputs:
            named = dict(zip(captured.names, captured.feed(call), strict=True))
            fed = {port.name: named[port.name].resolve_conj() for port in runtime.get_inputs()}
            arrays = {
                name: (torch.view_as_real(x) if x.is_complex() else x).numpy(force=True) for name, x in fed.items()
            }
            return arrange([torch.tensor(array) for array in runtime.run(None, arrays)], captured.layout)

        yield infer

    def diagnose(self, error: BaseException) -> Diagnosis:
        from onnxruntime.capi import onnxruntime_pybind11_state as errors

        return Diagnosis(cause_of(f"{type(error).__name__}: {error}"), isinstance(error, errors.NotImplemented))

    def script(self, captured: Snippet, workload: Workload) -> Snippet:
        return Snippet(f"names = {captured.names}\n{_SCRIPT}", ("import onnxruntime",))
