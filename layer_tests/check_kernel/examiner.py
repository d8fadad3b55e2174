"""Runs one case through the engine. A GPU's large cases are run and judged there."""

import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import cached_property
from typing import Any, TypeVar

import torch

from layer_tests.check_kernel import authorship, blame
from layer_tests.check_kernel.backend import Conditions, Underway
from layer_tests.check_kernel.cases import KernelCase
from layer_tests.check_kernel.compilers import compilers
from layer_tests.check_kernel.jobs import CaseJobs, Learnt
from layer_tests.check_kernel.memory import Fence, Poison
from layer_tests.check_kernel.report import Authorship, KernelTiming, Property
from layer_tests.check_kernel.variants import Allowed
from layer_tests.check_kernel.verdicts import CaseVerdict
from layer_tests.engine import resident, worker
from layer_tests.engine.job import Execution
from layer_tests.engine.references import EagerReference
from layer_tests.engine.worker.payload import Payload, Prepacked
from layer_tests.inputs.home import CPU, LARGE
from layer_tests.inputs.workload import Call
from layer_tests.results.result import Result, Stage, Status

T = TypeVar("T")

# A large case has fewer trials, and from this many elements on it has one.
_VERY_LARGE = 1 << 22
_TIMED_ELEMENTS, _WARM_UP, _UNSTEADY = 1 << 25, 2, 2
_REFILL = Conditions(watched=False, refill=True)
# A round finds one more kernel of each call.
_REHEARSALS = 4


