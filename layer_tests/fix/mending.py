"""`fix`: attempts in each capture mode, first with free sizes and then with fixed ones, until one passes."""

import functools
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from layer_tests import pipeline, worker
from layer_tests.backends.openvino import OpenVino
from layer_tests.backends.registry import backend_of
from layer_tests.core.options import Options
from layer_tests.core.result import Report, Stage
from layer_tests.core.workload import Workload
from layer_tests.fix import files
from layer_tests.fix.attempt import Attempt, Goal
from layer_tests.fix.converted import ports_of
from layer_tests.fix.editing import branches_on_values
from layer_tests.fix.fresh import Fresh, fresh_calls
from layer_tests.fix.outcome import Action, Fixed, Rewrite, Timing
from layer_tests.fix.pieces import Experience
from layer_tests.locate.findings import Culprit
from layer_tests.locate.origin import Source
from layer_tests.locate.search import Progress
from layer_tests.pipeline.devices import resolve

# Another mode changes every layer. Up to this many operations that is a small change, and beyond it a last resort.
_SMALL = 50


def fix(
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
    progress: Progress | None = None,
) -> Fixed:
    """An OpenVINO model that computes what `module` does, with the operations that OpenVINO gets wrong rewritten.

    It takes the arguments of `check`, with one mode and one device, and:
        progress: is called with a line of text as each part of the work begins.
    """
    workload = Workload.of(module, inputs, more_inputs)
    chosen: Any = pipeline.default_modes(module) if modes is None else modes
    named: Any = devices
    return mend(workload, Options(chosen, named, precision, shapes, strict, rtol, atol, timeout), progress)


def mend(workload: Workload, options: Options, progress: Progress | None = None) -> Fixed:
    """`fix`, for arguments that are already in order."""
    options = replace(options, devices=resolve(options.devices))
    if len(options.modes) > 1 or len(options.devices) > 1:
        raise ValueError("fix makes one model, so it takes one mode and one device")
    if backend_of(options.devices[0]) is not OpenVino:
        raise ValueError(f"fix makes an OpenVINO model, and {options.devices[0]} is no device of OpenVINO")
    if options.ir:
        raise ValueError("fix converts the module itself, and takes no saved model")
    with tempfile.TemporaryDirectory(prefix="layer-tests-") as folder:
        return _Mending(workload, options, Path(folder), progress or (lambda text: None)).run()


