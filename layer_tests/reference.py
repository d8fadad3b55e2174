"""Eager's side of a check. What is dear to learn about it is learnt only once a device disagrees."""

import sys
from dataclasses import replace
from functools import cached_property

import torch

from layer_tests import worker
from layer_tests.devices import eager
from layer_tests.judge import Expected, Rule, Verdict, judge
from layer_tests.judge.expected import PRECISION_DTYPES
from layer_tests.judge.structure import conform
from layer_tests.outputs import Output, Outputs
from layer_tests.result import Status
from layer_tests.subject import Subject
from layer_tests.worker.parcel import Parcel

_ORDER = (Status.WRONG_STRUCTURE, Status.WRONG_DTYPE, Status.WRONG_SHAPE, Status.WRONG_VALUE, Status.PASS)
# From here on, a plain float32 loop over like terms can be wrong in the third digit.
_LONG_SUM = 100_000


class Reference:
    """Runs the subject eagerly, and judges any number of devices against that."""

    def __init__(self, subject: Subject, parcel: Parcel[Subject], timeout: float) -> None:
        self._subject, self._parcel, self._timeout = subject, parcel, timeout
        self._spreads: dict[torch.dtype, list[list[torch.Tensor | None]]] = {}
        self._doubted = False
        self._longest_sum = 0
        self.outcome = worker.run(eager.evaluate, parcel, "if small", timeout=timeout)
        """If this is a failure, there is nothing to judge against."""
        if self.outcome.failure and self.outcome.facts.get("eager_ran"):
            cause = self.outcome.message
            self.outcome = worker.run(eager.evaluate, parcel, False, timeout=timeout)
            if not self.outcome.failure:
                self.outcome.value = eager.without_float64(self.outcome.value, cause)
        if not self.outcome.failure:
            sys.stdout.write(self.outcome.value.printed)

    @property
    def empty(self) -> bool:
        return not any(self.outcome.value.calls)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = self.outcome.value.notes
        if self._doubted and self._unstable:
            calls = self.outcome.value.calls
            names = ", ".join(dict.fromkeys(calls[call][index].output.name for call, index in self._unstable))
            judged = "structure, dtype and shape" if all(self._unstable.values()) else "structure and dtype"
            cause = "Eager disagrees with itself (random or uninitialised values)"
            notes = (*notes, f"{cause} in {names}, so only {judged} were judged there.")
        elif swamped := ", ".join(dict.fromkeys(self.outcome.value.swamped)):
            notes = (*notes, f"Eager is itself far from float64 in {swamped}, so only large differences show there.")
        return notes

    def judge(self, got: tuple[Outputs, ...], rule: Rule, title: str) -> Verdict:
        """`got` holds a device's outputs for each call."""
        known = self.outcome.value
        self._doubted |= known.draws_random or known.uninitialised or bool(known.swamped)
        verdict = self.compare(self.expected(rule), got, rule, ("eager", title))
        for learn in (self._doubt, self._measure, self._shake):
            if verdict.status in (Status.WRONG_SHAPE, Status.WRONG_VALUE) and learn(rule, verdict):
                verdict = self.compare(self.expected(rule), got, rule, ("eager", title))
        if verdict.roundable and self._longest_sum >= _LONG_SUM:
            hint = f"But the module sums {self._longest_sum:,} terms, and adding those one by one can lose this much."
            return replace(verdict, message=f"{verdict.message}\n{hint}")
        return verdict

    def expected(self, rule: Rule) -> eager.Calls:
        """With all that has been learnt so far."""
        unstable = self._unstable if self._doubted else {}
        spreads = self._spreads.get(self._coarsest(rule))

        def informed(call: int, index: int, each: Expected) -> Expected:
            if (call, index) in unstable:
                return replace(each, values_known=False, shape_known=unstable[call, index])
            spread = spreads[call][index] if spreads and index < len(spreads[call]) else None
            fits = spread is not None and each.error is not None and spread.shape == each.error.shape
            return replace(each, spread=spread) if fits else each

        calls = enumerate(self.outcome.value.calls)
        return tuple(tuple(informed(number, *each) for each in enumerate(call)) for number, call in calls)

    def compare(self, calls: eager.Calls, got: tuple[Outputs, ...], rule: Rule, names: tuple[str, str]) -> Verdict:
        verdicts = []
        for number, (expected, outputs) in enumerate(zip(calls, got, strict=True)):
            own = [each for each in expected if not each.derived]
            verdict = judge(own, outputs, rule, names)
            if len(own) < len(expected) and not verdict.status.failed:
                verdict = self._compare_invariants(number, expected[len(own) :], outputs, rule, names)
            if number and verdict.status.failed:
                verdict = replace(verdict, message=f"With more_inputs[{number - 1}], {verdict.message}")
            verdicts.append(verdict)
        errors = [verdict.max_error for verdict in verdicts if verdict.max_error is not None]
        first = min(verdicts, key=lambda verdict: _ORDER.index(verdict.status))
        return replace(first, max_error=max(errors, default=None))

    def between(
        self, first: tuple[Outputs, ...], second: tuple[Outputs, ...], rule: Rule, names: tuple[str, str]
    ) -> Verdict:
        """One device against another. What is known of eager's rounding holds where the first has eager's form."""

        def standing_in(known: Expected | None, output: Output) -> Expected:
            if known is None or (tensor := conform(known.output, output)).shape != known.output.tensor.shape:
                return Expected(output) if known is None else replace(known, output=output, error=None, spread=None)
            return replace(known, output=replace(output, tensor=tensor))

        calls = tuple(
            tuple(standing_in(known[i] if i < len(known) else None, output) for i, output in enumerate(outputs))
            for known, outputs in zip(self.expected(rule), first, strict=True)
        )
        return self.compare(calls, second, rule, names)

    def _compare_invariants(
        self, call: int, expected: tuple[Expected, ...], outputs: Outputs, rule: Rule, names: tuple[str, str]
    ) -> Verdict:
        try:
            derived = self._subject.derived(self._subject.calls[call].copy(), outputs)
        except (RuntimeError, IndexError) as error:
            return Verdict(Status.WRONG_VALUE, f"The outputs are no valid result: {error}")
        verdict = judge(expected, derived, rule, names)
        return replace(verdict, status=Status.WRONG_VALUE) if verdict.status.failed else verdict

    @cached_property
    def _unstable(self) -> dict[tuple[int, int], bool]:
        draws_random = self.outcome.value.draws_random
        found = worker.run(eager.find_unstable, self._parcel, draws_random, timeout=self._timeout).value or {}
        return {(call, index): kept for (call, index), kept in found.items() if self._exists(call, index)}

    def _exists(self, call: int, index: int) -> bool:
        return index < len(self.outcome.value.calls[call])

    def _doubt(self, rule: Rule, verdict: Verdict) -> bool:
        was_doubted, self._doubted = self._doubted, True
        return not was_doubted and bool(self._unstable)

    def _measure(self, rule: Rule, verdict: Verdict) -> bool:
        if not (self.outcome.value.postponed and verdict.roundable):
            return False
        again = worker.run(eager.evaluate, self._parcel, True, timeout=self._timeout)
        self.outcome.value = eager.without_float64(self.outcome.value, again.message) if again.failure else again.value
        return True

    def _shake(self, rule: Rule, verdict: Verdict) -> bool:
        """Eager's own error is one draw, at eager's precision. This takes more, at the device's."""
        dtype = self._coarsest(rule)
        if not verdict.roundable or dtype in self._spreads:
            return False
        outcome = worker.run(eager.find_spread, self._parcel, dtype, timeout=self._timeout)
        self._spreads[dtype], self._longest_sum = outcome.value or [], outcome.facts.get("longest_sum", 0)
        return True

    def _coarsest(self, rule: Rule) -> torch.dtype:
        outputs = (each.output.tensor for call in self.outcome.value.calls for each in call)
        dtypes = (rule.working_dtype(tensor.dtype) for tensor in outputs if tensor.is_floating_point())
        return max(dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=PRECISION_DTYPES[rule.precision])
