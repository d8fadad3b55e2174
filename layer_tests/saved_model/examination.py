"""Two answers for a saved model: is there a defect, and what did compression cost?

No limit on the outputs tells the two apart. So the compression is taken back, and what is left is judged.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from layer_tests.engine import worker
from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.capture import Capture, capture_for
from layer_tests.engine.capture.ir import SavedModel
from layer_tests.engine.device_run import DeviceRun
from layer_tests.engine.job import Execution, Job, execute, judged
from layer_tests.engine.judge import Criteria, Expected, Verdict
from layer_tests.engine.judge.loss import Loss
from layer_tests.engine.judge.similarity import of_call
from layer_tests.engine.model_file import ModelFile
from layer_tests.engine.reference.eager import minus
from layer_tests.engine.references import EagerReference, Reference
from layer_tests.inputs.outputs import Outputs
from layer_tests.options import Options
from layer_tests.results.measures import COMPRESSION
from layer_tests.results.result import Result, Stage, Status
from layer_tests.saved_model import decoding, words
from layer_tests.saved_model.contents import IrContents
from layer_tests.saved_model.limits import compression_of, limit_of
from layer_tests.saved_model.matching import match_constants
from layer_tests.saved_model.on_inputs import cleared
from layer_tests.saved_model.outputs import matched
from layer_tests.saved_model.restorable import PartlyRestored
from layer_tests.saved_model.uncompressed import departures
from layer_tests.saved_model.variants import Restored, Unpacked
from layer_tests.saved_model.weights import Departure, MatchedConstants, Weight

# The judge allows 16 times what it is told of rounding. Moving each constant to its bound is most of the way already.
_OF_MOVED = 3 / 16
_ANY_SIZE = 1e300
_DERAILED = 0.01
_MOST_DEPARTURES = 8
_UNLIKE = "A constant unlike its source"


@dataclass
class Examination:
    execution: Execution
    """Of the model as it is."""
    exact: Job
    """What should agree with eager up to rounding: the model, or that with its compression taken back."""
    verdict: Result
    """On defects alone."""
    compression: tuple[str, ...] = ()
    constants: MatchedConstants = field(default_factory=MatchedConstants)
    defects: Sequence[Weight] = ()
    departures: Sequence[Departure] = ()
    """Those of the defects that are not compressed."""
    loss: float | None = None
    limit: float | None = None
    place: str = ""
    """Where that loss is."""
    tokens: Sequence[tuple[int, int]] = ()
    wrong_step: int | None = None
    steps: int | None = None
    is_static: bool = False
    stepped: bool = False
    """Each call goes on from the state that the one before has left."""
    worst_call: int = 0
    by_compression: bool = False
    """The verdict is a failure, such as NaN, that the restored model does not have."""

    @property
    def too_lossy(self) -> bool:
        if self.verdict.status.failed or self.loss is None:
            return False
        return self.judges_loss and self.loss > (_ANY_SIZE if self.limit is None else self.limit)

    @property
    def has_wrong_graph(self) -> bool:
        return self.verdict.status.failed and not (self.defects or self.by_compression)

    @property
    def wrong_call(self) -> int:
        if self.steps is not None and (wrong := decoding.first_wrong(self.verdict, self.steps)):
            return wrong[1]
        return next((row.call for row in self.verdict.outputs if row.status.failed), self.worst_call)

    @property
    def judges_loss(self) -> bool:
        return bool(self.compression) or self.limit is not None

    @property
    def result(self) -> Result:
        loss = self.loss if self.loss is not None and math.isfinite(self.loss) else None
        result = replace(self.verdict, compression=self.compression, loss=loss)
        if self.too_lossy:
            damaged = [each for each in self.constants.weights if each.damage]
            message = words.too_lossy(self.compression, self.loss, self.limit, damaged, self.place)
            result = replace(result, status=Status.WRONG_VALUE, message=message, cause=COMPRESSION, outputs=())
        elif self.compression and self.loss is not None and not result.status.failed:
            result = replace(result, message=words.sound(self.compression, self.loss, self.limit))
        if self.steps is None or not self.tokens:
            return result
        return decoding.told(result, self.steps, self.wrong_step, self.tokens)


def examine(
    job: Job, options: Options, contents: IrContents, every_constant: bool = False, lowered: bool = False
) -> Examination:
    """With `every_constant`, each constant is compared with its source even where the outputs agree.

    The job computes in FP32. If the model is shipped `lowered` to 16 bits, it may lose as much as those do.
    """
    return _Examiner(job, options, contents).run(every_constant, lowered)


def ran(job: Job) -> Execution:
    """Unjudged, with its outputs in the places of eager's."""
    reference = job.reference
    assert isinstance(reference, EagerReference) and isinstance(job.capture, SavedModel)
    execution = execute(job if reference.refusal else replace(job, reference=None))
    result = replace(execution.result, times={**reference.times, **execution.result.times})
    if execution.run.outputs:
        names = execution.info.output_names if job.capture.decode is None else []
        pairs = zip(execution.run.outputs, reference.outputs, strict=True)
        outputs, lacking = zip(*(matched([e.tensor for e in got], names, eager) for got, eager in pairs), strict=True)
        execution.outcome.returned = replace(execution.run, outputs=outputs)
        result = result.noting(*[words.lacking(lacking[0])] * bool(lacking[0]))
    return replace(execution, job=job, result=result)


