"""What the compression of each layer costs at the outputs, measured with all other layers restored.

One model holds each layer twice, as it is stored and as it was, and an extra input chooses between the two. So it is
compiled once, however many layers there are.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.base import Executable, RunInfo
from layer_tests.engine.capture import Captured
from layer_tests.engine.capture.ir import Stepped, read
from layer_tests.engine.job import Job
from layer_tests.engine.judge.loss import loss_of
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.workload import Workload
from layer_tests.locate.findings import LayerLoss, Ranking, SizeAndLoss
from layer_tests.results.result import Stage
from layer_tests.saved_model import storage
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.saved_model.names import Paths
from layer_tests.saved_model.restorable import CompressedLayer, bytes_of, compressed_layers
from layer_tests.saved_model.storage import ADAPTER, BIAS, RECURRENT, kind
from layer_tests.saved_model.variants import Restored, constant_for
from layer_tests.saved_model.weights import Weight

LARGEST = 1e30
ACTIVATIONS = "activations"
"""The format of a layer that has no compressed weight."""
# Errors add up in squares. The layers to keep are the fewest with this share, and at most a quarter of all.
_SHARE = 0.5
_POINTS = 8


@dataclass(frozen=True)
class WithSwitches(Restored):
    def __call__(self, workload: Workload) -> Captured:
        import openvino
        import openvino.opset13 as ops

        captured = Restored.__call__(self, workload)
        model, as_stored = captured.program, read(self.path)
        layers, size = compressed_layers(model, self.weights, Paths(unwrapped(workload.module))), bytes_of(model)
        twins = list(zip(model.get_ordered_ops(), as_stored.get_ordered_ops(), strict=True))
        pairs = [
            (n, *twins[at]) for n, layer in enumerate(layers) for at in layer.nodes if kind(twins[at][0]) != "Result"
        ]
        kept = set()
        for each in storage.stored_in(as_stored):
            output = each.output
            if any(kind(node).endswith(RECURRENT) for node, _ in storage.users(output)):
                # The CPU takes a recurrent layer's quantised weights only where a quantiser is next to it too.
                each.output.replace(output := constant_for(each, each.value()))
            kept.add(output.get_node().get_name())
        added = {node.get_name() for node in storage.quantisers(as_stored)}
        Restored.edit(self, model, workload)
        switches = ops.parameter([len(layers) + 1], openvino.Type.f32)

        def switched(number: int, stored: Any, restored: Any) -> Any:
            chosen = ops.greater(ops.gather(switches, number, 0), ops.constant(0.5, openvino.Type.f32))
            return ops.select(chosen, stored, restored).output(0)

        for number, node, twin in pairs:
            for output, other in zip(node.outputs(), twin.outputs(), strict=True):
                readers, either = output.get_target_inputs(), switched(number, other, output)
                for reader in readers:
                    reader.replace_source_output(either)
        for number, node, twin in [(n, *twins[at]) for n, layer in enumerate(layers) for at in layer.nodes]:
            for port, value in zip(twin.inputs(), node.input_values(), strict=True):
                while (before := port.get_source_output().get_node()).get_name() in added:
                    port = before.input(0)
                if before.get_name() not in kept:
                    port.replace_source_output(value)
            if kind(node) == "Result":
                node.input(0).replace_source_output(switched(number, twin.input_value(0), node.input_value(0)))
        model.add_parameters([switches])
        model.validate_nodes_and_infer_types()
        on, feed = torch.zeros(len(layers) + 1), captured.feed
        captured.owner, captured.feed = (layers, on, size), lambda call: [*feed(call), on]
        if isinstance(captured, Stepped) and (steps := captured.steps):
            captured.steps = lambda infer, call: steps(lambda tensors: infer([*tensors, on]), call)
        return captured

    def edit(self, model: Any, workload: Workload) -> None:
        """It is restored once its nodes have been paired with those of the stored one."""


@dataclass(frozen=True)
class LayerCosts:
    layers: tuple[CompressedLayer, ...]
    alone: tuple[float, ...]
    """For each, the loss with only that one compressed."""
    whole: float
    size: int
    """Of the model's constants, in bytes."""

    def size_with(self, restored: Sequence[int]) -> int:
        return self.size + sum(self.layers[number].added_bytes for number in restored)

    def rows(self, order: Sequence[int], kept: int, weights: Sequence[Weight]) -> tuple[LayerLoss, ...]:
        return tuple(_row(self.layers[n], weights, self.alone[n], at < kept) for at, n in enumerate(order))


