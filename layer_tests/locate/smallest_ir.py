"""A reproducer for those who have only a file: the fewest of its nodes that the device gets wrong, as an IR."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from layer_tests.engine import progress, worker
from layer_tests.engine.backends.openvino import OpenVino, Request
from layer_tests.engine.capture.ir import SavedModel, read
from layer_tests.engine.job import Job, execute
from layer_tests.engine.reference.eager import Fresh
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.workload import Call, Workload
from layer_tests.locate.onnx_values import result_in_onnx
from layer_tests.reproducer.ir_script import ir_script
from layer_tests.results.result import Stage
from layer_tests.saved_model.storage import is_weight, kind
from layer_tests.support import scratch

# How many nodes deep a cut is. A node that is right alone may be wrong once it is fused with those before it.
_DEPTHS = (1, 2, 4, 8)


@dataclass(frozen=True)
class _Cut:
    inputs: tuple[torch.Tensor, ...]
    expected: torch.Tensor

    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.expected


def reproducer(job: Job, call: int, node: str) -> str:
    """`job` runs the very file that is its reference, and `node` is where it goes wrong in that `call`."""
    assert isinstance(job.backend, OpenVino)
    with scratch.folder() as folder:
        for depth in _DEPTHS:
            path = folder / f"{depth}.xml"
            outcome = worker.run(_cut, job.payload.open, call, node, depth, path, timeout=job.timeout)
            if outcome.failure:
                raise ValueError(f"the model could not be cut there: {outcome.message}")
            cut: _Cut = outcome.value
            reference = EagerReference(Workload(cut, (Call(cut.inputs, {}),)), job.timeout, "later")
            own = replace(job, payload=reference.payload, capture=SavedModel("ir", path=str(path)), reference=reference)
            if (result := execute(own).result).status.wrong:
                return ir_script(path, cut.inputs, reference, job.backend, result)
    raise ValueError(f"the device gets that node right, alone and with up to {_DEPTHS[-1]} nodes before it")


def _cut(fresh: Fresh, number: int, name: str, depth: int, path: Path) -> _Cut:
    """In the worker. It writes the IR to `path`."""
    import openvino

    with progress.loading(Stage.CONVERT):
        workload = fresh().ready()
    file, call = workload.module, workload.calls[number]
    model, expected = read(file.path), None
    if model.get_variables():
        raise ValueError("it has state")
    if file.is_onnx:
        name, expected = result_in_onnx(file, call, name)
        end = next(port for node in model.get_ordered_ops() for port in node.outputs() if name in port.get_names())
    else:
        end = next(node for node in model.get_ops() if node.get_friendly_name() == name).output(0)
    feeds = _feeds(end, depth)
    fed, exact = file.fed(call), OpenVino("CPU")
    tapped = openvino.Model([openvino.op.Result(each) for each in (*feeds, end)], model.get_parameters())
    request = Request(exact.compiled(tapped, exact.settings()))
    *values, own = request.infer(
        [fed[min(port.names & fed.keys(), default=str(n))] for n, port in enumerate(model.inputs)]
    )
    inputs = [openvino.op.Parameter(each.get_element_type(), each.get_partial_shape()) for each in feeds]
    for feed, parameter in zip(feeds, inputs, strict=True):
        for reader in feed.get_target_inputs():
            reader.replace_source_output(parameter.output(0))
    openvino.save_model(openvino.Model([openvino.op.Result(end)], inputs), path, compress_to_fp16=False)
    return _Cut(tuple(values), own if expected is None else expected)


def _feeds(end: Any, depth: int) -> list[Any]:
    """The values that enter the nodes from which `end` is at most so far. Weights stay inside."""
    inside, edge = set[str](), [end]
    for _ in range(depth):
        nodes = [each.get_node() for each in edge if kind(each.get_node()) != "Parameter"]
        inside |= {node.get_name() for node in nodes}
        taken = [each for node in nodes for each in node.input_values() if not is_weight(each.get_node())]
        edge = _distinct([*edge, *taken], inside)
    return edge


def _distinct(values: Sequence[Any], inside: set[str]) -> list[Any]:
    outside = (each for each in values if each.get_node().get_name() not in inside)
    return list({(each.get_node().get_name(), each.get_index()): each for each in outside}.values())
