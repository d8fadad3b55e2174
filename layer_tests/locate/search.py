"""`locate`: a check, then a hunt for each of its results."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from layer_tests import pipeline, worker
from layer_tests.locate.bench import Bench, Inconclusive
from layer_tests.locate.findings import Culprit, Findings
from layer_tests.locate.hunt import Hunt
from layer_tests.locate.study import study
from layer_tests.options import MODES, Options
from layer_tests.result import Report, Result, Stage, Status
from layer_tests.subject import Subject

BUDGET_MIB = 256

Progress = Callable[[str], object]


def locate(
    module: Any,
    inputs: Any,
    more_inputs: Sequence[Any] = (),
    modes: Sequence[str] | None = None,
    devices: Sequence[str] = ("CPU",),
    precision: str = "FP32",
    shapes: str = "dynamic",
    strict: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float = 60,
    *,
    budget_mib: float = BUDGET_MIB,
    progress: Progress | None = None,
) -> Findings:
    """The operations of `module` that a device gets wrong, even when they are fed right inputs.

    It takes the arguments of `check`, and:
        budget_mib: how many MiB of intermediate values are compared at a time.
        progress: is called with a line of text as each part of the work begins.
    """
    subject = Subject.of(module, inputs, more_inputs)
    chosen: Any = pipeline.default_modes(module) if modes is None else modes
    named: Any = devices
    options = Options(chosen, named, precision, shapes, strict, rtol, atol, timeout)
    return search(subject, options, budget_mib, progress)


def search(
    subject: Subject,
    options: Options,
    budget_mib: float = BUDGET_MIB,
    progress: Progress | None = None,
    report: Report | None = None,
) -> Findings:
    """`locate`, for arguments that are already in order. `report` is their check, if it has been made."""
    if not isinstance(budget_mib, Real) or not 0 < budget_mib < math.inf:
        raise ValueError(f"the budget must be a positive number of MiB, not {budget_mib!r}")
    tell = progress or (lambda text: None)
    if report is None:
        tell("checking the whole model")
        report = pipeline.run(subject, options)
    results, notes = report.results, []
    if subject.ir:
        # A saved model no longer knows its PyTorch operations.
        tell("checking a new conversion")
        subject = replace(subject, ir=None)
        results = pipeline.run(subject, options).results
        report = Report(tuple({each.label: each for each in (*report.results, *results)}.values()), report.pairs)
    hunts = []
    for result in results:
        try:
            hunt = Hunt(_bench(subject, options, result, int(budget_mib * 2**20), tell), result)
            hunts.append(hunt)
            hunt.run()
            notes += [f"{result.label}: {note}" for note in hunt.notes]
        except Inconclusive as obstacle:
            notes.append(f"{result.label}: the model could not be taken apart, because {obstacle}")
    culprits = _merged(hunt.culprits for hunt in hunts)
    if culprits and report.ok:
        notes.append("With these inputs the outputs agree all the same. With others they may not.")
    return Findings(
        report,
        culprits,
        _merged(hunt.harmless for hunt in hunts),
        tuple(profile for hunt in hunts if (profile := hunt.profile()).layers),
        (*notes, *_lone_modes(report.results)),
    )


def _bench(subject: Subject, options: Options, result: Result, budget: int, tell: Progress) -> Bench:
    if result.stage is Stage.REFERENCE:
        raise Inconclusive("eager PyTorch gives nothing to compare with.")
    if result.stage is Stage.CAPTURE:
        raise Inconclusive(f"PyTorch's own {result.mode} fails, before any device is involved.")
    if result.status is Status.SKIPPED:
        raise Inconclusive("the device computed none of it.")
    tell(f"{result.label}: taking the model apart")
    parcel = pipeline.pack(subject)
    # A device that needs no capture still needs a graph to be searched, and any will do.
    for mode in [result.mode] if result.mode in MODES else ["export", "trace"]:
        outcome = worker.run(study, parcel, mode, options.shapes == "dynamic", timeout=options.timeout)
        if not outcome.failure:
            graph, sizes = outcome.value
            # Tracing a piece of a scripted graph keeps its nodes as they are.
            narrowed = replace(options, modes=("trace" if mode == "script" else mode,), devices=(result.device,))
            return Bench(graph, sizes, subject, narrowed, budget, lambda text: tell(f"{result.label}: {text}"))
    raise Inconclusive(outcome.message.removeprefix("NotImplementedError: "))


def _merged(lists: Iterable[list[Culprit]]) -> list[Culprit]:
    """One entry for an operation that fails in several modes or on several devices."""
    merged: dict[object, Culprit] = {}
    for culprits in lists:
        earlier: Counter[object] = Counter()
        for culprit in sorted(culprits, key=lambda each: each.depth):
            name = (culprit.module_path, *culprit.op.split(".")[:2], culprit.status, culprit.kind)
            earlier[name] += 1
            known = merged.get(key := (name, earlier[name]), culprit)
            merged[key] = replace(known, steps=known.steps | culprit.steps, source=known.source or culprit.source)
    return sorted(merged.values(), key=lambda culprit: culprit.depth)


def _lone_modes(results: Sequence[Result]) -> list[str]:
    notes = []
    for device in dict.fromkeys(result.device for result in results):
        bad = [result.mode for result in results if result.device == device and result.status.failed]
        good = [result.mode for result in results if result.device == device and result.status is Status.PASS]
        if bad == ["ir"] and good:
            notes.append(
                f"On {device} only the saved model is wrong, and a new conversion agrees with eager. "
                "It was made from other weights or other code, or was changed afterwards."
            )
        elif bad and good:
            notes.append(f"On {device} it fails only with {' and '.join(bad)}. With {' and '.join(good)} it is right.")
    return notes
