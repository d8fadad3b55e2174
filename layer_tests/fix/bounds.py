"""A mended model is made to refuse the sizes at which it would be wrong."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from layer_tests.check.other_inputs.search import Scope, search
from layer_tests.check.other_inputs.sizes import Edge, Range
from layer_tests.check.other_inputs.verdict import axis_name
from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.job import execute
from layer_tests.engine.references import EagerReference, pack
from layer_tests.fix.converted import ReadBack, bounded, ports_of
from layer_tests.fix.goal import Goal
from layer_tests.fix.outcome import Action, Rewrite
from layer_tests.graph.provenance import Source
from layer_tests.inputs.sizes import Axis, varying_axes
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Status


@dataclass(frozen=True)
class Bounds:
    edges: Sequence[Edge] = ()
    ranges: Mapping[Axis, Range] = field(default_factory=dict)
    holds: bool = True
    """The user's own inputs lie inside them, and the model is still right for those."""
    notes: tuple[str, ...] = ()

    def admit(self, call: Call) -> bool:
        return all(low <= call.tensors[at].shape[dim] <= high for (at, dim), (low, high) in self.ranges.items())

    def applied(self, model: Any, workload: Workload) -> Any:
        return bounded(model, ports_of(workload.module, workload.calls[0]), self.ranges)

    def rewrites(self, workload: Workload) -> list[Rewrite]:
        """One for each line."""
        found: dict[tuple[str, tuple[Axis, ...]], Rewrite] = {}
        for edge in self.edges:
            axes = edge.dimension.axes
            limits = " and ".join(self._limit(workload, each) for each in (axes, *([each] for each in edge.shared)))
            cause = "The capture keeps what this line decided from the example's size, so the" if edge.line else "The"
            text = f"{cause} {_fate(edge, workload)}. It now takes only {limits}, and refuses other sizes."
            rewrite = Rewrite("", "python.size" * bool(edge.line), Source(edge.line), Action.STATIC, text)
            found.setdefault((edge.line, axes), rewrite)
        return list(found.values())

    def refusal(self, workload: Workload) -> str:
        """Why the model cannot be given bounds."""
        edge = self.edges[0]
        cause = f" It keeps what {edge.line} decided from the example's size." * bool(edge.line)
        return f"The {_fate(edge, workload)}, and no range of sizes leaves that out and holds all of yours.{cause}"

    def _limit(self, workload: Workload, axes: Sequence[Axis]) -> str:
        low, high = self.ranges[axes[0]]
        sizes = f"from {low:,}" if high == math.inf else f"up to {high:,}" if low <= 1 else f"{low:,} to {high:,}"
        return f"{f'size {low:,}' if low == high else f'sizes {sizes}'} in {axis_name(workload, axes)}"


def bounds_for(goal: Goal, given: Workload, path: Path) -> Bounds:
    """For the model in `path`, which has passed `goal`."""
    if goal.options.shapes == "static":
        return Bounds()
    assert isinstance(goal.job.backend, OpenVino)
    saved = ReadBack("ir", path=str(path), layout=goal.layout, ports=ports_of(given.module, given.calls[0]))
    job = replace(goal.job, payload=pack(given), capture=saved)
    found = search(replace(job, backend=goal.job.backend.exact()), Scope(ranges={}, thorough=True))
    if not found.edges:
        return Bounds(notes=(f"The search for baked sizes did not end ({found.obstacle})",) * bool(found.obstacle))
    bounds = Bounds(found.edges, _ranges(found.edges, given.calls[0]))
    varying = varying_axes([x.shape for x in call.tensors] for call in given.calls)
    # A line that depends on two sizes has been tried along each of them, and not where both change.
    if not all(map(bounds.admit, given.calls)) or any(varying.intersection(edge.shared) for edge in found.edges):
        return replace(bounds, holds=False)
    reference = EagerReference(given, job.timeout, same_draws=True)
    again = replace(job, capture=replace(saved, ranges=tuple(bounds.ranges.items())), reference=reference)
    return replace(bounds, holds=execute(again).result.status is Status.PASS)


def _ranges(edges: Sequence[Edge], example: Call) -> dict[Axis, Range]:
    ranges: dict[Axis, Range] = {}

    def narrow(axis: Axis, low: int, high: float) -> None:
        before = ranges.get(axis, (0, math.inf))
        ranges[axis] = max(low, before[0]), min(high, before[1])

    for edge in edges:
        for axis, size in zip(edge.dimension.axes, edge.dimension.sizes_after(edge.right), strict=True):
            # Nothing is known of an empty input.
            narrow(axis, min(size, 1), size) if edge.wrong > 0 else narrow(axis, size, math.inf)
        for at, dim in edge.shared:
            narrow((at, dim), *[example.tensors[at].shape[dim]] * 2)
    return ranges


def _fate(edge: Edge, workload: Workload) -> str:
    size, name = edge.dimension.sizes_after(edge.wrong)[0], axis_name(workload, edge.dimension.axes)
    return f"model {'would' if edge.verdict else 'might'} be wrong at size {size:,} in {name}"
