"""Each quantiser of activations on the values that eager gives it: does it clip them, or is its step too large?"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.base import Executable, RunInfo
from layer_tests.engine.capture import Captured
from layer_tests.engine.capture.ir import read
from layer_tests.engine.job import Job
from layer_tests.engine.judge.loss import Loss, loss_of
from layer_tests.engine.judge.tolerance import MASK
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.outputs import Output, name_of
from layer_tests.inputs.workload import Workload
from layer_tests.results.result import Stage
from layer_tests.saved_model import storage
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.saved_model.names import Paths
from layer_tests.saved_model.on_inputs import WithMoreOutputs
from layer_tests.saved_model.variants import Restored
from layer_tests.saved_model.weights import Weight, placed
from layer_tests.saved_model.words import percent

# Calibration cuts off a few values on purpose. Rounding loses 29% of values that are as large as one step.
_CLIPPED, _BELOW_A_STEP = 0.1, 0.29


@dataclass(frozen=True)
class PoorQuantisers:
    found: tuple[Weight, ...]
    """In execution order, each with its fault."""


@dataclass(frozen=True)
class _AroundQuantisers(WithMoreOutputs):
    """Its last outputs are what each quantiser would take and give. None of them changes what the model computes."""

    def edit(self, model: Any, workload: Workload) -> None:
        import openvino.opset13 as ops

        nodes = _of_activations(model)
        Restored.edit(self, model, workload)
        model.add_results([ops.result(each) for node in nodes for each in (node.input_value(0), node.output(0))])


def _of_activations(model: Any) -> list[Any]:
    outermost = {node.get_name() for node in model.get_ops()}
    return [node for node in storage.quantisers(model) if node.get_name() in outermost and not storage.is_weight(node)]


def inspecting(job: Job, restored: Restored) -> Job:
    """It tracks `PoorQuantisers`."""
    capture = _AroundQuantisers(**vars(restored))
    return replace(job, capture=capture, reference=None, model_work=functools.partial(_inspect, restored.path))


def _inspect(path: str, payload: Payload[Workload], captured: Captured, executable: Executable, info: RunInfo) -> None:
    workload = payload.open().ready()
    model = read(path)
    nodes, paths = _of_activations(model), Paths(unwrapped(workload.module))
    tensors = [each.tensor for each in executable(workload.calls[-1])]
    tensors = tensors[len(tensors) - 2 * len(nodes) :]
    found = []
    for node, taken, given in zip(nodes, tensors[::2], tensors[1::2], strict=True):
        progress.enter(Stage.COMPARE)
        if taken.numel() and (fault := _fault(node, taken.float(), given.float())):
            found.append(replace(placed(node, paths, node.get_friendly_name(), "quantiser"), fault=fault))
    progress.track(PoorQuantisers(tuple(found)))


def _fault(node: Any, taken: torch.Tensor, given: torch.Tensor) -> str:
    # A mask does its work even when it is cut short.
    taken, given = (each.where(taken.abs() < MASK, 0.0) for each in (taken, given))
    low, high, levels = storage.grid_of(node) or (given.min(), given.max(), 0)
    kept = taken.clamp(torch.minimum(low, high), torch.maximum(low, high))
    own = f"{float(low.min()):.3g} to {float(high.max()):.3g}" + " over its channels" * (low.numel() > 1)
    if (clipped := _loss(taken, kept)).share > _CLIPPED:
        return (
            f"It clips your inputs. Its range is {own}, and they give it {float(taken.min()):.3g} to "
            f"{float(taken.max()):.3g}, so it loses {percent(clipped.share)} of them. Calibrate on data like yours."
        )
    if (rounded := _loss(kept, given)).share > _BELOW_A_STEP:
        step = f" of {float((high - low).abs().max()) / (levels - 1):.3g}" if levels else ""
        part = rounded.place.replace(name_of(()), "its tensor")
        part += f", whose values reach {float(kept.abs().max()):.3g}" * (part == "its tensor")
        return (
            f"Its range is {own}, and its step{step} is too large for {part}. It loses {percent(rounded.share)} there."
        )
    return ""


def _loss(wanted: torch.Tensor, got: torch.Tensor) -> Loss:
    return loss_of((Output((), wanted),), (Output((), got),))
