"""OpenVINO as the back end of `torch.compile`, which captures and compiles the module during its first call."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.base import Executable, RunInfo
from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.capture import Captured
from layer_tests.inputs.outputs import Outputs, snapshot
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Stage


@dataclass(frozen=True)
class TorchCompile(OpenVino):
    aot_autograd: bool = False
    dynamic: bool | None = False
    infer_timeout: float | None = None

    @contextlib.contextmanager
    def build(self, captured: Captured, workload: Workload, info: RunInfo) -> Iterator[Executable]:
        with progress.loading(Stage.CAPTURE):
            from layer_tests.support.torch_private.compile import compiled_for_openvino

        # Without "testing", a graph of one operation is left to PyTorch.
        options = {"testing": True, "device": self.device, "aot_autograd": self.aot_autograd, "config": self.settings()}

        def infer(call: Call) -> Outputs:
            progress.enter(Stage.CAPTURE)
            return snapshot(call.copy()(compiled.module))

        with (
            torch.no_grad(),
            compiled_for_openvino(captured.program, options, self.dynamic, self._compiling) as compiled,
        ):
            yield infer
            info.fallback = compiled.fallback()

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        progress.enter(Stage.COMPILE)
        yield
        progress.enter(Stage.INFER, self.infer_timeout)
