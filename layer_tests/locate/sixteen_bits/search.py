"""Each line is put into 16 bits alone, and the few that explain the loss are named."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from layer_tests.check.loss import ShippedRun
from layer_tests.engine import progress
from layer_tests.engine.backends.base import Executable, RunInfo
from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.backends.sixteen_bits.nodes import kind, makers, reached
from layer_tests.engine.backends.sixteen_bits.rounding import DTYPES
from layer_tests.engine.backends.sixteen_bits.switchable import key_of
from layer_tests.engine.capture import Captured
from layer_tests.engine.job import execute
from layer_tests.engine.judge.intermediates import turns_not_finite
from layer_tests.engine.judge.values import relative_error
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.workload import Workload
from layer_tests.locate.findings import Culprit, Kind, Layer, Operation, Profile
from layer_tests.locate.sixteen_bits.trials import RoundingTrials, Site
from layer_tests.results.result import Status
from layer_tests.saved_model.words import percent

_MOST_LINES, _MOST_TRIED = 5, 32
# A line is named if it has this share of the loss. Errors add up in squares.
_LEAST_SHARE = 0.15
_JUMP, _JUMPS_NAMED = 3.0, 5


@dataclass
class Explanation:
    culprits: list[Culprit] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def search(shipped: ShippedRun, label: str, tell: Callable[[str], object]) -> Explanation:
    """For a run in 16 bits that gave outputs."""
    tell(f"{label}: measuring what each line loses in {shipped.precision}")
    job, limit = shipped.execution.job, shipped.limit if shipped.too_lossy else None
    # An input can be lost only because of those before it, so a model with state gets them all.
    chosen = None if shipped.execution.info.ranges is None else shipped.worst_call
    work = functools.partial(_explain, label, shipped.precision, limit, chosen, job.same_draws)
    execution = execute(replace(job, backend=OpenVino("CPU"), reference=None, model_work=work))
    failure = f"{label}: the loss could not be traced to a line, because {execution.result.message}"
    return execution.outcome.latest(Explanation) or Explanation(notes=[failure])


def _explain(
    label: str,
    precision: str,
    limit: float | None,
    call: int | None,
    same_draws: bool,
    payload: Payload[Workload],
    captured: Captured,
    executable: Executable,
    info: RunInfo,
) -> None:
    """In the worker. `limit` is given if it was exceeded."""
    workload = replace(payload.open().ready(), same_draws=same_draws)
    workload = workload if call is None else replace(workload, calls=(workload.calls[call],))
    trials = RoundingTrials(workload, captured, precision)
    if limit is not None and trials.loss(trials.all) < limit / 2:
        # The device rounds in places where a CPU does not.
        trials = RoundingTrials(workload, captured, precision, everything=True)
    found = Explanation(profiles=[_profile(trials, label)])
    if limit is not None:
        found.culprits, found.notes = _Blaming(trials, label, limit).run()
    progress.track(found)


class _Blaming:
    def __init__(self, trials: RoundingTrials, label: str, limit: float) -> None:
        self._trials, self._label, self._limit = trials, label, limit
        self._precision, self._type = trials.precision, torch.finfo(DTYPES[trials.precision])
        self._by_node = {site.tensor.output.get_node().get_name(): site for site in trials.sites}

    def run(self) -> tuple[list[Culprit], list[str]]:
        trials, lines = self._trials, defaultdict[object, list[Site]](list)
        if (total := trials.loss(trials.all)) < self._limit / 2:
            return [], [
                f"{self._label}: storing its tensors in {self._precision} loses only {percent(total)}. The rest comes "
                "from compression, or from how the device computes inside an operation."
            ]
        # What is out of range only because its inputs were says nothing new.
        for site in (each for each in trials.sites if not self._inherits(each)):
            lines[site.line].append(site)
        ranked = sorted(lines.values(), key=lambda sites: -self._loss(sites))
        squares = sum(self._loss(sites) ** 2 for sites in ranked if self._loss(sites) < math.inf)
        guilty = [sites for sites in ranked if self._loss(sites) == math.inf]
        for sites in ranked[len(guilty) :][:_MOST_LINES]:
            is_large = self._loss(sites) ** 2 >= _LEAST_SHARE * squares and self._loss(sites) > self._limit / 3
            guilty += [sites] if is_large or self._loss(sites) > max(self._limit, 0.1) else []
        rest = self._loss([site for sites in ranked if sites not in guilty for site in sites])
        culprits = sorted((self._culprit(sites, squares) for sites in guilty), key=lambda each: each.depth)
        if guilty and rest <= self._limit:
            return culprits, []
        subject = (
            f"Without those lines it still loses {percent(rest)}. No few lines explain that"
            if guilty
            else "No few lines explain the loss"
        )
        return culprits, [
            f"{self._label}: {subject}: this is drift, {self._precision}'s rounding adding up from layer to layer."
        ]

    def _loss(self, sites: Sequence[Site]) -> float:
        return self._trials.loss(frozenset(site.number for site in sites))

    def _overflows(self, site: Site) -> bool:
        return self._trials.largest(site) > self._type.max

    def _vanishes(self, site: Site) -> bool:
        sizes = site.values.sample.abs()
        return bool(sizes.any()) and float(sizes[sizes > 0].quantile(0.25)) < self._type.smallest_normal

    def _inherits(self, site: Site) -> bool:
        start = site.tensor.output.get_node()

        def before(node: Any) -> Any:
            return makers(node) if node is start or node.get_name() not in self._by_node else ()

        if not (site.tensor.is_result and self._overflows(site)):
            return False
        earlier = (self._by_node.get(name) for name in reached([start], before) if name != start.get_name())
        return any(each and self._overflows(each) and self._loss([each]) > self._limit for each in earlier)

    def _culprit(self, sites: Sequence[Site], squares: float) -> Culprit:
        loss = self._loss(sites)
        likely = sorted(sites, key=lambda each: not (self._overflows(each) or self._vanishes(each)))[:_MOST_TRIED]
        # Where large values cancel, a weight's last digits matter as much as theirs, and tell the reader less.
        worst = max(likely, key=lambda each: self._loss([each]) / (3 if each.tensor.is_constant else 1))
        places = {each.operation.module_path for each in likely if self._loss([each]) >= min(self._limit, loss / 4)}
        cost = "gives NaN or infinity" if loss == math.inf else f"loses {percent(loss)}"
        cost += f", and the line's share of the loss is {loss**2 / squares:.0%}" if loss < math.inf else ""
        is_range = self._overflows(worst) or self._vanishes(worst)
        return Culprit(
            **vars(worst.operation),
            kind=Kind.OVERFLOW if is_range else Kind.PRECISION,
            status=Status.WRONG_VALUE,
            message=f"{self._fate(worst)}\nWith only this line in {self._precision}, the model {cost}.",
            max_error=None,
            steps={self._label: worst.number},
            span=(worst.operation,),
            depth=worst.number / len(self._trials.sites),
            _write=_no_reproducer,
            times=max(1, len(places)),
        )

    def _fate(self, site: Site) -> str:
        largest, sizes, node = self._trials.largest(site), site.values.sample.abs(), site.tensor.output.get_node()
        usual = float(sizes[sizes > 0].median()) if sizes.any() else 0.0
        what = "its result" if site.tensor.is_result else "its constant" if site.tensor.is_constant else "its input"
        what = "its attention scores" if kind(node) == "ScaledDotProductAttention" and self._overflows(site) else what
        values = f"The values of {site.name or what}"
        if self._overflows(site):
            return f"{values} overflow: they reach {largest:.3g}, and {self._precision} ends at {self._type.max:g}."
        if self._vanishes(site):
            smallest = self._type.smallest_normal
            return (
                f"{values} vanish: they are about {usual:.2g} and at most {largest:.2g}. {self._precision} loses "
                f"digits below {smallest:.2g}, and has nothing below {smallest * self._type.eps:.2g}."
            )
        step = self._type.eps * 2.0 ** math.floor(math.log2(largest or 1))
        steps = f"{self._precision} has steps of {step:.2g}"
        return f"{values} lose digits that matter: they reach {largest:.5g}, where {steps}."


def _profile(trials: RoundingTrials, label: str) -> Profile:
    rounded, eps = trials.run(trials.all)[1][0], torch.finfo(DTYPES[trials.precision]).eps
    layers, not_finite, errors = list[Layer](), list[Layer](), dict[str, float]()
    for site in (each for each in trials.sites if not each.tensor.is_constant):
        exact, got, start = (
            site.values.sample,
            rounded[key_of(site.tensor.output)].sample,
            site.tensor.output.get_node(),
        )
        error = (relative_error(exact, got) or 0.0) if exact.shape == got.shape else 0.0
        earlier = reached(makers(start), lambda node: () if node.get_name() in errors else makers(node))
        growth, errors[start.get_name()] = error / max([eps, *(errors.get(name, 0) for name in earlier)]), error
        sizes, named = exact[(exact != 0) & (exact.abs() <= site.values.largest)].abs(), site.operation
        extent = (float(sizes.quantile(0.25)), site.values.largest) if len(sizes) else None
        layers.append(
            Layer(
                **vars(Operation(named.module_path, named.op, named.source)),
                step=site.number,
                error=error,
                growth=growth,
                range=extent,
            )
        )
        not_finite += layers[-1:] * turns_not_finite(exact, got)
    steep = sorted((each for each in layers if each.growth >= _JUMP), key=lambda each: -each.growth)[:_JUMPS_NAMED]
    jumps = tuple(sorted(steep, key=lambda each: each.step))
    return Profile(label, trials.precision, len(trials.sites), tuple(layers), jumps, tuple(not_finite))


def _no_reproducer() -> str:
    raise ValueError("OpenVINO has no defect here, so there is nothing for a bug report to show")