class _Mending:
    def __init__(self, workload: Workload, options: Options, folder: Path, tell: Progress) -> None:
        self._workload, self._options, self._folder, self._tell = workload, options, folder, tell
        self._experience: dict[bool, Experience] = defaultdict(Experience)
        tell("making fresh inputs")
        self._fresh = self._fresh_calls()

    def run(self) -> Fixed:
        first = self._attempt(self._goal(self._options.shapes), self._options.modes[0])
        if first.result.stage is Stage.REFERENCE:
            return Fixed(Report((first.result,)))
        for attempt in self._attempts(first):
            if attempt.ok:
                return self._success(first, attempt)
        notes = [*first.notes, "Neither another capture mode nor fixed sizes helped."]
        return Fixed(Report((first.result,)), None, first.rewrites, first.unmended, notes=tuple(dict.fromkeys(notes)))

    def _attempts(self, first: Attempt) -> Iterator[Attempt]:
        """The least invasive first. One may come twice: as it is, and then rewritten."""
        yield first
        modes = [first.mode, *(mode for mode in ("trace", "export") if mode != first.mode)]
        if first.mode != "trace" and (first.graph is None or branches_on_values(first.graph)):
            # Only a graph can tell that tracing would lose no branch.
            modes = [mode for mode in modes if mode != "trace" or self._exports(first)]
        attempt_at = functools.cache(lambda level, mode: self._attempt(goals[level], mode))
        goals = [first.goal]
        if first.graph is None or len(first.graph.steps) <= _SMALL:
            yield from (attempt_at(0, mode) for mode in modes[1:])
        for level in range(3):
            for mode in list(modes) if level < len(goals) else ():
                attempt = first if (level, mode) == (0, first.mode) else attempt_at(level, mode)
                if not attempt.ok:
                    attempt.mend()
                yield attempt
                if attempt.hopeless:
                    modes.remove(mode)
            if not level and modes:
                if not first.culprits and first.mode != "script":
                    # The capture is at fault, and only a script keeps the module's branches and loops.
                    yield attempt_at(0, "script")
                goals += self._with_fixed_sizes(first.goal)

    def _exports(self, first: Attempt) -> bool:
        """Export refuses to decide by values, unless the module says so with `torch.cond` or the like."""
        graph = None if first.graph else self._attempt(self._goal("static", given=1), "export").graph
        return graph is not None and not branches_on_values(graph)

    def _attempt(self, goal: Goal, mode: str) -> Attempt:
        return Attempt(goal, mode, self._folder, self._experience[mode == "export"], self._tell)

    def _fresh_calls(self) -> Fresh:
        # Export takes a size of 1 for a constant.
        settings = self._options.shapes == "dynamic", self._options.modes != ("export",)
        payload = pipeline.pack(self._workload)
        # Eager itself can crash on integers that it does not expect.
        for new_integers in (True, False):
            timeout = self._options.timeout
            outcome = worker.run(
                fresh_calls, payload.open, *settings, new_integers, timeout=timeout, confirm_crash=False
            )
            if not outcome.failure:
                return outcome.value  # type: ignore[no-any-return]
        return Fresh()

    def _goal(self, shapes: str, given: int | None = None) -> Goal:
        own = self._workload.calls[:given]
        fresh = filter(None, [self._fresh.values, self._fresh.sizes if shapes == "dynamic" else None])
        workload, options = replace(self._workload, calls=(*own, *fresh)), replace(self._options, shapes=shapes)
        return Goal(workload, len(own), options, *pipeline.jobs(workload, options))

    def _with_fixed_sizes(self, goal: Goal) -> Iterator[Goal]:
        """First only the sizes that no call changes, such as those of channels. Then all."""
        if goal.options.shapes == "dynamic" and not goal.workload.one_shape:
            columns = zip(*(call.tensors for call in goal.workload.calls), strict=True)
            sizes = [zip(*(x.shape for x in column), strict=True) for column in columns]
            shapes = tuple(tuple(each[0] if len(set(each)) == 1 else -1 for each in dims) for dims in sizes)
            if any(size >= 0 for shape in shapes for size in shape):
                yield replace(goal, shapes=shapes)
        if goal.options.shapes == "dynamic" and self._workload.one_shape:
            yield self._goal("static")

    def _success(self, first: Attempt, attempt: Attempt) -> Fixed:
        whole: list[tuple[Action, str]] = []
        if attempt.mode != first.mode:
            whole.append((Action.MODE, f"The model is captured with {attempt.mode} in place of {first.mode}."))
        if attempt.goal is not first.goal:
            whole.append((Action.STATIC, f"The model has fixed sizes, and takes only {_inputs(attempt.goal)}."))
        rewrites = [*attempt.rewrites]
        if whole:
            rewritten = {(each.module_path, *each.op.split(".")[:2], each.source) for each in attempt.rewrites}
            causes = [c for c in first.culprits if (c.module_path, *c.op.split(".")[:2], c.source) not in rewritten]
            rewrites += [each for action, text in whole for each in _on_behalf(causes, action, text)]
        timing = self._timing(first, attempt) if rewrites else None
        save = functools.partial(files.save, attempt.goal.workload, attempt.goal.options)
        return Fixed(Report((attempt.result,)), files.read(attempt.path), rewrites, [], timing, self._notes(), save)

    def _timing(self, first: Attempt, attempt: Attempt) -> Timing | None:
        self._tell("timing the model")
        call = self._workload.calls[0]
        tensors = [call.tensors[port.position] for port in ports_of(self._workload.module, call)]
        paths = [attempt.path, *([first.first_path] if first.first_result.status.wrong else [])]
        backend, timeout = attempt.goal.job.backend, self._options.timeout
        outcome = worker.run(files.inference_seconds, paths, backend, tensors, timeout=timeout, confirm_crash=False)
        return None if outcome.failure else Timing(next(iter(outcome.value[1:]), None), outcome.value[0])

    def _notes(self) -> tuple[str, ...]:
        if self._fresh.values or not self._workload.calls[0].tensors:
            return ()
        return ("Eager accepts none of the other values that were tried, so only the given ones were checked.",)


def _on_behalf(causes: Sequence[Culprit], action: Action, text: str) -> list[Rewrite]:
    named = [Rewrite(each.module_path, each.op, each.source, action, text) for each in causes]
    return named or [Rewrite("", "", Source(), action, text)]


def _inputs(goal: Goal) -> str:
    call = goal.workload.calls[0]
    shapes = goal.shapes or [x.shape for x in call.tensors]
    ports = ports_of(goal.workload.module, call)
    return ", ".join(f"{port.name}{list(shapes[port.position])}".replace("-1", "?") for port in ports)
