"""`locate`: a check, then a search for each of its results."""

import contextlib
import functools
import math
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from numbers import Real

from layer_tests.check import checking
from layer_tests.check.arguments import CheckRequest, Progress, request_of, taking
from layer_tests.check.batch import Checked
from layer_tests.check.checking import checked_for_search
from layer_tests.check.loss import has_defect
from layer_tests.engine.backends.openvino_devices import OF_PRECISION, without
from layer_tests.engine.backends.registry import backend_of
from layer_tests.engine.model_file import ModelFile
from layer_tests.engine.references import pack
from layer_tests.graph import family
from layer_tests.inputs.workload import Workload
from layer_tests.locate import saved
from layer_tests.locate.baked import baked_culprit
from layer_tests.locate.culprits import CulpritSearch
from layer_tests.locate.findings import Culprit, Findings, Ranking
from layer_tests.locate.reading import taken_apart
from layer_tests.locate.runner import Inconclusive, SubgraphRunner
from layer_tests.locate.sixteen_bits import search as sixteen_bits
from layer_tests.options import Options
from layer_tests.results.result import Result, Stage, Status
from layer_tests.saved_model.examination import Examination


@taking(request_of)
def locate(request: CheckRequest) -> Findings:
    """The operations of `module` that a device gets wrong, even when they are fed right inputs."""
    budget_mib, tell = request.budget_mib, request.progress or (lambda text: None)
    require_budget(budget_mib)
    tell("checking the whole model")
    found = checked_for_search(request.data, request.options, request.other_inputs, tell)
    return search(found, request.options, budget_mib, tell)


def require_budget(budget_mib: float) -> None:
    if not isinstance(budget_mib, Real) or not 0 < budget_mib < math.inf:
        raise ValueError(f"the budget must be a positive number of MiB, not {budget_mib!r}")


def search(found: Checked, options: Options, budget_mib: float, tell: Progress) -> Findings:
    """`locate`, once the check has been made."""
    if found.parts:
        models = [part for part in found.parts if part.examinations]
        # Beside a defect, what the sound parts lose is of no interest yet.
        defective = [part for part in models if any(map(has_defect, part.report.results))]
        each_part = [search(part, options, budget_mib, tell) for part in defective or models]
        listed = (each.name for each in fields(Findings) if each.name != "report")
        joined = {name: functools.reduce(operator.add, (getattr(each, name) for each in each_part)) for name in listed}
        return Findings(found.report, **joined)
    report, workload, budget = found.report, found.workload, int(budget_mib * 2**20)
    results = [_of_defects(each, found) for each in report.results if each.label not in found.examinations]
    notes = [f"The search is on the worst input, {found.input_name}."] * bool(found.input_name)
    options, inside = replace(options, ir=None, max_loss=None, min_agreement=None, decode=None), []
    for examination in found.examinations.values():
        fresh = _new_conversion(examination, workload, options, tell)
        results += [each for each in fresh if each.status.failed]
        report = replace(report, results=(*report.results, *fresh))
        inside.append((examination, [each.label for each in fresh]))
    searches, baked = [], []
    for result in results:
        if culprit := baked_culprit(workload, options, result):
            baked.append([culprit])
        try:
            each = CulpritSearch(_runner(workload, options, result, budget, tell), result)
            searches.append(each)
            each.run()
            notes += [f"{result.label}: {note}" for note in each.notes]
        except Inconclusive as obstacle:
            notes += [] if culprit else [f"{result.label}: the model could not be taken apart, because {obstacle}"]
    culprits = _merged([*baked, *(each.culprits for each in searches)])
    rankings: list[Ranking] = []
    for examination, labels in inside:
        if not any(label in culprit.steps for culprit in culprits for label in labels):
            own = saved.search(examination, budget, tell)
            culprits, rankings, notes = [*culprits, *own.culprits], rankings + own.rankings, notes + own.notes
    culprits = _merged([each] for each in culprits) if len(inside) > 1 else culprits
    profiles = {each.label: each for each in (one.profile() for one in searches) if each.layers or each.not_finite}
    lowered = [
        sixteen_bits.search(shipped, label, tell)
        for label, shipped in found.shipped.items()
        if shipped.is_lowered and shipped.losses and (shipped.too_lossy or not options.default_load)
    ]
    culprits += _merged(each.culprits for each in lowered)
    profiles |= {profile.label: profile for each in lowered for profile in each.profiles}
    notes += [note for each in lowered for note in each.notes]
    if culprits and report.ok:
        notes.append("With these inputs the outputs agree all the same. With others they may not.")
    return Findings(
        report,
        culprits,
        _merged(each.harmless for each in searches),
        tuple(profiles.values()),
        (*notes, *_lone_modes(report.results)),
        tuple(rankings),
    )


def _of_defects(result: Result, found: Checked) -> Result:
    """A model that fails only by its loss is searched as the sound one that it is in FP32."""
    shipped = found.shipped.get(result.label)
    return replace(result, status=Status.PASS, precision="FP32") if shipped and shipped.losses else result


def _new_conversion(examination: Examination, workload: Workload, options: Options, tell: Progress) -> list[Result]:
    """Its results, where they agree with eager or fail as the saved model does. Then OpenVINO is at fault."""
    wrong = examination.verdict
    if not examination.has_wrong_graph or examination.stepped or examination.steps is not None:
        return []
    if wrong.stage in (Stage.REFERENCE, Stage.CONVERT) or isinstance(workload.module, ModelFile):
        return []
    tell("checking a new conversion")

    def alike(result: Result) -> bool:
        errors = sorted([result.max_error or 0, wrong.max_error or 0])
        return result.status is wrong.status and errors[1] <= 2 * errors[0]

    results = checking.run(workload, _pinned(replace(options, devices=(wrong.device,)), wrong)).results
    return [each for each in results if each.status is Status.PASS or alike(each)]


def _runner(workload: Workload, options: Options, result: Result, budget: int, tell: Progress) -> SubgraphRunner:
    if result.stage is Stage.REFERENCE:
        raise Inconclusive("eager PyTorch gives nothing to compare with.")
    if result.stage is Stage.CAPTURE:
        raise Inconclusive(f"PyTorch's own {result.mode} fails, before any device is involved.")
    if result.status is Status.SKIPPED:
        raise Inconclusive("the device computed none of it.")
    tell(f"{result.label}: taking the model apart")
    payload = pack(workload)
    captures = backend_of(result.device)(result.device).captures(options)
    capture = next(each for each in captures if each.mode == result.mode)

    def runner(mode: str) -> SubgraphRunner:
        graph, sizes = taken_apart(payload, mode, options)
        narrowed = _pinned(replace(options, modes=(capture.parts_mode or mode,), devices=(result.device,)), result)
        return SubgraphRunner(graph, sizes, workload, narrowed, budget, lambda text: tell(f"{result.label}: {text}"))

    *preferred, last = capture.graph_modes
    for mode in preferred:
        with contextlib.suppress(Inconclusive):
            return runner(mode)
    return runner(last)


def _pinned(options: Options, result: Result) -> Options:
    """To the precision that ran. That is FP32, unless the model stops only in 16 bits."""
    return replace(options, precision=result.precision, config=without(options.config, OF_PRECISION))


def _merged(lists: Iterable[list[Culprit]]) -> list[Culprit]:
    """One entry for an operation that fails in several modes or on several devices."""
    merged: dict[object, Culprit] = {}
    for culprits in lists:
        earlier: Counter[object] = Counter()
        for culprit in _one_for_each_line(culprits):
            name = (culprit.module_path, family(culprit.op), culprit.status, culprit.kind)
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