def measuring(job: Job, restored: Restored, actual: float, label: str | None = None) -> Job:
    """It tracks `LayerCosts`, and with a label a `Ranking` too. `actual` is the loss of the saved model."""
    # One inference shows what weights cost as well as many steps do.
    capture = WithSwitches("ir", path=restored.path, decode=restored.decode and 0, weights=restored.weights)
    return replace(job, capture=capture, reference=None, model_work=functools.partial(_measure, capture, actual, label))


def _measure(
    capture: Restored,
    actual: float,
    label: str | None,
    payload: Payload[Workload],
    captured: Captured,
    executable: Executable,
    info: RunInfo,
) -> None:
    (layers, on, size), calls = captured.owner, payload.open().ready().calls

    def outputs(compressed: Sequence[int]) -> Any:
        progress.enter(Stage.INFER)
        on.zero_()[list(compressed)] = 1
        return [executable(call) for call in calls]

    def loss(compressed: Sequence[int]) -> float:
        pairs = zip(restored, outputs(compressed), strict=True)
        shares = [loss_of(*pair, capture.decode is not None).share for pair in pairs]
        return min(math.hypot(*shares) / math.sqrt(len(shares)), LARGEST)

    restored = outputs([])
    alone = [loss([number]) for number in range(len(layers))]
    whole = loss(range(len(layers)))
    recurrent = [number for number, layer in enumerate(layers) if layer.recurrent_int8 and actual > 2 * whole]
    if recurrent:
        # Their int8 kernels round the hidden state too, and do not run here. They get what is left unexplained.
        share, whole = math.sqrt((actual**2 - whole**2) / len(recurrent)), actual
        alone = [math.hypot(each, share * (number in recurrent)) for number, each in enumerate(alone)]
    costs = LayerCosts(tuple(layers), tuple(alone), whole, size)
    order = sorted((n for n in range(len(layers)) if alone[n]), key=lambda n: (n not in recurrent, -alone[n]))
    if order and label:
        squares = torch.tensor([alone[number] for number in order], dtype=torch.float64).square().cumsum(0)
        count = max(min(int((squares < _SHARE * squares[-1]).sum()) + 1, len(order) // 4), len(recurrent), 1)
        # Two errors can cancel, so what is won back is measured too.
        while (rest := loss(order[count:])) > 0.9 * whole and count < len(order):
            count += max(1, count // 2)
        counts = {len(order) * step // _POINTS for step in range(_POINTS + 1)} - {0, count}
        losses = {0: whole, min(count, len(order)): rest} | {each: loss(order[each:]) for each in counts}
        curve = tuple(SizeAndLoss(each, costs.size_with(order[:each]), losses[each]) for each in sorted(losses))
        progress.track(Ranking(label, costs.rows(order, count, capture.weights), whole, rest, curve))
    progress.track(costs)


def _row(layer: CompressedLayer, weights: Sequence[Weight], loss: float, keep: bool) -> LayerLoss:
    own = [weights[number] for number in layer.weights]
    formats = dict.fromkeys(each.format for each in own if each.format not in (BIAS, ADAPTER) and not each.added)
    damaged = tuple(f"{each.name}: {each.damage}" for each in own if each.damage)
    names = tuple(each.name for each in layer.scope)
    return LayerLoss(
        layer.path, ", ".join(formats) or ACTIVATIONS, loss, keep, names, damaged, layer.weights, layer.scope
    )
