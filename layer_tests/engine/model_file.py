"""An IR or an ONNX file in the place of a PyTorch module, for those who have only the file."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from layer_tests.engine.backends import onnxruntime as ort
from layer_tests.engine.backends.openvino import OpenVino, Request
from layer_tests.engine.capture.ir import read
from layer_tests.engine.capture.ports import Port, bound
from layer_tests.engine.reference.eager import Opaque
from layer_tests.inputs.workload import Call
from layer_tests.support.ir_file import files_of, path_of
from layer_tests.support.torch_private import unobserved

Infer = Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]


@dataclass(frozen=True)
class _Loaded:
    ports: list[Port]
    outputs: list[str]
    """Their names. One that has none is empty."""
    start: Callable[[], Infer]
    """Each use begins with a fresh state."""


class ModelFile(Opaque):
    """An IR runs on the CPU in FP32, and an ONNX file in ONNX Runtime."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.path, self.training = path_of(model), False
        if Path(self.path).is_dir():
            if len(files := files_of(self.path)) > 1:
                raise ValueError(f"{self.path} holds several IRs. Without the PyTorch model, name one of them.")
            self.path = str(files[0])
        self._infer: Infer | None = None
        if self.is_onnx and not importlib.util.find_spec("onnxruntime"):
            raise ValueError(f"ONNX Runtime is the reference for {self.path}, and {ort.OnnxRuntime.absence}")

    @staticmethod
    def stands_for(model: Any) -> bool:
        openvino = sys.modules.get("openvino")
        return isinstance(model, str | os.PathLike) or (openvino is not None and isinstance(model, openvino.Model))

    @property
    def is_onnx(self) -> bool:
        return Path(self.path).suffix.lower() == ".onnx"

    @property
    def title(self) -> str:
        return f"{Path(self.path).name} {'in ONNX Runtime' if self.is_onnx else 'on the CPU in FP32'}"

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with unobserved():
            loaded = self._loaded()
            self._infer = self._infer or loaded.start()
            outputs = self._infer(list(self.fed(Call(args, kwargs)).values()))
        is_named = all(loaded.outputs) and len({*loaded.outputs}) == len(outputs)
        return dict(zip(loaded.outputs, outputs, strict=True)) if is_named else tuple(outputs)

    def fed(self, call: Call) -> dict[str, torch.Tensor]:
        """By the name of each input, in the file's order."""
        ports, tensors = self._loaded().ports, call.tensors
        if len(tensors) > len(ports):
            raise ValueError(
                f"it takes {', '.join(port.name for port in ports)}, and {len(tensors)} tensors were given"
            )
        return {port.name: port.taking(tensors[at]) for port, at in zip(ports, bound(ports, None, call), strict=True)}

    def _loaded(self) -> _Loaded:
        files = [each for each in (Path(self.path), Path(self.path).with_suffix(".bin")) if each.exists()]
        stamps = tuple((each.st_ino, each.st_mtime_ns, each.st_size) for each in map(Path.stat, files))
        return _load(str(self.path), self.is_onnx, stamps)


@functools.lru_cache(maxsize=1)
def _load(path: str, is_onnx: bool, stamps: object) -> _Loaded:
    """Every eager run has a new copy of the module, and compiling for each would take most of the time."""
    return _of_onnx(path) if is_onnx else _of_ir(path)


def _of_ir(path: str) -> _Loaded:
    # It outlives the job, so it must not hold on to the user's file.
    model, backend = read(path, mapped=False), OpenVino("CPU")
    compiled = backend.compiled(model, backend.settings(bool(model.get_variables())))
    names = [Port.of(port, 0).name if port.names else "" for port in model.outputs]
    ports = [Port.of(port, number) for number, port in enumerate(model.inputs)]
    return _Loaded(ports, [name * (not name.isdecimal()) for name in names], lambda: Request(compiled).infer)


def _of_onnx(path: str) -> _Loaded:
    import openvino

    session = ort.session_of(path)
    names = [port.name for port in session.get_inputs()]

    def infer(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return ort.run(session, dict(zip(names, tensors, strict=True)))

    ports = [Port(name, frozenset({name}), None, openvino.PartialShape.dynamic()) for name in names]
    return _Loaded(ports, [port.name for port in session.get_outputs()], lambda: infer)
