"""Each tensor that ONNX Runtime computes for a file, under the name of its node."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from layer_tests.engine.backends import onnxruntime as ort
from layer_tests.engine.judge.intermediates import sketch
from layer_tests.engine.model_file import ModelFile
from layer_tests.graph.provenance import Source
from layer_tests.inputs.workload import Call
from layer_tests.locate.findings import Operation
from layer_tests.locate.recording import Observation, ObservedRun
from layer_tests.support import scratch


def observed_in_onnx(file: ModelFile, call: Call) -> ObservedRun:
    import onnx

    model, run, fed = onnx.load(file.path), ObservedRun(), file.fed(call)
    numbers = {name: run.add("input", (), Observation(size=x.numel(), sketch=sketch(x))) for name, x in fed.items()}
    for node in model.graph.node:
        taken = [numbers[name] for name in node.input if name in numbers]
        for name in filter(None, node.output) if taken else ():
            operation = Operation(node.name or name, f"onnx.{node.op_type}", Source())
            # A size says nothing of the values from which it was read.
            numbers[name] = run.add(operation.op, [] if node.op_type == "Shape" else taken, Observation(operation))
    run.outputs = [numbers[each.name] for each in model.graph.output if each.name in numbers]
    for name, tensor in _floats(model, fed, numbers.keys() - fed.keys()).items():
        value = run.values[numbers[name]]
        value.size, value.sketch = tensor.numel(), sketch(tensor)
    return run


def result_in_onnx(file: ModelFile, call: Call, node: str) -> tuple[str, torch.Tensor]:
    """The name and the value of the first floats that this node gives."""
    import onnx

    model = onnx.load(file.path)
    names = next(each.output for each in model.graph.node if node in (each.name, *each.output))
    return next(iter(_floats(model, file.fed(call), [*names]).items()))


def _floats(model: Any, fed: dict[str, torch.Tensor], names: Collection[str]) -> dict[str, torch.Tensor]:
    import onnx

    ends = {each.name for each in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(names) if name not in ends)
    with scratch.folder() as folder:
        # With its weights apart, since one message holds at most 2 GB.
        onnx.save(model, path := Path(folder, "tapped.onnx"), save_as_external_data=True)
        session = ort.session_of(str(path))
        wanted = [port.name for port in session.get_outputs() if port.name in names and port.type == "tensor(float)"]
        tensors = ort.run(session, fed, wanted)
        del session
    return dict(zip(wanted, tensors, strict=True))
