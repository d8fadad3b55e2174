"""From a module to a program that a back end can take. Each mode is one class."""

from layer_tests.engine.capture.base import Capture, Captured, Snippet
from layer_tests.engine.capture.export import Export
from layer_tests.engine.capture.onnx import Onnx
from layer_tests.engine.capture.script import Script
from layer_tests.engine.capture.trace import Trace
from layer_tests.support.names import require_extra

__all__ = ["Capture", "Captured", "Snippet", "capture_for"]

_MODES = {"trace": Trace, "script": Script, "export": Export, "onnx": Onnx}


def capture_for(mode: str, shapes: str, plain: bool = True) -> Capture:
    require_extra(f"the mode {mode}", *_MODES[mode].extra)
    return _MODES[mode](mode, shapes == "dynamic", plain=plain)
