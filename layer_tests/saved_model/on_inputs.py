"""A suspected layer on the inputs that it really gets. A recipe may have tuned it to just those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests.engine.capture import Captured
from layer_tests.engine.capture.ir import Stepped
from layer_tests.engine.capture.tokens import Stepper, cached, token_inputs
from layer_tests.engine.job import Job, execute
from layer_tests.engine.judge.constants import errors_by_channel, shift_is_explained
from layer_tests.engine.references import EagerReference, pack
from layer_tests.inputs.workload import Call, Workload
from layer_tests.saved_model import storage
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.saved_model.layers import LayerWeight, has_added_branch
from layer_tests.saved_model.sources import tensors_of
from layer_tests.saved_model.storage import BIAS, Stored
from layer_tests.saved_model.variants import Restored
from layer_tests.saved_model.weights import Weight

_CALLS = 2


@dataclass(frozen=True)
class WithMoreOutputs(Restored):
    """It gives every output of the model, even of a language model. That takes all its tokens at once."""

    def __call__(self, workload: Workload) -> Captured:
        captured = super().__call__(workload)
        if isinstance(captured, Stepped):
            stepper = Stepper.of(captured.program)

            def at_once(infer: Any, call: Call) -> Any:
                start = cached(call)
                return infer(stepper.feed(token_inputs(call, start, start + 1 if start else call.args[0].shape[1])))

            captured.steps = at_once
        return captured


@dataclass(frozen=True)
class Probed(WithMoreOutputs):
    """Its last outputs are of the suspects: for a bias, what it is added to; for a weight, its layer's error."""

    numbers: tuple[int, ...] = ()
    restored: bool = True

    def edit(self, model: Any, workload: Workload) -> None:
        import openvino.opset13 as ops

        stored, tensors = storage.stored_in(model), tensors_of(unwrapped(workload.module))
        probes = [each for n in self.numbers for each in self._probes(stored[n], self.weights[n], tensors)]
        if self.restored:
            super().edit(model, workload)
        # Only now, since further outputs change the order of the nodes.
        model.add_results([ops.result(each) for each in probes])

    def _probes(self, stored: Stored, weight: Weight, tensors: dict[str, torch.Tensor]) -> list[Any]:
        import openvino.opset13 as ops

        node, port = stored.reader
        if stored.format == BIAS:
            return [node.input_value(1 - port)]
        rounded = LayerWeight(stored).rounded(has_added_branch(weight, self.weights))
        x = ops.convert(node.input_value(0), "f32")
        turned = [node.get_attributes()[name] for name in ("transpose_a", "transpose_b")]
        factors = (x, rounded.error(weight.original(tensors, stored.shape))), (ops.multiply(x, x), rounded.variance)
        return [ops.matmul(left, ops.constant(right.contiguous().numpy()), *turned) for left, right in factors]


def cleared(job: Job, weights: Sequence[Weight], error_with: Callable[[Sequence[Weight]], float]) -> tuple[Weight, ...]:
    """`weights`, without the faults that the inputs of `job` do not bear out. Its capture is `Restored`.

    `error_with` gives the loss of the model in which these weights are restored.
    """
    found = _borne_out(job, weights)
    moved = [number for number, each in enumerate(weights) if each.shift is not None]

    def error_without(stored: Sequence[int]) -> float:
        return error_with([replace(each, source=None) if n in stored else each for n, each in enumerate(weights)])

    # With a factor, a recipe may move an offset from one bias into the next. Then the two cancel.
    alone = [number for number in moved if found[number].fault and found[number].factors]
    together = error_without(moved) if alone else 0.0
    cancelled = [number for number in alone if error_without([number]) > 2 * together]
    return tuple(replace(each, fault="") if number in cancelled else each for number, each in enumerate(found))


def _borne_out(job: Job, weights: Sequence[Weight]) -> tuple[Weight, ...]:
    reference, capture = job.reference, job.capture
    assert isinstance(reference, EagerReference) and isinstance(capture, Restored)
    numbers = tuple(number for number, each in enumerate(weights) if each.fault and each.can_be_probed)
    if numbers and len(reference.workload.calls) > _CALLS:
        job = replace(job, payload=pack(reference.workload.only(range(_CALLS))))

    def probed(chosen: tuple[int, ...], restored: bool) -> dict[int, list[list[torch.Tensor]]]:
        """For each of them, and for each of its probes, the tensor of each call."""
        own = Probed(**vars(replace(capture, weights=tuple(weights))), numbers=chosen, restored=restored)
        execution = execute(replace(job, capture=own, reference=None))
        if not execution.run.outputs:
            raise RuntimeError(f"the layers of {capture.path} could not be measured: {execution.result.message}")
        columns = [[each.tensor for each in column] for column in zip(*execution.run.outputs, strict=True)]
        return {n: [columns.pop() for _ in range(2 - (weights[n].format == BIAS))][::-1] for n in reversed(chosen)}

    biases = tuple(number for number in numbers if weights[number].format == BIAS)
    exact, as_stored = probed(numbers, True) if numbers else {}, probed(biases, False) if biases else {}

    def is_cleared(number: int, weight: Weight) -> bool:
        if number not in exact:
            return False
        if weight.shift is not None:
            errors = errors_by_channel(exact[number][0], as_stored[number][0], weight.shift.shape)
            return shift_is_explained(weight.shift, errors)
        errors, variances = (torch.cat([x.reshape(-1, x.shape[-1]) for x in each]) for each in exact[number])
        return weight.misfit is not None and not weight.misfit.shows_in(errors, variances)

    return tuple(replace(each, fault="") if is_cleared(n, each) else each for n, each in enumerate(weights))