class Examiner(CaseJobs):
    def examine(self, case: KernelCase, streams: bool, allowed: Allowed, is_minor: bool) -> CaseVerdict:
        """`streams` adds the trial on another stream, which is slow. A minor case is one of many alike."""
        finding = self._where_it_lies(case, Examiner._examined, streams, allowed, is_minor)
        if finding.if_stale:
            worker.shared.restart()
            if self._where_it_lies(finding.case, Examiner._differs_when_first, finding.result):
                # What it keeps must not be blamed on the next case.
                worker.shared.restart()
                return finding.if_stale
        return replace(finding, if_stale=None)

    def timed(self, case: KernelCase) -> tuple[CaseVerdict, KernelTiming | None]:
        """Each call has new values, so that no cache can serve it, and each is judged."""
        return self._where_it_lies(case, Examiner._timed)

    def authorship(self, case: KernelCase) -> Authorship | None:
        return self._where_it_lies(case, Examiner._authorship)

    def repeated(self, case: KernelCase) -> CaseVerdict:
        """It is dropped unless the kernel passes or does harm, for it may just lack the time or the memory."""
        trials = tuple(Conditions(Poison.HIGH, Poison.NAN, highest=highest) for highest in (False, True))
        execution = self.execute(self.job(case, trials))
        finding, result = CaseVerdict.of(case, execution), execution.result
        crashed = result.status is Status.CRASH and not (result.killed or execution.outcome.too_big)
        caught = result.cause in list(Property) and result.cause != Property.ERROR
        if finding.failed and (result.status.wrong or crashed or caught):
            return blame.explained_by(Property.OVERFLOW, finding, execution)
        return finding if finding.passed else finding.dropped_for(finding.result.message)

    def rehearse(self, cases: Sequence[KernelCase]) -> None:
        """Has Triton begin to compile at once what these cases would compile one after another. It judges nothing."""
        if sys.platform == "linux":
            self._in_the_worker(self.cases.example.device, Examiner._rehearsed, cases)

    @cached_property
    def packed_cases(self) -> Prepacked:
        """A large example is written to a file once, and is not sent with each job."""
        tensors = (torch.nn.Parameter(each, requires_grad=False) for each in self.cases.example.call.tensors)
        return Prepacked(Payload.of(self.cases, weights=tensors))

    def _where_it_lies(self, case: KernelCase, method: Callable[..., T], *arguments: Any) -> T:
        """A crash or a hang in the worker takes the judge with it, so the case is then run again from here."""
        if (device := self.cases.device_of(case)) != CPU:
            outcome = self._in_the_worker(device, method, case, *arguments)
            if not outcome.failure:
                return outcome.value[0]
            if outcome.raised:
                self.notes.append(f"A large case was judged on the CPU. {outcome.message.splitlines()[0]}")
        return method(self, case, *arguments)

    def _in_the_worker(
        self, device: torch.device, method: Callable[..., T], *arguments: Any
    ) -> worker.Outcome[tuple[T, Learnt]]:
        fields = (self.reference, self.packed_cases, self.criteria, self.timeout, self.learnt)
        outcome = resident.run_on(device, _on_a_copy, fields, method, arguments, timeout=self.patience)
        if not outcome.failure:
            self.learnt = outcome.value[1]
        return outcome

    def _examined(self, case: KernelCase, streams: bool, allowed: Allowed, is_minor: bool) -> CaseVerdict:
        trials, known = self._trials(case, streams or case.given, is_minor), len(self.learnt.variants)
        execution = self.execute(self.job(case, trials, allowed=allowed))
        if case.given and execution.result.status is not Status.PASS and not execution.run.outputs:
            execution = self._without_other_values(case, trials, execution)
        if case.given:
            self.learnt.of_example.setdefault(case.backward, len(self.learnt.variants) - known)
        finding = CaseVerdict.of(case, execution)
        spent = sum(finding.result.times.get(stage, 0) for stage in (Stage.REFERENCE, Stage.INFER))
        if finding.passed:
            self.learnt.slowest = max(self.learnt.slowest, spent)
        if finding.passed and case.given and isinstance(reference := execution.job.reference, EagerReference):
            self.learnt.without_offsets[case.backward] = reference.offset_free(execution.criteria)
        finding = replace(finding, seconds=spent / len(trials))
        return blame.explained(self, finding, execution) if finding.failed else finding

    def _differs_when_first(self, case: KernelCase, before: Result) -> bool:
        """An error at the edge of what is allowed can pass in one job and fail in another, but it stays the same."""
        result = self.execute(self.job(case, (Conditions(watched=False),))).result
        errors = {(row.name, row.max_error) for row in result.outputs}
        gone = any(
            row.not_finite or (row.name, row.max_error) not in errors for row in before.outputs if row.status.failed
        )
        return result.status is Status.PASS and gone

    def _rehearsed(self, cases: Sequence[KernelCase]) -> None:
        def waits(case: KernelCase) -> bool:
            job = self.job(case, (Conditions(),), allowed=Allowed.LATER, judged=False)
            verdict = CaseVerdict.of(case, self.execute(job))
            compilers.start()
            return verdict.left_out

        for backward, variants in self.learnt.of_example.items():
            waiting = [case for case in cases if case.backward == backward]
            for _ in range(min(variants, _REHEARSALS)):
                waiting = list(filter(waits, waiting))
                if not compilers.end_round():
                    break

    def _timed(self, case: KernelCase) -> tuple[CaseVerdict, KernelTiming | None]:
        count = int(min(max(_TIMED_ELEMENTS // max(self.cases.dimensions.elements(case.sizes), 1), 3), 15))
        calls = self._other_calls(case, _WARM_UP + count)
        execution = self.execute(self.job(case, (Conditions(watched=False, timed=True),) * len(calls), calls))
        verdict, underway = CaseVerdict.of(case, execution), execution.outcome.latest(Underway)
        if verdict.passed and underway:
            columns = list(zip(*map(astuple, underway.times[_WARM_UP:]), strict=True))
            if any(statistics.median(each) > _UNSTEADY * min(each) for each in columns):
                self.notes.append(
                    "Its times are unsteady, as on a busy machine. Measure again before you rely on them."
                )
            # Other programs only ever add to a time.
            return verdict, KernelTiming(*map(min, columns))
        if verdict.result.status.wrong:
            return blame.explained_by(Property.TIMED, verdict, execution), None
        return blame.explained(self, verdict, execution) if verdict.failed else verdict, None

    def _authorship(self, case: KernelCase) -> Authorship | None:
        calls = (*self._other_calls(case, 1), self.cases.first_call(case))
        outcome = worker.run(authorship.measure, self.reference, calls, timeout=self.patience)
        if outcome.failure:
            self.notes.append(f"Torch's share of its work could not be measured. {outcome.message}")
        return outcome.returned

    def _other_calls(self, example: KernelCase, count: int) -> tuple[Call, ...]:
        """Like the example, with values that no case has had, unless only the example's own are taken."""
        if not self.learnt.takes_other_values:
            return tuple(self.cases.first_call(example).copy() for _ in range(count))
        return tuple(self.cases.drawn(example, seed) for seed in range(2, 2 + count))

    def _trials(self, case: KernelCase, streams: bool, is_minor: bool) -> tuple[Conditions, ...]:
        elements = self.cases.dimensions.elements(case.sizes)
        stream = (Conditions(watched=False, stream=True),) if streams and self.on_gpu else ()
        if elements > _VERY_LARGE and case.given:
            return (Conditions(Poison.HIGH, Poison.NAN, holds_threads=True), _REFILL, *stream)
        if elements > LARGE and not case.given:
            return (Conditions(Poison.HIGH, Poison.NAN), *((_REFILL, *stream) if elements < _VERY_LARGE else ()))
        if is_minor and self.on_gpu:
            # The second set has its NaN, infinity or zeros in other places.
            second = Conditions(Poison.HIGH, Poison.HIGH) if case.values.differentiable else _REFILL
            return Conditions(Poison.NAN, Poison.NAN), second
        last = (
            (Conditions(Poison.LOW, Poison.LOW),)
            if self.on_gpu
            else (Conditions(Poison.LOW, Poison.LOW, Fence.AFTER), Conditions(Poison.LOW, Poison.LOW, Fence.BEFORE))
        )
        plain = (Conditions(watched=False, holds_threads=True),) if case.given else ()
        first = Conditions(Poison.NAN, Poison.NAN, holds_threads=case.given)
        return (first, Conditions(Poison.HIGH, Poison.HIGH), *plain, _REFILL, *stream, *last)

    def _without_other_values(
        self, case: KernelCase, trials: tuple[Conditions, ...], execution: Execution
    ) -> Execution:
        """Only the example's own values must be taken. Others may lack a property, such as being sorted."""
        if execution.result.stage is not Stage.REFERENCE and execution.result.status is not Status.UNSUPPORTED:
            return execution
        self.learnt.takes_other_values &= case.backward
        return self.execute(self.job(case, tuple(trial for trial in trials if not (trial.refill or trial.stream))))


def _on_a_copy(fields: tuple[Any, ...], method: Callable[..., T], arguments: tuple[Any, ...]) -> tuple[T, Learnt]:
    examiner, before = Examiner(*fields), _refused_allocations()
    value = method(examiner, *arguments)
    # The kernel or the reference would be blamed for the room that judging takes.
    if _refused_allocations() > before:
        torch.cuda.empty_cache()
        raise MemoryError("The GPU has no room for its copies.")
    return value, examiner.learnt


def _refused_allocations() -> int:
    return torch.cuda.memory_stats().get("num_ooms", 0)
