"""Each tensor that ONNX Runtime computes for a file, under the name of its node."""

from pathlib import Path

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
    ends = [each.name for each in model.graph.output]
    run.outputs = [numbers[name] for name in ends if name in numbers]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in numbers if name not in (*ends, *fed))
    with scratch.folder() as folder:
        # With its weights apart, since one message holds at most 2 GB.
        onnx.save(model, path := Path(folder, "tapped.onnx"), save_as_external_data=True)
        session = ort.session_of(str(path))
        ports = [port for port in session.get_outputs() if port.name in numbers and port.type == "tensor(float)"]
        tensors = ort.run(session, fed, [port.name for port in ports])
        del session
    for port, tensor in zip(ports, tensors, strict=True):
        value = run.values[numbers[port.name]]
        value.size, value.sketch = tensor.numel(), sketch(tensor)
    return run
