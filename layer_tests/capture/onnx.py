"""The mode "onnx": `torch.onnx.export`, whose file OpenVINO and ONNX Runtime both read."""

import functools
import io

import torch

from layer_tests.capture.base import Captured, Snippet
from layer_tests.capture.export import Export, exported_ops
from layer_tests.core.workload import Workload


class Onnx(Export):
    parts_mode = "onnx"
    extra = ("onnx", "onnx", "onnxscript")

    def __call__(self, workload: Workload) -> Captured:
        program, layout = self._exported(workload, functools.partial(torch.onnx.export, verbose=False))
        file, names = io.BytesIO(program.model_proto.SerializeToString()), [x.name for x in program.model.graph.inputs]
        return Captured(file, layout, exported_ops(program.exported_program), names=names)

    def script(self, workload: Workload) -> Snippet:
        exported = self._export_source(workload, "torch.onnx.export", "verbose=False")
        saved = "exported, program = program, io.BytesIO(program.model_proto.SerializeToString())"
        return Snippet(f"{exported}\n{saved}", ("import io",), names="[x.name for x in exported.model.graph.inputs]")
