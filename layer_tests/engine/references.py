"""What a device is judged against: eager PyTorch, or the captured program."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch

from layer_tests.engine import worker
from layer_tests.engine.device_run import DeviceRun
from layer_tests.engine.judge import Criteria, Expected, Verdict, judge, worst_of
from layer_tests.engine.judge.agreement import Agreement, agreement_of
from layer_tests.engine.judge.loss import Loss, loss_of
from layer_tests.engine.judge.structure import conform
from layer_tests.engine.judge.tolerance import flat, has_offset
from layer_tests.engine.reference import eager, nudging, variation
from layer_tests.engine.resident import AtHand
from layer_tests.engine.worker import Outcome
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.outputs import Output, Outputs
from layer_tests.inputs.workload import Workload
from layer_tests.results.result import Stage, Status

_COMPILED = (
    "The module, or a part of it, is wrapped by torch.compile, which OpenVINO's plain call refuses. What is inside "
    "was checked, so convert that."
)
_NO_SIGNAL = "The runs that measure offsets failed, so a large offset could hide an error ({})."


def pack(workload: Workload) -> Payload[Workload]:
    if worker.is_nested():
        return AtHand(workload)
    worker.shared.start()
    try:
        return Payload.of(workload, weights=(x for each in workload.modules[:1] for x in each.parameters()))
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
            [judge(list(map(Expected, wanted)), got, criteria, (self._title, title)) for wanted, got in pairs],
            Workload(None, ()),
        )


class EagerReference(Reference):
    """Runs the module eagerly, and judges any number of devices against that.

    All else that can be learnt about eager only widens what is allowed, so it is learnt once a device disagrees:
    which outputs are random, the float64 result, how much of an output is no offset, the spread of rounding, the
    steps that it can cross, and ties.
    """

    def __init__(
        self,
        workload: Workload,
        timeout: float,
        float64: Literal["if small", "later"] = "if small",
        *,
        packed: Payload[Workload] | None = None,
        known: eager.EagerRun | None = None,
        same_draws: bool = False,
        without_offsets: frozenset[int] = frozenset(),
    ) -> None:
        """`packed` and `known` are for a caller whose job has already packed this workload, and run it eagerly.

        With `same_draws`, a random module is given fixed numbers, and the jobs must then give their devices those.
        `without_offsets` is what `offset_free` gave for inputs of the same kind.
        """
        self.workload, self._timeout, self._without_offsets = workload, timeout, without_offsets
        self.payload = packed or pack(workload)
        self._survey: variation.Survey | None = None
        self._spreads: dict[torch.dtype, variation.Spread] = {}
        self._bounds: dict[torch.dtype, dict[eager.Where, tuple[torch.Tensor, torch.Tensor]]] = {}
        self._signal: dict[eager.Where, torch.Tensor] | None = None
        self._recast: dict[eager.Where, torch.Tensor] | None = None
        self._notes = [_COMPILED] * self.payload.unwrapped
        self.known = eager.EagerRun(())
        outcome = Outcome(Stage.REFERENCE, returned=known) if known else self._run(eager.evaluate, float64, same_draws)
        if (state := outcome.latest(eager.EagerProgress)) and state.unknown_operator:
            # The module's file registers the operator, so the worker has to import that file.
            self.payload = Payload.of(workload, by_value=False)
            outcome = self._run(eager.evaluate, float64, same_draws)
        state = outcome.latest(eager.EagerProgress) or eager.EagerProgress()
        self.unknown_operator = state.unknown_operator
        if outcome.failure and state.in_float64:
            cause, outcome = outcome.message, self._run(eager.evaluate, "later", same_draws)
            outcome.returned = None if outcome.failure else eager.without_float64(outcome.value, cause)
        self.times = outcome.times
        self.known = self.known if outcome.failure else outcome.value
        if outcome.failure:
            subject = workload.module.title if isinstance(workload.module, eager.Opaque) else "Eager PyTorch"
            self.refusal = replace(outcome, message=f"{subject} itself fails. {outcome.message}")
        elif not any(self.known.calls):
            self.refusal = Outcome(Stage.REFERENCE, message="The module returns no tensor and no number.")
        if float64 != "later":
            sys.stdout.write(self.known.printed)

    @property
    def outputs(self) -> tuple[Outputs, ...]:
        return tuple(tuple(each.output for each in call if not each.derived) for call in self.known.calls)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = (*self.known.notes, *self._notes)
        if unstable := self._survey.unstable if self._survey else {}:
            names = ", ".join(dict.fromkeys(self.known.calls[call][index].output.name for call, index in unstable))
            judged = "structure, dtype and shape" if all(unstable.values()) else "structure and dtype"
            cause = "Eager disagrees with itself (random or uninitialised values)"
            return (*notes, f"{cause} in {names}, so only {judged} were judged there.")
        if swamped := ", ".join(dict.fromkeys(self.known.swamped)):
            return (*notes, f"Eager is itself far from float64 in {swamped}, so only large differences show there.")
        return notes

    def judge(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict:
        if self.known.draws_random or self.known.uninitialised or self.known.swamped:
            self._learn_survey(criteria)
        if self._signal is None and (verdict := self._without_signal(run, criteria, title)):
            return verdict
        verdict = self._learning(run, criteria, title)
        if not verdict.status.failed and self._learn_signal(criteria):
            return self._learning(run, criteria, title)
        return verdict

    def at_a_glance(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict:
        """Without the further eager runs that `judge` makes before it refuses."""
        if self._signal is None and (verdict := self._without_signal(run, criteria, title)):
            return verdict
        verdict = self._compare(self.expected(criteria), run.outputs, criteria, ("eager", title))
        if not verdict.status.failed and self._learn_signal(criteria):
            return self.at_a_glance(run, criteria, title)
        return verdict

    def losses(self, wanted: Sequence[Outputs], got: Sequence[Outputs], together: bool = False) -> list[Loss]:
        """For each call. Outputs that are random in eager do not count."""
        return [loss_of(*pair, together) for pair in zip(self._settled(wanted), self._settled(got), strict=False)]

    def agreements(self, got: Sequence[Outputs], together: bool = False) -> list[Agreement]:
        """For each call, and likewise without random outputs."""
        pairs = zip(self._settled(self.outputs), self._settled(got), strict=False)
        return [agreement_of(*pair, together) for pair in pairs]

    def _settled(self, calls: Sequence[Outputs]) -> Iterator[Outputs]:
        for expected, outputs in zip(self.expected(Criteria()), calls, strict=False):
            yield tuple(output for each, output in zip(expected, outputs, strict=False) if each.values_known)

    def offset_free(self, criteria: Criteria) -> frozenset[int]:
        """The positions of the outputs in which no offset could hide an error."""
        self._learn_signal(criteria)
        columns = enumerate(zip(*self.expected(criteria), strict=False))
        return frozenset(at for at, column in columns if not any(map(has_offset, column)))

    def fully_known(self, criteria: Criteria) -> eager.Calls:
        """With all that can be learnt without a device."""
        for learn in (*self._lessons, self._learn_signal):
            learn(criteria)
        return self.expected(criteria)

    def expected(self, criteria: Criteria) -> eager.Calls:
        """With all that has been learnt so far."""

        def informed(where: eager.Where, each: Expected) -> Expected:
            if self._survey and where in self._survey.unstable:
                return replace(each, values_known=False, shape_known=self._survey.unstable[where])
            dtype, count = _working_dtype(each, criteria), len(flat(each.output.tensor))
            spread = self._spreads.get(dtype, variation.Spread()).sizes.get(where)
            bounds = self._bounds.get(dtype, {}).get(where)
            signal, recast = ((found or {}).get(where) for found in (self._signal, self._recast))
            return replace(
                each,
                signal=signal if signal is not None and each.by_parts and len(signal) == count else None,
                recast=recast if recast is not None and len(recast) == count else None,
                longest_sum=max((found.longest_sum for found in self._spreads.values()), default=0),
                spread=spread if spread is not None and each.error is not None and len(spread) == count else None,
                bounds=bounds if bounds and len(bounds[0]) == count else None,
            )

        return _mapped(informed, self.known.calls)

    @property
    def _lessons(self) -> tuple[Callable[[Criteria], bool], ...]:
        """Each tells whether it has learnt something."""
        if self.known.opaque:
            return (self._learn_survey,)
        return self._learn_survey, self._learn_float64, self._learn_recast, self._learn_spread, self._learn_bounds

    def _without_signal(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict | None:
        """A pass, if the device is so near that no offset can hide an error."""
        plain = self._without_offsets
        strictest = _mapped(
            lambda where, each: each if where[1] in plain else each.all_offset(), self.expected(criteria)
        )
        verdict = self._compare(strictest, run.outputs, criteria, ("eager", title))
        return None if verdict.status.failed else verdict

    def _learning(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict:
        verdict = self._compare(self.expected(criteria), run.outputs, criteria, ("eager", title))
        for learn in self._lessons:
            could_help = verdict.roundable or learn == self._learn_survey
            if verdict.status in (Status.WRONG_SHAPE, Status.WRONG_VALUE) and could_help and learn(criteria):
                verdict = self._compare(self.expected(criteria), run.outputs, criteria, ("eager", title))
        if verdict.status is Status.WRONG_VALUE and self._survey and self._survey.has_ties:
            return self._with_ties(run, criteria, title) or verdict
        return verdict

    def _with_ties(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict | None:
        """Against eager with its ties broken as the device broke them."""
        if self.workload.invariants or not (ties := self._ask("ties", variation.find_ties, run.outputs, criteria)):
            return None

        def rebroken(where: eager.Where, each: Expected) -> Expected:
            output = ties.outputs[where[0]][where[1]]
            if output.tensor.shape != each.output.tensor.shape:
                return Expected(output)
            return replace(each, output=output, unspecified=ties.unspecified.get(where))

        expected = self.expected(criteria)
        verdict = self._compare(_mapped(rebroken, expected), run.outputs, criteria, ("eager", title))
        if verdict.status.failed:
            return verdict
        note = "{:,} elements of {} depend on the order of equal or unsorted values, and were not judged."
        counts = (
            (int(mask.sum()), expected[call][index].output.name) for (call, index), mask in ties.unspecified.items()
        )
        return replace(verdict, notes=tuple(note.format(*each) for each in counts))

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
        return _worst(verdicts, self.workload)

    def between(
        self, first: tuple[Outputs, ...], second: tuple[Outputs, ...], criteria: Criteria, names: tuple[str, str]
    ) -> Verdict:
        """One device against another. What is known of eager's rounding holds where the first has eager's form."""

        def standing_in(known: Expected | None, output: Output) -> Expected:
            if known is None or (tensor := conform(known.output, output)).shape != known.output.tensor.shape:
                return (
                    Expected(output)
                    if known is None
                    else Expected(output, values_known=known.values_known, shape_known=known.shape_known)
                )
            # The bounds lie around eager's values, and would excuse the second whatever the first gave.
            return replace(known, output=replace(output, tensor=tensor), bounds=None, exact=None)

        calls = tuple(
            tuple(standing_in(known[i] if i < len(known) else None, output) for i, output in enumerate(outputs))
            for known, outputs in zip(self.expected(criteria), first, strict=True)
        )
        return self._compare(calls, second, criteria, names)

    def _compare_invariants(
        self, call: int, expected: tuple[Expected, ...], outputs: Outputs, criteria: Criteria, names: tuple[str, str]
    ) -> Verdict:
        try:
            derived = self.workload.derived(self.workload.calls[call].copy(), outputs)
        except (RuntimeError, IndexError) as error:
            return Verdict(Status.WRONG_VALUE, f"The outputs are no valid result: {error}", cause="No valid result")
        verdict = judge(expected, derived, criteria, names)
        return replace(verdict, status=Status.WRONG_VALUE) if verdict.status.failed else verdict

    def _run(self, function: Any, *arguments: Any) -> Outcome[Any]:
        return worker.run(function, self.known.alike(self.payload.open), *arguments, timeout=self._timeout)

    def _ask(self, subject: str, function: Any, *arguments: Any) -> Any:
        outcome = self._run(function, *arguments)
        if outcome.failure:
            cause = outcome.message.splitlines()[0]
            self._notes.append(f"The runs that measure {subject} failed, so too little may be allowed ({cause}).")
        return None if outcome.failure else outcome.value

    def _learn_survey(self, criteria: Criteria) -> bool:
        if self._survey:
            return False
        self._survey = self._ask("randomness", variation.survey, self.known.draws_random) or variation.Survey()
        listed = self._survey.unstable.items()
        self._survey.unstable = {(c, i): kept for (c, i), kept in listed if i < len(self.known.calls[c])}
        return bool(self._survey.unstable)

    def _learn_float64(self, criteria: Criteria) -> bool:
        if not self.known.postponed:
            return False
        notes, again = self.known.notes, self._run(eager.evaluate, "now")
        self.known = eager.without_float64(self.known, again.message) if again.failure else again.value
        self.known = replace(self.known, notes=tuple(dict.fromkeys((*notes, *self.known.notes))))
        return True

    def _learn_signal(self, criteria: Criteria) -> bool:
        if self._signal is not None or criteria.explicit or criteria.precision != "FP32" or self.known.opaque:
            return False
        outcome = self._run(nudging.find_signal)
        # Many sound modules refuse moved values, as a factorisation refuses a matrix that is no longer symmetric.
        if outcome.failure and not outcome.raised:
            self._notes.append(_NO_SIGNAL.format(outcome.message.partition("\n")[0]))
        self._signal = {} if outcome.failure else outcome.value
        return bool(self._signal)

    def _learn_recast(self, criteria: Criteria) -> bool:
        if self._recast is not None or not self.known.only_casts:
            return False
        self._recast = self._ask("rounding", nudging.find_recast) or {}
        return True

    def _learn_spread(self, criteria: Criteria) -> bool:
        """Eager's own error is one draw, at eager's precision. This takes more, at the precision of each output."""
        measured = (each for call in self.known.calls for each in call if each.error is not None)
        missing = {_working_dtype(each, criteria) for each in measured} - self._spreads.keys()
        self._spreads |= {
            dtype: self._ask("rounding", variation.find_spread, dtype) or variation.Spread() for dtype in missing
        }
        return bool(missing)

    def _learn_bounds(self, criteria: Criteria) -> bool:
        if not (self._survey and self._survey.has_steps):
            return False
        outputs = (each for call in self.known.calls for each in call if each.by_parts or each.derived)
        missing = {_working_dtype(each, criteria) for each in outputs} - self._bounds.keys()
        self._bounds |= {dtype: self._ask("rounding", variation.find_bounds, dtype) or {} for dtype in missing}
        return bool(missing)


def _working_dtype(expected: Expected, criteria: Criteria) -> torch.dtype:
    tensor = flat(expected.output.tensor)
    return criteria.working_dtype(tensor.dtype if tensor.is_floating_point() else torch.float32)


def _mapped(change: Callable[[eager.Where, Expected], Expected], calls: eager.Calls) -> eager.Calls:
    return tuple(tuple(change((c, i), each) for i, each in enumerate(call)) for c, call in enumerate(calls))


def _worst(verdicts: list[Verdict], workload: Workload) -> Verdict:
    """Of the verdicts on each call."""

    def numbered(number: int, verdict: Verdict) -> Verdict:
        where = workload.lead(number) if verdict.status.failed else ""
        rows = tuple(replace(row, call=number) for row in verdict.outputs)
        return replace(verdict, message=where + verdict.message, outputs=rows)

    return worst_of([numbered(*each) for each in enumerate(verdicts)])