def departures_of(found: Examination, options: Options) -> list[Departure]:
    """The uncompressed constants that may be to blame for a wrong graph, each with its most likely source."""
    twins = _twins(found.execution.job, options, found.is_static)
    return [each for each in _departures(found.execution.job, twins, guess=True) if each.source is not None]


def error_of(job: Job) -> float:
    """Its loss on the worst input. It is infinite if the job does not run."""
    reference, outputs = job.reference, ran(job).run.outputs
    assert isinstance(reference, EagerReference) and isinstance(job.capture, SavedModel)
    return max(
        reference.losses(reference.outputs, outputs, job.capture.decode is not None), default=Loss(math.inf)
    ).share


def _departures(job: Job, twins: Sequence[Capture], guess: bool) -> list[Departure]:
    assert isinstance(job.capture, SavedModel)
    opened, path = job.payload.open, job.capture.path
    outcome = worker.run(departures, opened, path, twins, guess, timeout=job.timeout)
    outcome = worker.run(departures, opened, path, (), guess, timeout=job.timeout) if outcome.failure else outcome
    if outcome.failure:
        raise RuntimeError(f"the constants of {path} could not be read: {outcome.message}")
    return outcome.value[:_MOST_DEPARTURES]


def _twins(job: Job, options: Options, static: bool) -> list[Capture]:
    assert isinstance(job.reference, EagerReference)
    if isinstance(module := job.reference.workload.module, ModelFile):
        return [SavedModel("ir", path=module.path)]
    return [capture_for(mode, "static" if static else "dynamic") for mode in dict.fromkeys((*options.modes, "export"))]


