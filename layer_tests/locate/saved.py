"""`locate` inside a saved model: the layer with the defect, or else what each layer's compression costs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from layer_tests.engine import worker
from layer_tests.engine.capture.ir import SavedModel
from layer_tests.engine.job import Job, execute
from layer_tests.engine.model_file import ModelFile
from layer_tests.engine.references import EagerReference, pack
from layer_tests.graph.provenance import Source
from layer_tests.locate import smallest_ir
from layer_tests.locate.divergence import Divergence, first_divergence
from layer_tests.locate.findings import Culprit, Kind, Operation, Ranking
from layer_tests.locate.quantisers import PoorQuantisers, inspecting
from layer_tests.locate.ranking import LayerCosts, measuring
from layer_tests.results.result import Result, Status
from layer_tests.saved_model.examination import Examination
from layer_tests.saved_model.variants import Restored
from layer_tests.saved_model.weights import Weight
from layer_tests.saved_model.words import percent

# A damaged constant is to blame if its layer alone loses this share of the limit.
_BLAMED_FROM = 0.5
_HARMLESS, _NAMED = 0.02, 3


@dataclass
class Inside:
    culprits: list[Culprit] = field(default_factory=list)
    rankings: list[Ranking] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def search(found: Examination, budget: int, tell: Callable[[str], object]) -> Inside:
    if not found.has_wrong_graph:
        return _constants(found, tell)
    if found.verdict.status in (Status.WRONG_VALUE, Status.WRONG_SHAPE):
        return _graph(found, budget, tell)
    return Inside()


def _constants(found: Examination, tell: Callable[[str], object]) -> Inside:
    """For a model whose graph is sound."""
    result, weights = found.result, found.constants.weights
    if found.defects:
        places = {each: at for at, each in enumerate(map(id, weights))}
        return Inside([_at(w, result, Kind.SAVED, w.fault, places.get(id(w), 0), len(weights)) for w in found.defects])
    restored, reference = found.exact.capture, found.exact.reference
    if not (isinstance(restored, Restored) and (restored.weights or found.constants.activations)):
        return Inside()
    assert isinstance(reference, EagerReference)
    tell(f"{result.label}: measuring what each layer's compression costs")
    job = found.execution.job
    if len(reference.workload.calls) > 1 and not found.stepped:
        job = replace(job, payload=pack(reference.workload.only([found.worst_call])))
    execution = execute(measuring(job, restored, found.loss or 0.0, result.label))
    if (ranking := execution.outcome.latest(Ranking)) is None:
        note = f"The layers could not be ranked: {execution.result.message}"
        return Inside(notes=[note] * bool(execution.outcome.failure))
    inside = Inside(rankings=[ranking])
    if found.loss and result.loss and result.loss > 2 * ranking.loss:
        inside.notes.append(
            f"The layers explain a loss of {percent(ranking.loss)}. The rest comes from how the device computes: its "
            "precision, its KV cache, or int8 kernels that overflow on a CPU without VNNI (see NNCF's overflow_fix)."
        )
    limit = found.limit if found.limit is not None else 0.01
    for layer in ranking.layers if result.status.failed else ():
        for at, weight in enumerate(weights):
            if weight.damage and at in layer.weights and layer.loss > _BLAMED_FROM * limit:
                cost = "gives NaN or infinity" if layer.loss >= 1e30 else f"loses {percent(layer.loss)}"
                message = f"{weight.damage} With only this layer compressed, the model {cost}."
                inside.culprits.append(_at(weight, result, Kind.STORAGE, message, at, len(weights)))
    if found.constants.activations and (costs := execution.outcome.latest(LayerCosts)):
        tell(f"{result.label}: comparing the range of each quantiser with its values")
        _add_quantisers(inside, found, inspecting(job, restored), costs)
    return inside


def _add_quantisers(inside: Inside, found: Examination, job: Job, costs: LayerCosts) -> None:
    """Most that lose much of their tensor do no harm. These are the ones whose layers the outputs show."""
    result, execution = found.result, execute(job)
    if (poor := execution.outcome.latest(PoorQuantisers)) is None:
        inside.notes.append(f"The quantisers could not be measured: {execution.result.message}")
        return
    least = max(_BLAMED_FROM * min(costs.whole, found.limit if result.status.failed and found.limit else 1), _HARMLESS)
    harmful = []
    for each in poor.found:
        readers = (number for number, layer in enumerate(costs.layers) if each.name in layer.quantisers)
        worst = max(readers, key=costs.alone.__getitem__, default=None)
        if worst is not None and costs.alone[worst] > least:
            layer, cost = costs.layers[worst], percent(costs.alone[worst])
            message = f"{each.fault} With only this layer quantised, the model loses {cost}."
            harmful.append((replace(each, module_path=layer.path, op=layer.op), message))
    for at, (each, message) in enumerate(harmful[:_NAMED]):
        if result.status.failed:
            inside.culprits.append(_at(each, result, Kind.QUANTISER, message, at, len(harmful)))
        else:
            inside.notes.append(f"{each}: {message}")
    if len(harmful) > _NAMED:
        inside.notes.append(f"{len(harmful) - _NAMED} later quantisers do not suit these inputs either.")


def _graph(found: Examination, budget: int, tell: Callable[[str], object]) -> Inside:
    """For a model that computes something else from its own weights."""
    result, job = found.result, found.exact
    tell(f"{result.label}: comparing each of its tensors with eager's")
    assert isinstance(job.capture, SavedModel)
    wrong = [row for row in result.outputs if row.status.failed]
    last = min(row.call for row in wrong) if found.stepped and wrong else found.wrong_call
    calls = list(range(last + 1)) if found.stepped else [last]
    step = None if found.steps is None else found.wrong_step or 0
    arguments = (job.payload.open, job.capture, job.backend, calls, step, budget)
    outcome = worker.run(first_divergence, *arguments, timeout=job.timeout)
    if outcome.failure or (place := outcome.value) is None:
        cause = outcome.message or "no tensor inside it shows the difference"
        return Inside(notes=[f"The saved model could not be taken apart: {cause}"])
    message = _described(place) + ("" if step is None else f" This is at step {step}.")
    culprit = _culprit(place.operation, result, Kind.SAVED, message, place.step, place.steps)
    assert isinstance(job.reference, EagerReference)
    if isinstance(file := job.reference.workload.module, ModelFile) and file.path == job.capture.path:
        write = functools.partial(smallest_ir.reproducer, job, last, place.operation.module_path)
        culprit = replace(culprit, _write=functools.cache(write))
    return Inside([culprit])


def _described(place: Divergence) -> str:
    node = f" (its node {place.node})" if place.node else ""
    if place.after:
        return f"The saved model has this result right, and then changes it{node}."
    far = "has nothing like its result" if place.error is None else f"is {percent(place.error)} off in its result"
    return f"Its inputs are as in eager, but the saved model {far}{node}."


def _at(weight: Weight, result: Result, kind: Kind, message: str, step: int, steps: int) -> Culprit:
    operation = Operation(weight.module_path, weight.op, Source())
    return _culprit(operation, result, kind, f"{weight.name}: {message}", step, steps)


def _culprit(operation: Operation, result: Result, kind: Kind, message: str, step: int, steps: int) -> Culprit:
    status = result.status if result.status.failed else Status.WRONG_VALUE
    return Culprit(
        **vars(operation),
        kind=kind,
        status=status,
        message=message,
        max_error=result.max_error,
        steps={result.label: step},
        span=(operation,),
        depth=step / max(steps, 1),
        _write=_no_reproducer,
    )


def _no_reproducer() -> str:
    raise ValueError("the fault is in the saved model, so no script that converts the module shows it")
