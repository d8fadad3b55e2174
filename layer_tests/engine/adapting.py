"""For a module that OpenVINO's plain call refuses: the program that a check converts in its place."""

from typing import Any

from layer_tests.engine.capture import capture_for
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options


def adapt(module: Any, inputs: Any, mode: str = "trace", shapes: str = "dynamic") -> tuple[Any, dict[str, Any]]:
    """`program` and `hints` for OpenVINO's conversion. It works on a copy of the module, in this process.

    The converted model takes the tensors of `inputs` and returns those of the outputs, each flat and in order.
    """
    options = Options(modes=(mode,), shapes=shapes)
    workload = Payload.of(Workload.of(module, inputs)).open().ready()
    captured = capture_for(options.modes[0], options.shapes, plain=False)(workload)
    return captured.program, captured.hints
