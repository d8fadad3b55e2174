"""Whether tracing has turned values of the inputs into constants. The example that it saw cannot show that."""

from collections.abc import Callable
from dataclasses import replace

import torch

from layer_tests.backends.pytorch import PyTorch
from layer_tests.capture import Capture
from layer_tests.core.result import Result, Stage, Status
from layer_tests.core.workload import Call
from layer_tests.pipeline.job import Execution, Job, execute
from layer_tests.pipeline.references import EagerReference

_NOTE = (
    "Tracing turned values of the inputs into constants{where}, and with other inputs the traced graph is wrong. "
    "Keep those values in tensors, or pass more_inputs to see the failure."
)


def _reversed(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten().flip(0).view(tensor.shape)


def _last_changed(tensor: torch.Tensor) -> torch.Tensor:
    """To 0 or 1, which suit a mask and an index alike."""
    changed = tensor.flatten().clone()
    changed[-1:] = changed[-1:] == 0
    return changed.view(tensor.shape)


Change = Callable[[torch.Tensor], torch.Tensor]
# For floats, and for all other tensors.
_PROBES: tuple[tuple[Change, Change], ...] = (
    (lambda x: _reversed(x) * -1.5 - 0.25, _reversed),
    (lambda x: x.abs() * 1000, _last_changed),
    (torch.zeros_like, torch.zeros_like),
)


def with_constants_noted(execution: Execution) -> Result:
    """A pass, with a note if other values of the same shapes make the captured graph differ from eager."""
    job, reference = execution.job, execution.job.reference
    if execution.result.status is not Status.PASS or not isinstance(reference, EagerReference):
        return execution.result
    reads = reference.known.reads
    # The tracer warns of sizes too, and models often avoid a read while they are traced.
    lines = [line for line, warns in reads.items() if line in execution.run.baked or not warns]
    if not (lines and job.capture.bakes_values and execution.info.replayable):
        return execution.result
    if revealing_call(reference, job.capture, job.timeout) is None:
        return execution.result
    return execution.result.noting(_NOTE.format(where=f" ({', '.join(lines[:3])})" if any(lines) else ""))


def revealing_call(reference: EagerReference, capture: Capture, timeout: float) -> Call | None:
    """Other values in the shapes of the first call, for which the captured graph differs from eager."""
    first = reference.workload.calls[0]
    for of_floats, of_others in _PROBES:
        tensors = [(of_floats if x.is_floating_point() or x.is_complex() else of_others)(x) for x in first.tensors]
        call = first.with_tensors(tensors)
        probed = EagerReference(replace(reference.workload, calls=(first, call)), timeout, "later")
        again = execute(Job(probed.payload, capture, PyTorch("PyTorch"), probed, timeout=timeout)).result
        if again.status.wrong or (again.status is Status.ERROR and again.stage is Stage.INFER):
            return call
    return None
