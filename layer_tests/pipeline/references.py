"""What a device is judged against: eager PyTorch, or the captured program."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import torch

from layer_tests import worker
from layer_tests.core.outputs import Output, Outputs
from layer_tests.core.result import Stage, Status
from layer_tests.core.workload import Workload
from layer_tests.judge import Criteria, Expected, Verdict, judge, worst_of
from layer_tests.judge.criteria import PRECISION_DTYPES
from layer_tests.judge.structure import conform
from layer_tests.pipeline.device_run import DeviceRun
from layer_tests.reference import eager
from layer_tests.worker import Outcome
from layer_tests.worker.payload import Payload

# From here on, a plain float32 loop over like terms can be wrong in the third digit.
_LONG_SUM = 100_000


def pack(workload: Workload) -> Payload[Workload]:
    worker.shared.start()
    try:
        return Payload.of(workload)
    except Exception as error:
        raise TypeError(f"the module and its inputs cannot be sent to the worker process: {error}") from error


class Reference:
    replays = False
    """It needs the outputs of the captured program in PyTorch."""
    refusal: Outcome[Any] | None = None
    """Why there is nothing to judge against."""
    times: Mapping[str, float] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        return ()

    def judge(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict:
        raise NotImplementedError


class CapturedReference(Reference):
    """The captured program, run in PyTorch after the device. Nothing is known of its rounding."""

    replays = True

    def __init__(self, title: str) -> None:
        self._title = title

    def judge(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict:
        pairs = zip(run.replayed, run.outputs, strict=True)
        return _worst(
            [judge(list(map(Expected, wanted)), got, criteria, (self._title, title)) for wanted, got in pairs]
        )


class EagerReference(Reference):
    """Runs the module eagerly, and judges any number of devices against that.

    Three more things can be learnt about eager, and each can only widen what is allowed. So each is learnt only
    once a device disagrees: which outputs are random, the float64 result, and the spread of rounding.
    """

    def __init__(
        self,
        workload: Workload,
        timeout: float,
        float64: Literal["if small", "later"] = "if small",
    ) -> None:
        self._workload, self._timeout = workload, timeout
        self.payload = pack(workload)
        self._spreads: dict[torch.dtype, eager.Spread] = {}
        self._doubted = False
        outcome = self._run(eager.evaluate, float64)
        if (state := outcome.latest(eager.EagerProgress)) and state.unknown_operator:
            # The module's file registers the operator, so the worker has to import that file.
            self.payload = Payload.of(workload, by_value=False)
            outcome = self._run(eager.evaluate, float64)
        state = outcome.latest(eager.EagerProgress) or eager.EagerProgress()
        self.unknown_operator = state.unknown_operator
        if outcome.failure and state.in_float64:
            cause, outcome = outcome.message, self._run(eager.evaluate, "later")
            outcome.value = outcome.value and eager.without_float64(outcome.value, cause)
        self.times = outcome.times
        self.known: eager.EagerRun = outcome.value or eager.EagerRun(())
        if outcome.failure:
            self.refusal = replace(outcome, message=f"Eager PyTorch itself fails. {outcome.message}")
        elif not any(self.known.calls):
            self.refusal = Outcome(Stage.REFERENCE, message="The module returns no tensor and no number.")
        if float64 != "later":
            sys.stdout.write(self.known.printed)

    @property
    def outputs(self) -> tuple[Outputs, ...]:
        return tuple(tuple(each.output for each in call if not each.derived) for call in self.known.calls)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = self.known.notes
        if self._doubted and self._unstable:
            calls = self.known.calls
            names = ", ".join(dict.fromkeys(calls[call][index].output.name for call, index in self._unstable))
            judged = "structure, dtype and shape" if all(self._unstable.values()) else "structure and dtype"
            cause = "Eager disagrees with itself (random or uninitialised values)"
            notes = (*notes, f"{cause} in {names}, so only {judged} were judged there.")
        elif swamped := ", ".join(dict.fromkeys(self.known.swamped)):
            notes = (*notes, f"Eager is itself far from float64 in {swamped}, so only large differences show there.")
        return notes

    def judge(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict:
        self._doubted |= self.known.draws_random or self.known.uninitialised or bool(self.known.swamped)
        verdict = self._compare(self.expected(criteria), run.outputs, criteria, ("eager", title))
        for learn in (self._learn_unstable, self._learn_float64, self._learn_spread):
            could_help = verdict.roundable or learn == self._learn_unstable
            if verdict.status in (Status.WRONG_SHAPE, Status.WRONG_VALUE) and could_help and learn(criteria):
                verdict = self._compare(self.expected(criteria), run.outputs, criteria, ("eager", title))
        longest = max((spread.longest_sum for spread in self._spreads.values()), default=0)
        if verdict.roundable and longest >= _LONG_SUM:
            hint = f"But the module sums {longest:,} terms, and adding those one by one can lose this much."
            return replace(verdict, message=f"{verdict.message}\n{hint}")
        return verdict

    def fully_known(self, criteria: Criteria) -> eager.Calls:
        """With all that can be learnt."""
        for learn in (self._learn_unstable, self._learn_float64, self._learn_spread):
            learn(criteria)
        return self.expected(criteria)

    def expected(self, criteria: Criteria) -> eager.Calls:
        """With all that has been learnt so far."""
        unstable = self._unstable if self._doubted else {}
        spreads = self._spreads.get(self._coarsest(criteria), eager.Spread()).calls

        def informed(call: int, index: int, each: Expected) -> Expected:
            if (call, index) in unstable:
                return replace(each, values_known=False, shape_known=unstable[call, index])
            spread = spreads[call][index] if spreads and index < len(spreads[call]) else None
            fits = spread is not None and each.error is not None and spread.shape == each.error.shape
            return replace(each, spread=spread) if fits else each

        calls = enumerate(self.known.calls)
        return tuple(tuple(informed(number, *each) for each in enumerate(call)) for number, call in calls)

    def _compare(
        self, calls: eager.Calls, got: tuple[Outputs, ...], criteria: Criteria, names: tuple[str, str]
    ) -> Verdict:
        verdicts = []
        for number, (expected, outputs) in enumerate(zip(calls, got, strict=True)):
            own = [each for each in expected if not each.derived]
            verdict = judge(own, outputs, criteria, names)
            if len(own) < len(expected) and not verdict.status.failed:
                verdict = self._compare_invariants(number, expected[len(own) :], outputs, criteria, names)
            verdicts.append(verdict)
        return _worst(verdicts)

    def between(
        self, first: tuple[Outputs, ...], second: tuple[Outputs, ...], criteria: Criteria, names: tuple[str, str]
    ) -> Verdict:
        """One device against another. What is known of eager's rounding holds where the first has eager's form."""

        def standing_in(known: Expected | None, output: Output) -> Expected:
            if known is None or (tensor := conform(known.output, output)).shape != known.output.tensor.shape:
                return Expected(output) if known is None else replace(known, output=output, error=None, spread=None)
            return replace(known, output=replace(output, tensor=tensor))

        calls = tuple(
            tuple(standing_in(known[i] if i < len(known) else None, output) for i, output in enumerate(outputs))
            for known, outputs in zip(self.expected(criteria), first, strict=True)
        )
        return self._compare(calls, second, criteria, names)

    def _compare_invariants(
        self, call: int, expected: tuple[Expected, ...], outputs: Outputs, criteria: Criteria, names: tuple[str, str]
    ) -> Verdict:
        try:
            derived = self._workload.derived(self._workload.calls[call].copy(), outputs)
        except (RuntimeError, IndexError) as error:
            return Verdict(Status.WRONG_VALUE, f"The outputs are no valid result: {error}", cause="No valid result")
        verdict = judge(expected, derived, criteria, names)
        return replace(verdict, status=Status.WRONG_VALUE) if verdict.status.failed else verdict

    def _run(self, function: Any, *arguments: Any) -> Outcome[Any]:
        return worker.run(function, self.payload.open, *arguments, timeout=self._timeout)

    @cached_property
    def _unstable(self) -> dict[tuple[int, int], bool]:
        found = self._run(eager.find_unstable, self.known.draws_random).value or {}
        return {(call, index): kept for (call, index), kept in found.items() if index < len(self.known.calls[call])}

    def _learn_unstable(self, criteria: Criteria) -> bool:
        was_doubted, self._doubted = self._doubted, True
        return not was_doubted and bool(self._unstable)

    def _learn_float64(self, criteria: Criteria) -> bool:
        if not self.known.postponed:
            return False
        again = self._run(eager.evaluate, "now")
        self.known = eager.without_float64(self.known, again.message) if again.failure else again.value
        return True

    def _learn_spread(self, criteria: Criteria) -> bool:
        """Eager's own error is one draw, at eager's precision. This takes more, at the device's."""
        dtype = self._coarsest(criteria)
        if dtype in self._spreads:
            return False
        self._spreads[dtype] = self._run(eager.find_spread, dtype).value or eager.Spread()
        return True

    def _coarsest(self, criteria: Criteria) -> torch.dtype:
        outputs = (each.output.tensor for call in self.known.calls for each in call)
        dtypes = (criteria.working_dtype(tensor.dtype) for tensor in outputs if tensor.is_floating_point())
        return max(dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=PRECISION_DTYPES[criteria.precision])


def _worst(verdicts: list[Verdict]) -> Verdict:
    """Of the verdicts on each call."""

    def numbered(number: int, verdict: Verdict) -> Verdict:
        where = f"With more_inputs[{number - 1}], " if number and verdict.status.failed else ""
        rows = tuple(replace(row, call=number) for row in verdict.outputs)
        return replace(verdict, message=where + verdict.message, outputs=rows)

    return worst_of([numbered(*each) for each in enumerate(verdicts)])
