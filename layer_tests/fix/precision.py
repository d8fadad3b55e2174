"""A model without a defect is brought within its limit in 16 bits: by marks in the file, or else by a setting."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from layer_tests.check import loss
from layer_tests.check.arguments import Progress
from layer_tests.check.tasks import with_agreement
from layer_tests.engine import worker
from layer_tests.engine.backends.base import Backend
from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.backends.openvino_devices import HINT, HINTS
from layer_tests.engine.capture.ir import SavedModel
from layer_tests.engine.job import Job, execute
from layer_tests.engine.judge.agreement import Agreement
from layer_tests.engine.references import EagerReference
from layer_tests.fix import marks
from layer_tests.fix.converted import ReadBack
from layer_tests.fix.outcome import Action, Rewrite
from layer_tests.graph.provenance import Source
from layer_tests.options import Options
from layer_tests.results.result import Result, Status
from layer_tests.saved_model.contents import IrContents

# Each try has a share of the limit as its budget, and may assume a device that rounds every tensor.
_TRIES = ((1 / 3, False), (1 / 3, True), (1 / 20, True))
_BY_A_SETTING = "No marks that were tried in the file were enough, so the model must be compiled in FP32."


@dataclass(frozen=True)
class Lowered:
    path: Path
    result: Result
    backend: Backend | None = None
    """It computes in 16 bits."""
    rewrites: tuple[Rewrite, ...] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def within_limit(job: Job, options: Options, tell: Progress) -> Lowered:
    """`job` reads a saved model back, and passes in FP32. `options` are the user's."""
    assert isinstance(job.capture, ReadBack | SavedModel)
    capture, path = job.capture, Path(job.capture.path)
    backend = _lowered(options)
    tell("measuring the loss")
    exact = execute(job)
    if exact.result.status is not Status.PASS:
        return Lowered(path, exact.result)

    def measured(file: Path, on: Backend | None) -> loss.ShippedRun:
        lowered = loss.lowering(replace(job, capture=replace(capture, path=str(file))), on) if on else None
        return loss.shipped(exact, lowered, replace(options, min_agreement=None), IrContents())

    def verdict(run: loss.ShippedRun) -> Result:
        """The limit of the loss guides the search, so it holds beside `min_agreement`."""
        assert isinstance(job.reference, EagerReference)
        agreements = job.reference.agreements(run.execution.run.outputs)
        return with_agreement(run.onto(exact.result), sum(agreements, Agreement()), len(agreements), options)

    first = measured(path, backend)
    as_it_is = Lowered(path, verdict(first), backend)
    if backend is None or as_it_is.result.status is Status.PASS:
        return as_it_is
    # Marks are where a prediction is least sure, so a CPU that can emulate the type has a say too.
    emulated = _emulating(options) if backend.predicts else None

    def is_lossy_if_emulated(file: Path) -> bool:
        return emulated is not None and measured(file, emulated).too_lossy

    obstacles: list[str] = []
    for number, choice in enumerate(_choices(job, first, tell, obstacles.append)):
        tell(f"checking the model with {len(choice.nodes)} of its operations in FP32")
        marked = path.with_name(f"marked-{number}.xml")
        saving = worker.run(marks.save_marked, str(path), str(marked), choice, first.precision, timeout=job.timeout)
        if saving.failure:
            obstacles.append(saving.message)
        elif (result := verdict(measured(marked, backend))).status is Status.PASS and not is_lossy_if_emulated(marked):
            kept, count = choice.products
            note = f"{first.precision} is left in {count - kept} of its {count} matrix products and convolutions."
            return Lowered(marked, result, backend, choice.rewrites, notes=(note,) * bool(count))
        for suffix in (".xml", ".bin"):
            marked.with_suffix(suffix).unlink(missing_ok=True)
    config = {HINT: HINTS["FP32"]}
    notes = tuple(f"Some marks could not be tried: {each}" for each in obstacles[:1])
    result = verdict(measured(path, None))
    if result.status is not Status.PASS or _lowered(replace(options, config={**options.config, **config})):
        return replace(as_it_is, notes=notes)
    return Lowered(path, result, backend, (Rewrite("", "", Source(), Action.FP32, _BY_A_SETTING),), config, notes)


def _lowered(options: Options) -> Backend | None:
    return loss.split(OpenVino.of(options.devices[0], options), options)[1]


def _emulating(options: Options) -> Backend | None:
    with contextlib.suppress(ValueError):
        backend = _lowered(replace(options, config={HINT: HINTS[options.precision]}))
        return None if backend is None or backend.predicts else backend
    return None


def _choices(job: Job, first: loss.ShippedRun, tell: Progress, failed: Progress) -> Iterator[marks.Marking]:
    """`failed` is told why the worker gave no choices."""
    seen: set[marks.Marking] = set()
    for share, everything in _TRIES if first.losses and first.limit else ():
        tell(f"choosing what cannot stay in {first.precision}")
        work = functools.partial(marks.choose, first.precision, share * (first.limit or 0), everything, job.same_draws)
        outcome = execute(replace(job, backend=OpenVino("CPU"), reference=None, model_work=work)).outcome
        if outcome.failure:
            failed(outcome.message)
        for choice in outcome.latest(marks.Markings) or ():
            if choice not in seen:
                seen.add(choice)
                yield choice
