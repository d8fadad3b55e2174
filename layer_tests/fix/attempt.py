"""Mending in one capture mode, with one choice of shapes: locate, rewrite, check, and again."""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from layer_tests.check.arguments import Progress
from layer_tests.check.other_inputs.search import Scope
from layer_tests.check.other_inputs.search import search as other_inputs
from layer_tests.engine.capture import capture_for
from layer_tests.engine.job import execute, in_pytorch
from layer_tests.engine.references import pack
from layer_tests.engine.worker.payload import Payload
from layer_tests.fix.converted import Converted, ReadBack, Rewritten, Shapes, ports_of, rewritten_in_eager
from layer_tests.fix.goal import Goal
from layer_tests.fix.outcome import Action, Rewrite
from layer_tests.fix.search import Experience, Repair, RewriteSearch, runner_for
from layer_tests.graph import Graph, Step, Tap
from layer_tests.graph.cutting import together
from layer_tests.graph.dependence import dependences
from layer_tests.graph.editing import edited
from layer_tests.graph.provenance import Source
from layer_tests.inputs.workload import Call, Workload
from layer_tests.locate.baked import baked_culprit
from layer_tests.locate.culprits import CulpritSearch
from layer_tests.locate.findings import Culprit
from layer_tests.locate.reading import taken_apart
from layer_tests.locate.runner import Inconclusive, SubgraphRunner
from layer_tests.results.result import Result, Stage, Status

_MOST_ROUNDS, _SEARCHED = 6, 3
_WRAPPED = "The model is captured without gradients, through a wrapper that takes and returns flat tensors."
_AS_REAL = "A complex output is given as real and imaginary parts in a last dimension, since OpenVINO cannot return it."


