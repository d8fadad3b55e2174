"""The search in one mode on one device. Each culprit is taken out, and eager's values stand in for its results."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from layer_tests.check import checking
from layer_tests.engine.judge.criteria import PRECISION_DTYPES
from layer_tests.engine.judge.tolerance import largest
from layer_tests.graph import Step, Tap
from layer_tests.graph.cutting import together
from layer_tests.inputs.workload import Workload
from layer_tests.locate import bisection, calls, scan
from layer_tests.locate.findings import Culprit, Invocation, Kind, Layer, Operation, Profile
from layer_tests.locate.runner import CheckedSteps, Inconclusive, SubgraphRunner
from layer_tests.options import Options
from layer_tests.reproducer import reproducer
from layer_tests.results.result import Result, Status

MAX_BISECTIONS = 16
_JUMP, _JUMPS_NAMED = 3.0, 5
_INT32_END = 2.0**31
_BREAKING_TIES = ("sort", "argsort", "topk", "argmax", "argmin")


class CulpritSearch:
    def __init__(self, runner: SubgraphRunner, result: Result, by_analogy: bool = False) -> None:
        """With `by_analogy`, a suspect is not confirmed if the same call on the same line has been."""
        self._runner, self._graph, self._result = runner, runner.graph, result
        self._by_analogy, self._confirmed = by_analogy, dict[object, CheckedSteps]()
        self._live = [step for step in runner.graph.steps if step not in runner.graph.dead]
        self._readings: dict[Tap, scan.Reading] = {}
        self._excused: dict[Step, Culprit] = {}
        self._shown: set[Step] = set()
        self._bisections = 0
        self.culprits: list[Culprit] = []
        self.notes: list[str] = []
        self.spans: dict[int, tuple[Step, ...]] = {}
        """The steps of each culprit, by the number of the last."""

    @property
    def harmless(self) -> list[Culprit]:
        return list(self._excused.values())

    def run(self) -> None:
        status = self._result.status
        if status.failed and not status.wrong and not self._find_what_stops():
            return
        if self._result.precision != "FP32":
            # It stops only in 16 bits, where rounding would be taken for defects.
            return
        self._find_wrong_operations()
        if status.failed:
            self._find_combinations()

    def profile(self) -> Profile:
        eps = torch.finfo(PRECISION_DTYPES[self._result.precision]).eps
        layers, not_finite = [], []
        for number, step in enumerate(self._graph.steps):
            if errors := self._errors(step.results):
                growth = max(errors) / max([eps, *self._errors(self._graph.needs[step])])
                layers.append(Layer(**vars(self._operation(step)), step=number, error=max(errors), growth=growth))
            if any(self._readings[tap].not_finite for tap in step.results if tap in self._readings):
                error = max(errors, default=0.0)
                not_finite.append(Layer(**vars(self._operation(step)), step=number, error=error, growth=0.0))
        # At float32 the first matrix product is a jump too, and of no interest.
        steep = [layer for layer in layers if layer.growth >= _JUMP and layer.error > 1e-4]
        jumps = sorted(sorted(steep, key=lambda layer: -layer.growth)[:_JUMPS_NAMED], key=lambda layer: layer.step)
        label, precision = self._result.label, self._result.precision
        return Profile(label, precision, len(self._graph.steps), tuple(layers), tuple(jumps), tuple(not_finite))

    def _find_what_stops(self) -> bool:
        """Crashes, hangs and errors. True if the rest of the model then runs."""
        timeout = self._runner.options.timeout
        if self._result.status is Status.HANG:
            # Each subgraph that hangs takes the whole limit, so that is cut to what the sound stages suggest.
            sound = sum(time for stage, time in self._result.times.items() if stage != self._result.stage)
            timeout = min(timeout, 5 + 5 * sound)

        def attempt(steps: Sequence[Step], expecting: Status | None) -> CheckedSteps | None:
            self._runner.progress(f"bisecting: trying {_count(len(steps))}")
            trial = self._runner.check(steps, expecting, values=False, timeout=timeout)
            return trial if trial.failed else None

        whole = attempt(self._live, self._result.status)
        if whole is None and self._graph.dead:
            # Dead code cannot give a wrong value, but it can stop the converter.
            self._live = list(self._graph.steps)
            whole = attempt(self._live, self._result.status)
            self._live = [step for step in self._live if whole or step not in self._graph.dead]
        if whole is None:
            self.notes.append(f"The {self._result.status} does not come back when the graph is run again.")
        while whole and not whole.result.status.wrong:
            status = whole.result.status
            # The converter names all the operations that it lacks.
            named = {op.replace("::", ".") for op in whole.result.missing_ops}
            listed = [step for step in self._live if self._family(step) in named]
            found = [t for step in listed if (t := attempt([step], status)) and t.result.status is status]
            if not found:
                if not self._may_bisect():
                    return False
                span = bisection.smallest(self._graph, whole, functools.partial(attempt, expecting=status))
                first = self._sharpened(span)
                # The other layers probably hold the same operation, and trying those saves a bisection each.
                family = self._family(first.steps[0]) if len(first.steps) == 1 else None
                twins = [step for step in self._live if step not in first.steps and self._family(step) == family]
                found = [first, *filter(None, (attempt([step], None) for step in twins))]
            for trial in found:
                self._blame(trial)
            whole = attempt(self._live, None)
        return True

    def _find_wrong_operations(self) -> None:
        runner, live, confirmed = self._runner, list(self._live), []
        batches = list(runner.batches(live))
        for number, batch in enumerate(batches, 1):
            part = f" (part {number} of {len(batches)})" if len(batches) > 1 else ""
            runner.progress(f"comparing the results of {_count(len(batch))}{part}")
            runner.values(self._taps_of(batch))
            readings = scan.flowing(runner, live, batch)
            self._readings |= readings or {}
            touched = [s for s in batch if readings is None or self._differ([*s.results, *self._graph.needs[s]])]
            if touched:
                runner.progress(f"running {_count(len(touched))} on eager's inputs{part}")
            suspects = set(scan.suspects(runner, touched))
            # Where a difference begins, the cause may be the free sizes that the suspects were not given.
            suspects |= {s for s in touched if self._differ(s.results) and not self._differ(self._graph.needs[s])}
            for step in sorted(suspects):
                trial = self._alone(step)
                # An error here is the cut's: in the model the operation ran.
                counts = trial.result.status.wrong or trial.result.status is Status.CRASH
                if trial.failed and counts:
                    confirmed.append((step, culprit := self._described(trial), self._is_excusable(trial, culprit)))
        self._shown = self._reaching_outputs() if self._result.status.failed else set()
        for step, culprit, excusable in confirmed:
            if not excusable:
                self.culprits.append(culprit)
                self._live.remove(step)
            else:
                self._excused[step] = culprit

    def _alone(self, step: Step) -> CheckedSteps:
        line = self._by_analogy and self._invocations([step])[0].line
        if line in self._confirmed:
            return replace(self._confirmed[line], steps=(step,))
        self._runner.progress(f"confirming {self._operation(step)}")
        trial = self._runner.check([step])
        if line and trial.failed and not trial.slight:
            self._confirmed[line] = trial
        return trial

    def _find_combinations(self) -> None:
        """What is still wrong with every culprit taken out."""

        def attempt(steps: Sequence[Step], **changes: Any) -> CheckedSteps | None:
            self._runner.progress(f"trying {_count(len(steps))} together")
            trial = self._runner.check(steps, None, **changes)
            return trial if trial.failed and trial.result.status.wrong else None

        # The failure has its explanation, so a quicker look will do: export takes most of its time over free sizes.
        quick = self.culprits and self._runner.options.modes == ("export",) and self._runner.workload.one_shape
        if quick and not attempt(self._live, shapes="static"):
            return
        whole = attempt(self._live)
        if whole and self._excused:
            # The excuse was that the outputs do not show them.
            self._live = [step for step in self._live if step not in self._excused]
            whole = attempt(self._live)
            shown = [step for step in self._excused if step in self._shown]
            self.culprits += [self._excused.pop(step) for step in shown or ([] if whole else list(self._excused))]
        while whole and self._may_bisect():
            self._blame(self._sharpened(bisection.smallest(self._graph, whole, attempt)))
            whole = attempt(self._live)
        if self.culprits or not self._result.status.wrong:
            return
        alive = [step for step in self._graph.steps if step not in self._graph.dead]
        again = self._runner.check(alive)
        if again.result.status is not Status.PASS:
            raise Inconclusive(f"its graph does not run again: {again.result.message}")
        self.notes.append("The device computes the captured graph rightly, so look at how it was captured.")

    def _sharpened(self, span: CheckedSteps) -> CheckedSteps:
        """A wrong index stops only the operation that uses it, and the cause is the one that computed it."""
        alone = (self._runner.check([step]) for step in (span.steps if len(span.steps) > 1 else ()))
        return next((trial for trial in alone if trial.failed and trial.result.status.wrong), span)

    def _may_bisect(self) -> bool:
        self._bisections += 1
        if self._bisections > MAX_BISECTIONS:
            self.notes.append(f"The search ended after {MAX_BISECTIONS} bisections. There are more culprits.")
        return self._bisections <= MAX_BISECTIONS

    def _blame(self, trial: CheckedSteps) -> None:
        self.culprits.append(self._described(trial))
        self._live = [step for step in self._live if step not in trial.steps]

    def _described(self, trial: CheckedSteps) -> Culprit:
        kind = Kind.DEFECT if len(trial.steps) == 1 else Kind.COMBINATION
        last, result = trial.steps[-1], trial.result
        cut = together(self._graph, trial.steps)
        forms = [self._runner.workload_of(cut, in_python) for in_python in (True, False)]
        span = self._invocations(trial.steps)
        self.spans[self._graph.steps.index(last)] = trial.steps
        return Culprit(
            **vars(span[-1]),
            kind=kind,
            status=result.status,
            message=result.message,
            max_error=result.max_error,
            steps={self._result.label: self._graph.steps.index(last)},
            span=span,
            depth=self._graph.steps.index(last) / len(self._graph.steps),
            _write=functools.cache(functools.partial(_reproducer, forms, trial.options, result.status)),
        )

    def _is_excusable(self, trial: CheckedSteps, culprit: Culprit) -> bool:
        """Whether it is no culprit, provided that the outputs do not show it."""
        if culprit.status is not Status.WRONG_VALUE:
            return culprit.status.wrong
        if self._family(trial.steps[0]).removeprefix("aten.") in _BREAKING_TIES:
            return True
        return trial.slight or self._largest(self._taps_of(trial.steps)) >= _INT32_END

    def _reaching_outputs(self) -> set[Step]:
        """The steps from which an unbroken chain of differences leads to an output."""
        reaching: set[Step] = set()
        # What feeds an operation that was taken out is as good as an output.
        taken_out = set(self._graph.steps).difference(self._live, self._graph.dead)
        pending = [*self._graph.final, *(tap for step in taken_out for tap in self._graph.needs[step])]
        while pending:
            tap = pending.pop()
            step = self._graph.step_at.get(tap.after)
            if step and step not in reaching and (tap not in self._readings or self._readings[tap].differs):
                reaching.add(step)
                pending += self._graph.needs[step]
        return reaching

    def _taps_of(self, steps: Sequence[Step]) -> list[Tap]:
        positions = {position for step in steps for position in step.nodes}
        changed = [tap for tap in self._runner.sizes if tap.after in positions]
        return [
            *changed,
            *(tap for step in steps for tap in self._graph.needs[step] if tap.value not in self._graph.weights),
        ]

    def _largest(self, taps: Sequence[Tap]) -> float:
        return max((largest(t) for tensors in self._runner.values(taps).values() for t in tensors), default=0.0)

    def _differ(self, taps: Sequence[Tap]) -> bool:
        return any(self._readings[tap].differs for tap in taps if tap in self._readings)

    def _errors(self, taps: Sequence[Tap]) -> list[float]:
        errors = (self._readings[tap].error for tap in taps if tap in self._readings)
        return [error for error in errors if error is not None]

    def _operation(self, step: Step) -> Operation:
        node = self._graph.head(step)
        return Operation(node.provenance.module_path, node.op, node.provenance.source)

    def _invocations(self, steps: Sequence[Step]) -> tuple[Invocation, ...]:
        values = self._runner.values(tap for step in steps for tap in self._graph.needs[step])

        def call(step: Step) -> str:
            tensors = {tap.value: values[tap][0] for tap in self._graph.needs[step]}
            return calls.of_node(self._graph, self._graph.head(step), tensors)

        return tuple(Invocation(**vars(self._operation(step)), call=call(step)) for step in steps)

    def _family(self, step: Step) -> str:
        return self._graph.head(step).family


def _reproducer(forms: Sequence[Workload], options: Options, status: Status) -> str:
    """From the first form of the subgraph that fails as it did: plain torch calls read best."""
    *plainer, exact = forms
    alike = (
        form for form in plainer if status is Status.HANG or checking.run(form, options).results[0].status is status
    )
    workload = next(alike, exact)
    return reproducer(workload.module, workload.calls[0], options, more_inputs=workload.calls[1:])


def _count(operations: int) -> str:
    return f"{operations} operation{'' if operations == 1 else 's'}"
