"""Attempts in each capture mode, first with free sizes and then with fixed ones, until one passes."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from layer_tests.check import loss
from layer_tests.check.arguments import Progress
from layer_tests.check.other_inputs.sizes import Edge
from layer_tests.engine import worker
from layer_tests.engine.backends.base import Backend
from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.backends.openvino_devices import OF_PRECISION, without
from layer_tests.engine.references import EagerReference
from layer_tests.fix import files
from layer_tests.fix.attempt import Attempt
from layer_tests.fix.bounds import Bounds, bounds_for
from layer_tests.fix.clock import Clock, OutOfTime
from layer_tests.fix.converted import ReadBack, Shapes, ports_of
from layer_tests.fix.fresh import fresh_calls
from layer_tests.fix.goal import Goal
from layer_tests.fix.outcome import Action, Fixed, Rewrite, Timing
from layer_tests.fix.precision import Lowered, within_limit
from layer_tests.fix.search import Experience
from layer_tests.graph import family
from layer_tests.graph.dependence import branches_on_values
from layer_tests.graph.provenance import Source
from layer_tests.inputs.workload import Workload
from layer_tests.locate.findings import Culprit, Operation
from layer_tests.options import Options
from layer_tests.results.result import Report, Stage, Status
from layer_tests.support import scratch

# Another mode changes every layer. Up to this many operations that is a small change, and beyond it a last resort.
_SMALL = 50
_NOTHING_HELPED = "Neither another capture mode nor fixed sizes helped."
_INT32 = "A culprit needs integers past 2**31, and OpenVINO's CPU computes int64 as int32."
_Entry = TypeVar("_Entry", Rewrite, Culprit)


def rewritten(workload: Workload, options: Options, tell: Progress, budget: float | None = None) -> Fixed:
    """For one mode and one device of OpenVINO."""
    with scratch.folder() as folder:
        return _Mending(workload, options, folder, Clock(tell, budget)).run()


class _Mending:
    def __init__(self, workload: Workload, options: Options, folder: Path, clock: Clock) -> None:
        self._workload, self._shipped, self._folder = workload, options, folder
        self._clock, self._tell = clock, clock.tell
        exact, _ = loss.split(OpenVino.of(options.devices[0], options), options)
        config = without(exact.config, OF_PRECISION)
        self._options = replace(options, devices=(exact.device,), precision="FP32", config=config)
        self._options = replace(self._options, max_loss=None, min_agreement=None)
        """For the defects, which are mended first."""
        self._experience: dict[bool, Experience] = defaultdict(Experience)
        self._unbounded: list[str] = []
        """Why attempts that passed could not be made to refuse the sizes at which they are wrong."""
        self._is_late = False
        self._known_bounds: dict[Path, Bounds] = {}
        self._tell("making fresh inputs")
        self._fresh = fresh_calls(workload, options)

    def run(self) -> Fixed:
        first = self._attempt(self._goal(self._options.shapes), self._options.modes[0])
        if first.result.stage is Stage.REFERENCE:
            return Fixed(Report((first.result,)))
        if call := first.revealing_call():
            self._fresh = replace(self._fresh, revealing=call)
            first = self._attempt(self._goal(self._options.shapes), first.mode)
        self._clock.begin_search()
        try:
            attempt = next((each for each in self._attempts(first) if each.ok and self._bounds(each).holds), None)
        except OutOfTime:
            return self._out_of_time(first)
        if attempt:
            bounds, script = self._bounds(attempt), None
            with contextlib.suppress(OutOfTime):
                script = self._scripted(attempt) if any(edge.line for edge in bounds.edges) else None
            self._clock.end_search()
            return (
                self._success(first, script, Bounds(), bounds.edges)
                if script
                else self._success(first, attempt, bounds)
            )
        self._clock.end_search()
        if self._unbounded:
            return Fixed(Report((first.result.ending(Status.WRONG_VALUE, Stage.COMPARE, self._unbounded[0]),)))
        obstacles = (each for experience in self._experience.values() for each in experience.obstacles)
        notes = [*first.notes, *obstacles, _INT32 if first.exceeds_int32 else _NOTHING_HELPED]
        rewrites, unmended = _counted(first.rewrites), _counted([*first.baked, *first.unmended])
        return Fixed(Report((first.result,)), None, rewrites, unmended, notes=tuple(dict.fromkeys(notes)))

    def _out_of_time(self, first: Attempt) -> Fixed:
        """The last resort takes only one more check."""
        note = f"The search was ended after its budget of {self._clock.budget:.0f} s. Give it more with --budget."
        self._clock.end_search()
        self._is_late = True
        may_be_fixed = self._options.shapes == "dynamic" and self._workload.one_shape and not first.hopeless
        if may_be_fixed and (static := self._attempt(self._goal("static"), first.mode)).ok:
            fixed = self._success(first, static, Bounds())
            return replace(fixed, notes=(*fixed.notes, note))
        result = first.result if first.result.status.failed else first.first_result
        return Fixed(Report((result,)), None, _counted(first.rewrites), _counted(first.pending), notes=(note,))

    def _attempts(self, first: Attempt) -> Iterator[Attempt]:
        """The least invasive first. One may come twice: as it is, and then rewritten."""
        yield first
        modes = [first.mode, *(mode for mode in ("trace", "export") if mode != first.mode)]
        if first.mode != "trace" and (first.graph is None or branches_on_values(first.graph)):
            # Only a graph can tell that tracing would lose no branch.
            modes = [mode for mode in modes if mode != "trace" or self._exports(first)]
        in_mode = functools.cache(lambda mode: first if mode == first.mode else self._attempt(first.goal, mode))
        if first.graph is None or len(first.graph.steps) <= _SMALL:
            yield from map(in_mode, modes)
        for attempt in map(in_mode, modes):
            attempt.mend()
            yield attempt
            if attempt.exceeds_int32:
                return
        hopeful = [attempt for attempt in map(in_mode, modes) if not attempt.hopeless]
        if hopeful and first.mode != "script" and (self._unbounded or first.baked or not first.culprits):
            # The capture is at fault, and only a script keeps the module's branches and loops.
            in_mode("script").mend()
            yield in_mode("script")
        if self._options.shapes == "static":
            return
        if shapes := _unchanging_sizes(first.goal.workload):
            yield from (attempt.narrowed(shapes) for attempt in hopeful)
        if hopeful and self._workload.one_shape:
            goal = self._goal("static")
            for attempt in (self._attempt(goal, each.mode) for each in hopeful):
                attempt.mend()
                yield attempt

    def _bounds(self, attempt: Attempt) -> Bounds:
        if attempt.path not in self._known_bounds:
            self._clock.announce("trying other sizes")
            self._known_bounds[attempt.path] = bounds = bounds_for(attempt.goal, self._workload, attempt.path)
            self._unbounded += [] if bounds.holds else [bounds.refusal(self._workload)]
        return self._known_bounds[attempt.path]

    def _scripted(self, attempt: Attempt) -> Attempt | None:
        """A script keeps the lines that decide by a size, and may need no bounds."""
        if attempt.mode == "script":
            return None
        script = self._attempt(attempt.goal, "script")
        script.mend()
        return script if script.ok and not self._bounds(script).edges else None

    def _exports(self, first: Attempt) -> bool:
        """Export refuses to decide by values, unless the module says so with `torch.cond` or the like."""
        graph = None if first.graph else self._attempt(self._goal("static", given=1), "export").graph
        return graph is not None and not branches_on_values(graph)

    def _attempt(self, goal: Goal, mode: str) -> Attempt:
        return Attempt(goal, mode, self._folder, self._experience[mode == "export"], self._tell)

    def _goal(self, shapes: str, given: int | None = None) -> Goal:
        own = self._workload.calls[:given]
        sizes = self._fresh.sizes if shapes == "dynamic" else None
        made = [("values", self._fresh.values), ("values", self._fresh.revealing), ("sizes", sizes)]
        fresh = [(kind, call) for kind, call in made if call]
        return Goal.of(replace(self._workload, calls=own), fresh, replace(self._options, shapes=shapes))

    def _success(self, first: Attempt, attempt: Attempt, bounds: Bounds, kept: Sequence[Edge] = ()) -> Fixed:
        """`kept` are the sizes at which the other modes go wrong."""
        whole: list[tuple[Action, str]] = []
        if attempt.mode != first.mode:
            whole.append((Action.MODE, f"The model is captured with {attempt.mode} in place of {first.mode}."))
        if attempt.goal is not first.goal:
            whole.append((Action.STATIC, f"The model has fixed sizes, and takes only {_inputs(attempt.goal)}."))
        rewrites = [*attempt.rewrites]
        if whole:
            rewritten = {(each.module_path, family(each.op), each.source) for each in attempt.rewrites}
            culprits = first.pending if self._is_late else first.culprits or first.baked
            causes: list[Operation] = [c for c in culprits if (c.module_path, family(c.op), c.source) not in rewritten]
            causes += [] if causes else [Operation("", "python.size", Source(e.line)) for e in kept[:1] if e.line]
            rewrites += [each for action, text in whole for each in _on_behalf(causes, action, text)]
        rewrites += bounds.rewrites(self._workload)
        proved = replace(attempt.goal.workload, calls=tuple(filter(bounds.admit, attempt.goal.workload.calls)))
        lowered = self._lowered(attempt, proved)
        notes = (*self._notes(attempt.goal), *bounds.notes, *lowered.notes)
        if lowered.result.status is not Status.PASS:
            return Fixed(Report((lowered.result,)), None, _counted(rewrites), notes=notes)
        rewrites += lowered.rewrites
        timing = self._timing(first, attempt, lowered) if rewrites else None
        if lowered.rewrites and lowered.backend and lowered.backend.predicts:
            notes += (
                f"{lowered.backend.device} cannot compute in {lowered.backend.precision}, so that was not timed.",
            )
        shipped = replace(
            self._shipped, shapes=attempt.goal.options.shapes, config={**self._shipped.config, **lowered.config}
        )
        model, save = bounds.applied(files.read(lowered.path), proved), functools.partial(files.save, proved, shipped)
        return Fixed(
            Report((lowered.result,)), model, _counted(rewrites), [], timing, notes, save, dict(lowered.config)
        )

    def _lowered(self, attempt: Attempt, proved: Workload) -> Lowered:
        options, job = self._shipped, attempt.goal.job
        if options.has_default_limit and not loss.split(OpenVino.of(options.devices[0], options), options)[1]:
            return Lowered(attempt.path, attempt.result)
        if len(proved.calls) < len(attempt.goal.workload.calls):
            reference = EagerReference(proved, job.timeout, same_draws=True)
            job = replace(job, payload=reference.payload, reference=reference)
        ports = ports_of(proved.module, proved.calls[0])
        capture = ReadBack(attempt.mode, path=str(attempt.path), layout=attempt.goal.layout, ports=ports)
        lowered = within_limit(replace(job, capture=capture), options, self._tell)
        result = replace(
            lowered.result, device=options.devices[0], ops=attempt.result.ops, plain_call=attempt.result.plain_call
        )
        return replace(lowered, result=result.noting(*attempt.result.notes))

    def _timing(self, first: Attempt, attempt: Attempt, lowered: Lowered) -> Timing | None:
        self._tell("timing the model")
        call, exact = self._workload.calls[0], attempt.goal.job.backend
        tensors = [call.tensors[port.position] for port in ports_of(self._workload.module, call)]
        real = lowered.backend if lowered.backend and not lowered.backend.predicts else None
        runs: dict[str, tuple[Path, Backend]] = {"after": (lowered.path, exact if lowered.config else real or exact)}
        if first.first_result.status is Status.PASS or first.first_result.status.wrong:
            runs["before"] = first.first_path, real or exact
        if lowered.rewrites and real:
            runs |= {"in_fp32": (attempt.path, exact), "in_16_bits": (attempt.path, real)}
        elif lowered.rewrites and not first.first_result.status.wrong and first.first_path == attempt.path:
            return None
        outcome = worker.run(
            files.inference_seconds, [*runs.values()], tensors, timeout=self._options.timeout, confirm_crash=False
        )
        if outcome.failure:
            return None
        seconds = dict(zip(runs, outcome.value, strict=True))
        return Timing(seconds.pop("before", None), **seconds)

    def _notes(self, goal: Goal) -> tuple[str, ...]:
        tensors = self._workload.calls[0].tensors
        has_free_sizes = goal.options.shapes == "dynamic" and any(x.dim() for x in tensors)
        wanted = ["values"] * bool(tensors) + ["sizes"] * has_free_sizes
        unproved = " and ".join(kind for kind in wanted if kind not in goal.fresh)
        if unproved and (obstacle := self._fresh.obstacle):
            return (f"Only your inputs were checked, because the search for other {unproved} failed: {obstacle}",)
        return (f"No other {unproved} were found that eager takes, so only yours were checked.",) * bool(unproved)


def _unchanging_sizes(workload: Workload) -> Shapes | None:
    """The sizes that no call changes, such as those of channels. None if that is all of them, or none."""
    columns = zip(*(call.tensors for call in workload.calls), strict=True)
    sizes = [zip(*(x.shape for x in column), strict=True) for column in columns]
    shapes = tuple(tuple(each[0] if len(set(each)) == 1 else -1 for each in dims) for dims in sizes)
    return shapes if not workload.one_shape and any(size >= 0 for shape in shapes for size in shape) else None


def _counted(entries: Sequence[_Entry]) -> list[_Entry]:
    """A graph has an operation once for each round of a loop."""
    lines: dict[object, list[_Entry]] = defaultdict(list)
    for each in entries:
        lines[each if isinstance(each, Rewrite) else (each.span, each.status)].append(each)
    return [replace(alike[0], times=len(alike)) for alike in lines.values()]


def _on_behalf(causes: Sequence[Operation], action: Action, text: str) -> list[Rewrite]:
    named = [Rewrite(each.module_path, each.op, each.source, action, text) for each in causes]
    return named or [Rewrite("", "", Source(), action, text)]


def _inputs(goal: Goal) -> str:
    call = goal.workload.calls[0]
    shapes = goal.shapes or [x.shape for x in call.tensors]
    ports = ports_of(goal.workload.module, call)
    return ", ".join(f"{port.name}{list(shapes[port.position])}".replace("-1", "?") for port in ports)
