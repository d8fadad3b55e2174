"""`locate`: a check, then a search for each of its results."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from layer_tests import pipeline, worker
from layer_tests.backends.registry import backend_of
from layer_tests.core.options import Options
from layer_tests.core.result import Report, Result, Stage, Status
from layer_tests.core.workload import Workload
from layer_tests.locate.baked import baked_culprit
from layer_tests.locate.culprits import CulpritSearch
from layer_tests.locate.findings import Culprit, Findings
from layer_tests.locate.reading import read_graph
from layer_tests.locate.runner import Inconclusive, SubgraphRunner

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
    workload = Workload.of(module, inputs, more_inputs)
    chosen: Any = pipeline.default_modes(module) if modes is None else modes
    named: Any = devices
    options = Options(chosen, named, precision, shapes, strict, rtol, atol, timeout)
    return search(workload, options, budget_mib, progress)


def search(
    workload: Workload,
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
        report = pipeline.run(workload, options)
    results, notes = report.results, []
    if options.ir:
        # A saved model no longer knows its PyTorch operations.
        tell("checking a new conversion")
        options = replace(options, ir=None)
        results = pipeline.run(workload, options).results
        report = Report(tuple({each.label: each for each in (*report.results, *results)}.values()), report.pairs)
    searches, baked = [], []
    for result in results:
        if culprit := baked_culprit(workload, options, result):
            baked.append([culprit])
        try:
            each = CulpritSearch(_runner(workload, options, result, int(budget_mib * 2**20), tell), result)
            searches.append(each)
            each.run()
            notes += [f"{result.label}: {note}" for note in each.notes]
        except Inconclusive as obstacle:
            notes += [] if culprit else [f"{result.label}: the model could not be taken apart, because {obstacle}"]
    culprits = _merged([*baked, *(each.culprits for each in searches)])
    if culprits and report.ok:
        notes.append("With these inputs the outputs agree all the same. With others they may not.")
    return Findings(
        report,
        culprits,
        _merged(each.harmless for each in searches),
        tuple(profile for each in searches if (profile := each.profile()).layers or profile.not_finite),
        (*notes, *_lone_modes(report.results)),
    )


def _runner(workload: Workload, options: Options, result: Result, budget: int, tell: Progress) -> SubgraphRunner:
    if result.stage is Stage.REFERENCE:
        raise Inconclusive("eager PyTorch gives nothing to compare with.")
    if result.stage is Stage.CAPTURE:
        raise Inconclusive(f"PyTorch's own {result.mode} fails, before any device is involved.")
    if result.status is Status.SKIPPED:
        raise Inconclusive("the device computed none of it.")
    tell(f"{result.label}: taking the model apart")
    payload = pipeline.pack(workload)
    captures = backend_of(result.device)(result.device).captures(options)
    capture = next(each for each in captures if each.mode == result.mode)
    for mode in capture.graph_modes:
        outcome = worker.run(read_graph, payload.open, mode, options.shapes, timeout=options.timeout)
        if not outcome.failure:
            graph, sizes = outcome.value
            narrowed = replace(options, modes=(capture.parts_mode or mode,), devices=(result.device,))
            return SubgraphRunner(
                graph, sizes, workload, narrowed, budget, lambda text: tell(f"{result.label}: {text}")
            )
    raise Inconclusive(outcome.message.removeprefix("NotImplementedError: "))


def _merged(lists: Iterable[list[Culprit]]) -> list[Culprit]:
    """One entry for an operation that fails in several modes or on several devices."""
    merged: dict[object, Culprit] = {}
    for culprits in lists:
        earlier: Counter[object] = Counter()
        for culprit in _one_for_each_line(culprits):
            name = (culprit.module_path, *culprit.op.split(".")[:2], culprit.status, culprit.kind)
            earlier[name] += 1
            known = merged.get(key := (name, earlier[name]), culprit)
            merged[key] = replace(known, steps=known.steps | culprit.steps, source=known.source or culprit.source)
    return sorted(merged.values(), key=lambda culprit: culprit.depth)


def _one_for_each_line(culprits: list[Culprit]) -> list[Culprit]:
    """In order. A graph has an operation once for each round of a loop."""
    lines: dict[object, Culprit] = {}
    for number, culprit in enumerate(sorted(culprits, key=lambda each: each.depth)):
        key = (culprit.span, culprit.status, culprit.kind) if culprit.source else number
        lines[key] = replace(lines[key], times=lines[key].times + 1) if key in lines else culprit
    return list(lines.values())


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
