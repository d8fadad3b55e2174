"""The saved model with its compression taken back, which must then agree with eager like any other."""

from dataclasses import dataclass, field
from typing import Any

import torch

from layer_tests.engine.capture.ir import SavedModel
from layer_tests.inputs.workload import Workload
from layer_tests.saved_model import storage
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.saved_model.sources import tensors_of
from layer_tests.saved_model.storage import Stored
from layer_tests.saved_model.weights import Departure, Weight


@dataclass(frozen=True)
class Restored(SavedModel):
    """Each constant is its source again, and activations are not quantised."""

    weights: tuple[Weight, ...] = field(default=(), compare=False)
    seed: int | None = None
    """With one, the constants that have no source move at random, as far as their format allows."""
    departures: tuple[Departure, ...] = field(default=(), compare=False)

    def edit(self, model: Any, workload: Workload) -> None:
        originals = self.originals(model, workload)
        self.put_back_departures(model)
        for stored, original in originals:
            stored.output.replace(original)
        for node in storage.quantisers(model):
            node.output(0).replace(node.input_value(0))

    def put_back_departures(self, model: Any) -> None:
        import openvino

        nodes = list(storage.nodes(model)) if self.departures else []
        for each in self.departures:
            assert each.source is not None
            constant = openvino.op.Constant(each.source.contiguous().numpy())
            constant.set_friendly_name(nodes[each.number].get_friendly_name())
            nodes[each.number].output(0).replace(constant.output(0))

    def originals(self, model: Any, workload: Workload) -> list[tuple[Stored, Any]]:
        tensors, found = tensors_of(unwrapped(workload.module)), []
        generator = torch.Generator().manual_seed(self.seed or 0)
        for stored, weight in zip(storage.stored_in(model), self.weights, strict=bool(self.weights)):
            if weight.source is not None:
                found.append((stored, constant_for(stored, weight.original(tensors, stored.shape))))
            elif self.seed is not None and not weight.round:
                rounded = stored.rounded()
                signs = torch.randint(2, stored.shape, generator=generator) * 2 - 1
                moved = rounded.value + rounded.half_step * signs * (rounded.value != 0)
                found.append((stored, constant_for(stored, moved)))
        return found


@dataclass(frozen=True)
class Unpacked(SavedModel):
    """The same weights as floats, so that the device uses none of its kernels for compressed ones."""

    def edit(self, model: Any, workload: Workload) -> None:
        for stored in storage.stored_in(model):
            if stored.quantised:
                stored.output.replace(constant_for(stored, stored.value()))


def constant_for(stored: Stored, tensor: torch.Tensor) -> Any:
    import openvino
    import openvino.opset13 as ops

    node = openvino.op.Constant(tensor.detach().contiguous().numpy(), shared_memory=bool(tensor.dim()))
    node.set_friendly_name(stored.name)
    wanted, readers = stored.output.get_element_type(), stored.output.get_target_inputs()
    if wanted == openvino.Type.f32 or all(storage.kind(each.get_node()) == "Convert" for each in readers):
        return node.output(0)
    return ops.convert(node, wanted).output(0)
