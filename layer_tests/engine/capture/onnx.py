"""The mode "onnx": `torch.onnx.export`, whose file OpenVINO and ONNX Runtime both read."""

import contextlib
import io
import weakref
from typing import Any

import torch

from layer_tests.engine.capture.base import Captured, Snippet
from layer_tests.engine.capture.export import Export, exported_ops
from layer_tests.inputs.outputs import Layout
from layer_tests.inputs.workload import Workload
from layer_tests.support import scratch

# One file cannot hold more than 2 GB, and long before that its copies in memory cost more than a second file does.
_MOST_IN_MEMORY = 64 << 20
_SAVING = """\
folder = tempfile.TemporaryDirectory()
exported, program = program, f"{folder.name}/model.onnx"
exported.save(program)"""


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
        names = "[x.name for x in exported.model.graph.inputs]"
        return Snippet(f"{exported}\n{_SAVING}", ("import tempfile",), names=names)


class _File(str):
    """The path of a model whose weights lie beside it. Both files last as long as this object."""


def _export(*args: Any, **kwargs: Any) -> Any:
    return torch.onnx.export(*args, verbose=False, **kwargs)


def _captured(program: Any, layout: Layout) -> Captured:
    names = [each.name for each in program.model.graph.inputs]
    return Captured(_serialised(program), layout, exported_ops(program.exported_program), names=names)


def _serialised(program: Any) -> io.BytesIO | _File:
    weights = (each.const_value for each in program.model.graph.initializers.values())
    if sum(each.nbytes for each in weights if each is not None) <= _MOST_IN_MEMORY:
        return io.BytesIO(program.model_proto.SerializeToString())
    lifetime = contextlib.ExitStack()
    path = _File(lifetime.enter_context(scratch.folder()) / "model.onnx")
    weakref.finalize(path, lifetime.close)
    program.save(str(path), external_data=True)
    return path