class Attempt:
    def __init__(self, goal: Goal, mode: str, folder: Path, experience: Experience, tell: Progress) -> None:
        self.goal, self.mode = goal, mode
        self._experience, self._tell = experience, lambda text: tell(f"{mode}, {goal.options.shapes} shapes: {text}")
        self._paths = (folder / f"{mode}-{id(self)}-{number}.xml" for number in itertools.count())
        self._capture = capture_for(mode, goal.options.shapes)
        self._options = replace(goal.options, modes=(self._capture.parts_mode or mode,))
        self._calls = tuple(Call(tuple(call.tensors), {}) for call in goal.workload.calls)
        self._ports = ports_of(goal.workload.module, goal.workload.calls[0])
        self.rewrites: list[Rewrite] = []
        self.unmended: list[Culprit] = []
        self.notes: list[str] = []
        self.hopeless = False
        """It lacks an operation that no rule replaces, which other shapes cannot change."""
        self.exceeds_int32 = False
        """So does a culprit, which no mode changes either."""
        self._edited: Graph | None = None
        self._warned: tuple[str, ...] | None
        """The lines of which the tracer warned in the last check, if that ran to its end."""
        self.path = self.first_path = next(self._paths)
        self.result = self.first_result = self._as_it_is()

    @property
    def ok(self) -> bool:
        return self.result.status is Status.PASS

    @cached_property
    def graph(self) -> Graph | None:
        """As it was captured."""
        return self._read and self._read[0]

    @cached_property
    def culprits(self) -> list[Culprit]:
        """Of the model as it is."""
        return [culprit for culprit, _ in self._first_found]

    @property
    def pending(self) -> list[Culprit]:
        """Those that have been found so far and not rewritten. It searches no further."""
        rewritten = {(each.module_path, each.source) for each in self.rewrites}
        found = (each for each, _ in vars(self).get("_first_found", ()))
        return [each for each in found if (each.module_path, each.source) not in rewritten]

    @cached_property
    def baked(self) -> list[Culprit]:
        """The Python code whose outcome the capture has fixed, if other inputs show that."""
        return list(filter(None, [baked_culprit(self.goal.workload, self.goal.options, self.result)]))

    def revealing_call(self) -> Call | None:
        """Values for which the capture is wrong, because Python has read the example's. Fresh ones can be too alike."""
        reference, warned = self.goal.reference, self._warned
        # Models often avoid a read while they are traced.
        reads = [line for line, warns in reference.known.reads.items() if warned is None or line in warned or not warns]
        if not (reads and self._capture.bakes_values) or self.result.stage is Stage.CAPTURE:
            return None
        found = other_inputs(in_pytorch(replace(self.goal.job, capture=self._capture)), Scope(values=True)).values
        return found.call if found else None

    def mend(self) -> None:
        if self.ok or (graph := self.graph) is None:
            return
        found = self._first_found
        if not found and self.result.plain_call:
            self._check(graph)
            self.rewrites += [Rewrite("", "", Source(), Action.MODE, _WRAPPED)] * self.ok
        if self.goal.is_complex:
            self.rewrites.append(Rewrite("", "", Source(), Action.FORMULA, _AS_REAL, "torch.view_as_real(output)"))
            self._check(graph)
        try:
            for number in range(_MOST_ROUNDS):
                if self.ok:
                    break
                found = self._located(graph) if number else found
                mended = self._mended(graph, found)
                if mended is graph:
                    break
                self._check(graph := mended)
                if self.unmended and not self.result.status.wrong:
                    break
        except Inconclusive as obstacle:
            self.notes.append(f"The model could not be taken apart, because {obstacle}")
        if self.ok:
            self.unmended = []
            self._check_in_eager(graph)

    def narrowed(self, shapes: Shapes) -> "Attempt":
        """The model as it now is, with some of its sizes fixed."""
        other = copy.copy(self)
        other.goal, other.path = replace(self.goal, shapes=shapes), self.first_path
        if self._edited is None:
            other.path = next(self._paths)
            other.result = other._as_it_is()
        else:
            other._check(self._edited)
            if other.ok:
                other._check_in_eager(self._edited)
        return other

    def _as_it_is(self) -> Result:
        self._tell("checking the whole model")
        capture = Converted(self.mode, plain=True, inner=self._capture, in_memory=True)
        if (result := self._on_device(self.goal.job.payload, capture)).status is not Status.PASS:
            return result
        payload = pack(Workload(None, self._calls))
        read_back = ReadBack(self.mode, path=str(self.path), layout=self.goal.layout, ports=self._ports)
        saved = execute(replace(self.goal.job, payload=payload, capture=read_back)).result
        return result if saved.status is Status.PASS else saved.noting("It fails only once it is saved and read.")

    @cached_property
    def _read(self) -> tuple[Graph, dict[Tap, int]] | None:
        if self.result.stage in (Stage.REFERENCE, Stage.CAPTURE) or self._capture.graph_modes != (self.mode,):
            return None
        self._tell("taking the model apart")
        payload = pack(replace(self.goal.workload, calls=self.goal.workload.calls[: self.goal.given]))
        try:
            return taken_apart(payload, self.mode, self._options)
        except Inconclusive as obstacle:
            self.notes.append(f"The model could not be taken apart, because {obstacle}")
            return None

    @cached_property
    def _first_found(self) -> list[tuple[Culprit, tuple[Step, ...]]]:
        try:
            return self._located(*self._read) if self._read else []
        except Inconclusive as obstacle:
            self.notes.append(f"The model could not be taken apart, because {obstacle}")
            return []

    def _located(self, graph: Graph, sizes: dict[Tap, int] | None = None) -> list[tuple[Culprit, tuple[Step, ...]]]:
        """A few of the given inputs are searched first, since that is less work."""
        self._tell("locating")
        given, every = self.goal.given, range(len(self._calls))
        failing = (row.call for row in self.result.outputs if row.status.failed and row.call < given)
        few = sorted([*dict.fromkeys([0, *failing, *range(given)])][:_SEARCHED])
        for numbers in (few, every):
            self._searched = [self._calls[number] for number in sorted({*numbers, *every[given:]})]
            self._runner = runner_for(graph, [self._calls[n] for n in numbers], self._options, self._tell, sizes)
            search = CulpritSearch(self._runner, self.result, by_analogy=True)
            search.run()
            if search.culprits or len(numbers) == len(every):
                break
            sizes = None
        return [(each, search.spans[each.steps[self.result.label]]) for each in search.culprits or search.harmless]

    def _mended(self, graph: Graph, found: Sequence[tuple[Culprit, tuple[Step, ...]]]) -> Graph:
        """The same graph if nothing was rewritten."""
        cuts = [together(graph, steps) for _, steps in found]
        # With no budget, only the values that are asked for are kept.
        workload, repairs = Workload(None, tuple(self._searched)), dict[object, Repair]()
        runner = SubgraphRunner(graph, self._runner.sizes, workload, self._options, -1, self._tell)
        values, levels, mended = runner.values(tap for cut in cuts for tap in cut.feeds), dependences(graph), graph
        self.unmended = []
        for number, ((culprit, steps), cut) in enumerate(zip(found, cuts, strict=True), 1):
            place = culprit.module_path or "the model itself"
            self._tell(f"rewriting {culprit.op} in {place} ({number} of {len(found)})")
            calls = tuple(Call(tuple(values[tap][n] for tap in cut.feeds), {}) for n in range(len(workload.calls)))
            heads, options = (
                [graph.nodes[step.nodes[0]] for step in steps],
                replace(self._options, timeout=self._patience),
            )
            # Where something outside changes one of its tensors midway, its edits would not fit the whole graph.
            fits = cut.graph.inputs == tuple(tap.value for tap in cut.feeds)
            known = (levels, mended.unused, self._experience, self._tell)
            search = fits and RewriteSearch(cut.graph, heads, calls, options, *known)
            line = (culprit.status, culprit.line, len(steps))
            if search and (repair := search.like(repairs.get(line)) or search.repair(culprit.status)):
                repairs[line] = repair
                mended = edited(mended, repair.edits)
                self.rewrites += repair.rewrites
            else:
                self.unmended.append(culprit)
                self.hopeless |= bool(search and search.hopeless)
                self.exceeds_int32 |= bool(search and search.exceeds_int32)
        return mended

    @property
    def _patience(self) -> float:
        """Each candidate that hangs takes the whole limit, so that is cut to what the sound stages suggest."""
        first, timeout = self.first_result, self._options.timeout
        sound = sum(time for stage, time in first.times.items() if stage != first.stage)
        return min(timeout, 10 + 5 * sound) if first.status is Status.HANG else timeout

    def _check(self, graph: Graph) -> None:
        self._tell("checking the rewritten model")
        for suffix in (".xml", ".bin") if self.path != self.first_path else ():
            self.path.with_suffix(suffix).unlink(missing_ok=True)
        self.path, self._edited = next(self._paths), graph
        inner = capture_for(self._options.modes[0], self._options.shapes)
        capture = Converted(self.mode, inner=inner)
        payload = pack(Workload(Rewritten(graph), self._calls))
        self.result = self._on_device(payload, capture)

    def _on_device(self, payload: Payload[Workload], capture: Converted) -> Result:
        capture = replace(capture, dynamic=self._capture.dynamic, ports=self._ports, shapes=self.goal.shapes)
        capture = replace(capture, layout=self.goal.layout, path=str(self.path))
        job = replace(self.goal.job, payload=payload, capture=capture)
        execution = execute(job)
        result, self._warned = execution.result, execution.run.baked if execution.run.outputs else None
        return result

    def _check_in_eager(self, graph: Graph) -> None:
        """Two faults could cancel on the device, and a rewrite can change which tensors share memory."""
        if graph is self.graph:
            return
        result = rewritten_in_eager(self.goal.job, graph, self._calls, self.goal.layout)
        if result.status is not Status.PASS:
            note = "The rewritten model differs from the original in PyTorch itself."
            self.result = replace(result, mode=self.mode).noting(note)
