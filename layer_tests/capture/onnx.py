"""The mode "onnx": `torch.onnx.export`, whose file OpenVINO and ONNX Runtime both read."""

import io
from typing import Any

import torch

from layer_tests.capture.base import Captured, Snippet
from layer_tests.capture.export import Export, exported_ops
from layer_tests.core.outputs import Layout
from layer_tests.core.workload import Workload


class Onnx(Export):
    parts_mode = "onnx"
    extra = ("onnx", "onnx", "onnxscript")
    plain_call = "torch.onnx.export"

    def is_plain(self, workload: Workload) -> bool:
        return workload.exported is None and super().is_plain(workload)

    def _plain(self, workload: Workload) -> Captured:
        return _captured(self._exported_plainly(workload, _export), ())

    def _adapted(self, workload: Workload) -> Captured:
        return _captured(*self._exported_flat(workload, _export))

    def script(self, workload: Workload) -> Snippet:
        exported = self._export_source(workload, "torch.onnx.export", "verbose=False")
        saved = "exported, program = program, io.BytesIO(program.model_proto.SerializeToString())"
        return Snippet(f"{exported}\n{saved}", ("import io",), names="[x.name for x in exported.model.graph.inputs]")


def _export(*args: Any, **kwargs: Any) -> Any:
    return torch.onnx.export(*args, verbose=False, **kwargs)


def _captured(program: Any, layout: Layout) -> Captured:
    file, names = io.BytesIO(program.model_proto.SerializeToString()), [x.name for x in program.model.graph.inputs]
    return Captured(file, layout, exported_ops(program.exported_program), names=names)