class _AsKnown(Reference):
    """Eager, with no further runs."""

    def __init__(self, eager: EagerReference) -> None:
        self._eager = eager

    def judge(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict:
        return self._eager.at_a_glance(run, criteria, title)


class _Examiner:
    def __init__(self, job: Job, options: Options, contents: IrContents) -> None:
        assert isinstance(job.reference, EagerReference) and isinstance(job.backend, OpenVino)
        self._job, self._options, self._contents, self._reference = job, options, contents, job.reference
        self._pinned = replace(job, backend=job.backend.exact(), model_work=None)
        self._path, self._decode, self._twins = str(options.ir), options.decode, _twins(job, options, contents.static)

    def run(self, every_constant: bool, lowered: bool) -> Examination:
        actual = ran(self._job)
        found = Examination(actual, self._job, actual.result, limit=self._options.max_loss, steps=self._decode)
        found.is_static = self._contents.static
        if not actual.run.outputs:
            return found
        found.compression = compression_of(self._contents, actual.info)
        if not found.compression or actual.criteria.explicit:
            found.verdict = self._judged(actual)
        else:
            anything = replace(actual.criteria, strict=False, atol=_ANY_SIZE, exact_integers=False)
            found.verdict = judged(actual, self._reference, anything)
            is_whole = found.verdict.status not in (Status.WRONG_STRUCTURE, Status.WRONG_DTYPE)
            if is_whole and (every_constant or not self._plainly_agrees(actual)):
                self._seek_defects(found)
        if every_constant and found.verdict.status is Status.PASS and (unreached := self._unreached(actual)):
            found.departures, defects = unreached, [each.weight for each in unreached]
            message = words.defects(defects, rounded=False)
            verdict = found.verdict.ending(Status.WRONG_VALUE, Stage.COMPARE, message, _UNLIKE)
            found.defects, found.verdict = defects, replace(verdict, max_error=found.verdict.max_error)
        errors = self._losses(actual)
        found.worst_call, found.stepped = errors.index(max(errors)), self._contents.stateful and self._decode is None
        if found.verdict.status in (Status.PASS, Status.WRONG_VALUE):
            workload = self._reference.workload
            name = f"with {workload.name_of(found.worst_call)}" * bool(workload.lead(found.worst_call))
            found.loss, found.place = (
                max(errors).share,
                " ".join(filter(None, [max(errors).place or "the outputs", name])),
            )
        if self._options.has_default_limit and found.compression and not actual.criteria.explicit:
            found.limit = limit_of(self._contents, actual.info, lowered)
        if self._decode is not None:
            self._count_tokens(found)
        pairs = zip(self._reference.outputs[0], actual.run.outputs[0], strict=False)
        lacking = {eager.name for eager, got in pairs if eager.tensor is got.tensor}
        rows = tuple(row for row in found.verdict.outputs if row.name not in lacking)
        once = self._contents.stateful and not self._decode and len(actual.run.outputs) == 1
        found.verdict = replace(found.verdict, outputs=rows).noting(*self._contents.notes, *[words.ONE_CALL] * once)
        return found

    def _seek_defects(self, found: Examination) -> None:
        measured = found.verdict
        constants, restored = self._restored()
        found.constants = constants
        if constants.suspects and restored.run.outputs:
            weights = cleared(restored.job, constants.weights, lambda each: self._error(self._variant(each)))
            found.constants = replace(constants, weights=weights)
        found.defects, exact, verdict = self._weigh(found.constants, restored)
        found.exact = exact.job
        if found.defects:
            message = words.defects(found.defects)
            verdict = measured.ending(Status.WRONG_VALUE, Stage.COMPARE, message, _UNLIKE)
            found.verdict = replace(verdict, max_error=measured.max_error)
        elif verdict.status.failed:
            message = words.graph(verdict.status.wrong, verdict.message)
            found.verdict = replace(verdict, message=message, precision=measured.precision, settings=measured.settings)
        elif miscomputed := self._miscomputed(found):
            found.verdict = replace(measured, status=Status.WRONG_VALUE, message=miscomputed, outputs=())
        elif measured.status.failed:
            message = f"{words.cause(found.compression)}\n{measured.message}{words.damage(found.constants.weights)}"
            found.verdict, found.by_compression = replace(measured, message=message, cause=COMPRESSION), True
        else:
            found.verdict = measured.noting(*verdict.notes)

    def _restored(self) -> tuple[MatchedConstants, Execution]:
        """A new conversion takes time, and most of a transformer's constants are in the module as they are."""
        opened, timeout = self._job.payload.open, self._job.timeout
        first = worker.run(match_constants, opened, self._path, timeout=timeout)
        if first.failure:
            raise RuntimeError(f"the constants of {self._path} could not be read: {first.message}")
        unknown = any(each.source is None and each.size > 1 and not each.round for each in first.value.weights)
        if not (unknown or any(not each.can_be_probed for each in first.value.suspects)):
            restored = self._variant(first.value.weights)
            if not first.value.weights or self._plainly_agrees(restored) or self._derailed(restored):
                return first.value, restored
        # If the module cannot be converted anew, the sources that are still unknown get a note.
        again = worker.run(match_constants, opened, self._path, self._twins, timeout=timeout)
        second = first.value if again.failure else again.value
        return second, self._variant(second.weights)

    def _unreached(self, actual: Execution) -> list[Departure]:
        """The uncompressed constants that differ from their source where the given inputs do not reach.

        If putting a source back changes the outputs, it was no source: conversion may have folded a factor in.
        """

        def is_unreached(departure: Departure) -> bool:
            capture = PartlyRestored("ir", path=self._path, decode=self._decode, departures=(departure,))
            return self._error(ran(replace(self._job, capture=capture, model_work=None)), actual.run.outputs) < 1e-6

        return [
            each
            for each in _departures(self._job, self._twins, guess=False)
            if each.source is None or is_unreached(each)
        ]

    def _weigh(self, constants: MatchedConstants, restored: Execution) -> tuple[list[Weight], Execution, Result]:
        """The constants at fault, the variant that tells whether the graph is, and the verdict on that."""
        suspects, faults = constants.suspects, list(constants.quantisers)
        if not suspects:
            return faults, restored, self._allowing(restored)
        certain = [each for each in suspects if each.certain]
        if certain and self._plainly_agrees(restored):
            return certain + faults, restored, restored.result
        # What looked like their source may be another constant. The outputs tell.
        as_stored = self._variant([replace(each, source=None) if each.fault else each for each in constants.weights])
        if self._error(restored) < 0.7 * self._error(as_stored) and not self._plainly_agrees(as_stored):
            return (certain or suspects) + faults, restored, restored.result
        verdict = self._allowing(as_stored)
        return (certain if verdict.status.failed else []) + faults, as_stored, verdict

    def _allowing(self, restored: Execution) -> Result:
        """Constants whose source is unknown are still rounded, and it is measured what that can do."""
        verdict, capture = self._judged(restored), restored.job.capture
        assert isinstance(capture, Restored)
        unknown = [each for each in capture.weights if each.source is None and not each.round]
        if verdict.status is not Status.WRONG_VALUE or not unknown or self._derailed(restored):
            return verdict
        moved = [self._variant(capture.weights, seed).run.outputs for seed in (1, 2)]

        def widened(call: int, index: int, each: Expected) -> Expected:
            base = restored.run.outputs[call][index].tensor
            shifts = [minus(outputs[call][index].tensor, base) for outputs in moved if outputs]
            sizes = [shift.abs() * _OF_MOVED for shift in shifts if shift is not None]
            sizes += [] if each.error is None else [each.error.abs()]
            return replace(each, error=torch.stack(sizes).amax(0)) if sizes else each

        reference = copy.copy(self._reference)
        calls = enumerate(reference.known.calls)
        widest = tuple(tuple(widened(number, *each) for each in enumerate(call)) for number, call in calls)
        reference.known = replace(reference.known, calls=widest)
        verdict = judged(restored, reference, restored.criteria)
        large = [each for each in unknown if each.size > 1]
        return verdict.noting(words.unknown(large)) if large and not verdict.status.failed else verdict

    def _miscomputed(self, found: Examination) -> str:
        """The device has kernels of its own for quantised weights, which the restored model does not use."""
        only_weights = all(each.endswith("weights") for each in found.compression)
        if not (self._contents.quantised and only_weights):
            return ""
        unpacked = ran(replace(self._pinned, capture=Unpacked("ir", path=self._path, decode=self._decode)))
        if not unpacked.run.outputs:
            return ""
        apart = self._error(found.execution, unpacked.run.outputs)
        return words.miscomputed(apart) if apart > max(self._error(unpacked) / 2, 1e-3) else ""

    def _count_tokens(self, found: Examination) -> None:
        pairs = list(zip(self._reference.outputs, found.execution.run.outputs, strict=True))
        found.tokens = [decoding.differing_tokens(*pair) for pair in pairs]
        if wrong := decoding.first_wrong(found.verdict, self._decode or 0):
            found.wrong_step, call, message = wrong
            message = self._reference.workload.lead(call) + message
            is_restored = found.exact is not self._job and not found.by_compression
            found.verdict = replace(found.verdict, message=words.graph(True, message) if is_restored else message)
        elif found.defects:
            found.wrong_step = 0

    def _variant(self, weights: Sequence[Weight], seed: int | None = None) -> Execution:
        capture = Restored("ir", path=self._path, decode=self._decode, weights=tuple(weights), seed=seed)
        return ran(replace(self._pinned, capture=capture))

    def _judged(self, execution: Execution) -> Result:
        if not execution.run.outputs:
            return execution.result
        return self._derailed(execution) or judged(execution, self._reference, execution.criteria)

    def _derailed(self, execution: Execution) -> Result | None:
        """The verdict on a language model that is right at first and then far off, which no rounding explains.

        It saves the eager runs that measure rounding, and those take minutes for a real one.
        """
        if not (self._decode and execution.run.outputs):
            return None
        verdict = judged(execution, _AsKnown(self._reference), execution.criteria)
        step, call, _ = decoding.first_wrong(verdict, self._decode) or (0, 0, "")
        wanted, got = (calls[call][step : step + 1] for calls in (self._reference.outputs, execution.run.outputs))
        return verdict if step and of_call(wanted, got)[0].error > _DERAILED else None

    def _plainly_agrees(self, execution: Execution) -> bool:
        """Without the further eager runs that the judge would make before it refuses."""
        known = _AsKnown(self._reference)
        return bool(execution.run.outputs) and not known.judge(execution.run, execution.criteria, "").status.failed

    def _error(self, execution: Execution, against: Sequence[Outputs] = ()) -> float:
        return max(self._losses(execution, against)).share if execution.run.outputs else math.inf

    def _losses(self, execution: Execution, against: Sequence[Outputs] = ()) -> list[Loss]:
        wanted = against or self._reference.outputs
        return self._reference.losses(wanted, execution.run.outputs, together=self._decode is not None)
