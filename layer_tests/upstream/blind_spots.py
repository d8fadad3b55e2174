"""Our judge's look at what upstream's verdict has passed."""

from collections.abc import Iterator
from dataclasses import replace

from layer_tests.engine.backends.pytorch import PyTorch
from layer_tests.engine.job import Execution, execute, judged
from layer_tests.engine.judge import Criteria, Expected, judge
from layer_tests.engine.references import EagerReference
from layer_tests.engine.worker.payload import Unsent
from layer_tests.inputs.outputs import Outputs
from layer_tests.inputs.sizes import Dimension, axes_by_size
from layer_tests.inputs.workload import Workload
from layer_tests.results.result import Result, Stage, Status
from layer_tests.upstream.captures import CaptureEffects

_SIZES_TRIED = 6


def suspects(execution: Execution, workload: Workload, criteria: Criteria) -> Iterator[Result]:
    """`workload` holds the inputs as the test made them. Only the results that have failed are suspects."""
    job, result = execution.job, execution.result
    effects = execution.outcome.latest(CaptureEffects) or CaptureEffects()
    if execution.info.fallback:
        message = f"torch.compile fell back to eager PyTorch: {execution.info.fallback}"
        yield result.ending(Status.UNSUPPORTED, Stage.COMPARE, message)
    if effects.inputs_changed and not isinstance(job.payload, Unsent):
        # The capture is kept, so this time nothing overwrites the inputs.
        again = replace(job, backend=replace(job.backend, reuse=True), criteria=replace(job.criteria, values=False))
        execution = execute(again)
        if execution.result.status.failed:
            message = f"On the inputs as they were before tracing: {execution.result.message}"
            yield replace(execution.result, message=message)
            return
    if job.capture.mode in ("script", "trace"):
        yield from _wrong_keys(execution)
    if isinstance(job.payload, Unsent):
        eager = None
    elif job.capture.mode == "export":
        # Upstream exports a module in the mode that it is in, and the reference would switch a module to evaluation.
        workload = replace(workload, module=lambda *inputs, module=workload.module: module(*inputs))
        eager = EagerReference(workload, job.timeout, "later")
    else:
        eager = EagerReference(workload, job.timeout, "later", packed=job.payload, known=execution.run.eager)
    if eager is None or eager.refusal:
        # TorchScript takes some programs that Python does not.
        assert job.reference is not None
        found = judged(execution, job.reference, criteria)
        if found.status.failed and not _graph_keeps_state(execution):
            yield found
        return
    found = judged(execution, eager, criteria)
    if effects.traced and job.capture.dynamic and not found.status.failed:
        found = _baked_shapes(execution, workload) or found
    # Tracing calls a module, so the graph of one that keeps state starts from a later state.
    if found.status.failed and not (effects.traced and _module_keeps_state(workload, job.timeout)):
        yield found


def _wrong_keys(execution: Execution) -> Iterator[Result]:
    """OpenVINO's outputs are named after a dict's keys. Two keys of one tensor leave only one name."""
    names = execution.info.output_names
    for output, own in zip(execution.run.outputs[0], names, strict=False):
        keys = [step for step in output.place if isinstance(step, str)]
        if keys and tuple(keys) == output.place[-1:] and keys[0] not in own and not (own and names.count(own) > 1):
            message = f"{output.name}: OpenVINO calls it {' and '.join(map(repr, sorted(own))) or 'nothing'}"
            yield execution.result.ending(Status.WRONG_STRUCTURE, Stage.COMPARE, message)
            return


def _baked_shapes(execution: Execution, workload: Workload) -> Result | None:
    """A model with free dimensions claims to take other sizes. The trace is tried on some that eager takes."""
    job, (call,) = execution.job, workload.calls
    axes = axes_by_size(call)
    sizes = sorted(axes.keys() - {0})
    singly = [{size} for size in sizes[:_SIZES_TRIED]] if len(sizes) > 1 else []
    for chosen in [set(sizes), *singly] if sizes else ():
        other = Dimension.of(call, (axis for size in chosen for axis in axes[size])).resized(call, 1)
        eager = EagerReference(replace(workload, calls=(other,)), job.timeout, "later")
        if eager.refusal:
            continue
        in_pytorch = replace(job, payload=eager.payload, backend=PyTorch("CPU"), reference=eager, criteria=Criteria())
        if (found := execute(replace(in_pytorch, with_eager=False)).result).status.failed:
            shapes = ", ".join(str(list(tensor.shape)) for tensor in other.tensors)
            raised = found.message.rpartition("\n")[2]
            why = found.message if found.status.wrong else f"eager runs and the trace raises {raised}"
            message = f"Tracing baked a shape in. With inputs of {shapes}, {why}"
            return execution.result.ending(found.status, Stage.COMPARE, message)
        if len(chosen) == len(sizes):
            break
    return None


def _module_keeps_state(workload: Workload, timeout: float) -> bool:
    twice = EagerReference(replace(workload, calls=workload.calls * 2), timeout, "later")
    return bool(twice.refusal) or _differ(*twice.outputs)


def _graph_keeps_state(execution: Execution) -> bool:
    again = execute(replace(execution.job, backend=PyTorch("CPU"), reference=None)).run.outputs
    return not again or _differ(execution.run.replayed[0], again[0])


def _differ(first: Outputs, second: Outputs) -> bool:
    return judge(list(map(Expected, first)), second, Criteria(), ("", "")).status.failed
