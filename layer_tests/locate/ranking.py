"""What the compression of each layer costs at the outputs, measured with all other layers restored.

One model holds each layer twice, as it is stored and as it was, and an extra input chooses between the two. So it is
compiled once, however many layers there are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.base import Executable, RunInfo
from layer_tests.engine.capture import Captured
from layer_tests.engine.capture.ir import Stepped, read
from layer_tests.engine.judge.similarity import worst_error
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.workload import Workload
from layer_tests.locate.findings import LayerLoss, Ranking
from layer_tests.results.result import Stage
from layer_tests.saved_model import storage
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.saved_model.matching import Weight, placed
from layer_tests.saved_model.names import Paths
from layer_tests.saved_model.storage import BIAS, MOVING, kind
from layer_tests.saved_model.variants import Restored, constant_for

_LARGEST = 1e30
# Errors add up in squares. The layers to keep are the fewest with this share, and at most a quarter of all.
_SHARE = 0.5
_SHARED_FROM = 16
_RECURRENT = ("Sequence", "Cell")


@dataclass
class _Layer:
    path: str
    pairs: list[tuple[Any, Any]] = field(default_factory=list)
    """Each of its nodes that reads something compressed: in the restored model, and in the stored one."""
    weights: list[int] = field(default_factory=list)
    quantised: list[str] = field(default_factory=list)
    """The names by which NNCF knows it."""
    recurrent_int8: bool = False


@dataclass(frozen=True)
class WithSwitches(Restored):
    def __call__(self, workload: Workload) -> Captured:
        import openvino
        import openvino.opset13 as ops

        captured = Restored.__call__(self, workload)
        model, as_stored = captured.program, read(self.path)
        layers = self._layers(model, as_stored, Paths(unwrapped(workload.module)))
        kept = set()
        for each in storage.stored_in(as_stored):
            output = each.output
            if any(kind(node).endswith(_RECURRENT) for node, _ in storage.users(output)):
                # The CPU takes a recurrent layer's quantised weights only where a quantiser is next to it too.
                each.output.replace(output := constant_for(each, each.values()[0]))
            kept.add(output.get_node().get_name())
        added = {node.get_name() for node in storage.quantisers(as_stored)}
        Restored.edit(self, model, workload)
        switches = ops.parameter([len(layers) + 1], openvino.Type.f32)
        for number, layer in enumerate(layers):
            chosen = ops.greater(ops.gather(switches, number, 0), ops.constant(0.5, openvino.Type.f32))
            for node, twin in layer.pairs:
                for output, other in zip(node.outputs(), twin.outputs(), strict=True):
                    readers, select = output.get_target_inputs(), ops.select(chosen, other, output)
                    for reader in readers:
                        reader.replace_source_output(select.output(0))
        for node, twin in (pair for layer in layers for pair in layer.pairs):
            for port, value in zip(twin.inputs(), node.input_values(), strict=True):
                while (before := port.get_source_output().get_node()).get_name() in added:
                    port = before.input(0)
                if before.get_name() not in kept:
                    port.replace_source_output(value)
        model.add_parameters([switches])
        model.validate_nodes_and_infer_types()
        on, feed = torch.zeros(len(layers) + 1), captured.feed
        captured.owner, captured.feed = (layers, on, self.weights), lambda call: [*feed(call), on]
        if isinstance(captured, Stepped) and (steps := captured.steps):
            captured.steps = lambda infer, call: steps(lambda tensors: infer([*tensors, on]), call)
        return captured

    def edit(self, model: Any, workload: Workload) -> None:
        """It is restored once its nodes have been paired with those of the stored one."""

    def _layers(self, model: Any, as_stored: Any, paths: Paths) -> list[_Layer]:
        stored = {each.output.get_node().get_name(): n for n, each in enumerate(storage.stored_in(model))}
        added = {node.get_name() for node in storage.quantisers(model)}
        layers: dict[str, _Layer] = {}
        owners: dict[int, str] = {}
        places: dict[str, str] = {}
        for node, twin in zip(model.get_ordered_ops(), as_stored.get_ordered_ops(), strict=True):
            fed = [each.get_node().get_name() for each in node.input_values()]
            numbers = [stored[name] for name in fed if name in stored and not self.weights[stored[name]].exact]
            activations = not added.isdisjoint(fed)
            if not (numbers or activations) or node.get_name() in added or kind(node) in ("ShapeOf", "Result"):
                continue
            computing = _computing(node)
            path = self.weights[numbers[0]].module_path if numbers else self._path(computing[0], stored, paths)
            if numbers and self.weights[numbers[0]].format == BIAS:
                # Its correction goes when its layer is left alone.
                path = next((places[name] for name in fed if name in places), path)
            # Layers that share a weight can only be kept together.
            path = next((owners[n] for n in numbers if n in owners and self.weights[n].size >= _SHARED_FROM), path)
            owners |= dict.fromkeys(numbers, path)
            places[node.get_name()] = path
            layer = layers.setdefault(path, _Layer(path))
            layer.pairs.append((node, twin))
            layer.weights += numbers
            layer.recurrent_int8 |= activations and kind(node).endswith(_RECURRENT)
            if activations or any(self.weights[n].format not in ("FP16", "BF16", BIAS) for n in numbers):
                layer.quantised += [each.get_friendly_name() for each in (computing if activations else [node])]
        return list(layers.values())

    def _path(self, node: Any, stored: dict[str, int], paths: Paths) -> str:
        numbers = (stored.get(each.get_node().get_name()) for each in node.input_values())
        own = (self.weights[number] for number in numbers if number is not None)
        return next(own, placed(node, paths, "", "")).module_path


def _computing(node: Any) -> list[Any]:
    """NNCF moves a quantiser ahead of what only moves values, and removes it only with the layer that it serves."""
    if kind(node) not in MOVING or kind(node) == "Gather":
        return [node]
    following = (each for each, _ in storage.users(node.output(0)) if kind(each) not in ("ShapeOf", "Result"))
    return [found for each in following for found in _computing(each)] or [node]


def measure(
    label: str, actual: float, payload: Payload[Workload], captured: Captured, executable: Executable, info: RunInfo
) -> None:
    """In the worker, after a job whose capture is `WithSwitches`. `actual` is the loss of the saved model."""
    (layers, on, weights), calls = captured.owner, payload.open().ready().calls

    def outputs(compressed: Sequence[int]) -> Any:
        progress.enter(Stage.INFER)
        on.zero_()[list(compressed)] = 1
        return [executable(call) for call in calls]

    def loss(compressed: Sequence[int]) -> float:
        return min(worst_error(restored, outputs(compressed)), _LARGEST)

    restored = outputs([])
    alone = [loss([number]) for number in range(len(layers))]
    whole = loss(range(len(layers)))
    recurrent = [number for number, layer in enumerate(layers) if layer.recurrent_int8 and actual > 2 * whole]
    if recurrent:
        # Their int8 kernels round the hidden state too, and do not run here. They get what is left unexplained.
        share, whole = math.sqrt((actual**2 - whole**2) / len(recurrent)), actual
        alone = [math.hypot(each, share * (number in recurrent)) for number, each in enumerate(alone)]
    order = sorted((n for n in range(len(layers)) if alone[n]), key=lambda n: (n not in recurrent, -alone[n]))
    if not order:
        return
    squares = torch.tensor([alone[number] for number in order], dtype=torch.float64).square().cumsum(0)
    count = max(min(int((squares < _SHARE * squares[-1]).sum()) + 1, len(order) // 4), len(recurrent), 1)
    # Two errors can cancel, so what is won back is measured too.
    while (rest := loss(order[count:])) > 0.9 * whole and count < len(order):
        count += max(1, count // 2)
    rows = (_row(layers[number], weights, alone[number], at < count) for at, number in enumerate(order))
    progress.track(Ranking(label, tuple(rows), whole, rest))


def _row(layer: _Layer, weights: Sequence[Weight], loss: float, keep: bool) -> LayerLoss:
    own = [weights[number] for number in dict.fromkeys(layer.weights)]
    formats = dict.fromkeys(each.format for each in own if each.format != BIAS)
    row = LayerLoss(layer.path, ", ".join(formats) or "activations", loss, keep, tuple(dict.fromkeys(layer.quantised)))
    damaged = tuple(f"{each.name}: {each.damage}" for each in own if each.damage)
    return replace(row, damaged=damaged, weights=tuple(dict.fromkeys(layer.weights)))
