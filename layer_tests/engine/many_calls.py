"""Eager as the reference for many inputs. The costly runs that measure rounding are made only for those in doubt."""

from collections.abc import Sequence
from dataclasses import replace

from layer_tests.engine.device_run import DeviceRun
from layer_tests.engine.judge import Criteria, Verdict, judge, worst_of
from layer_tests.engine.reference import eager
from layer_tests.engine.references import EagerReference, pack
from layer_tests.inputs.workload import Workload

MANY = 12
_EQUAL = Criteria(rtol=0, atol=0)


class ManyCallsReference(EagerReference):
    _passed: tuple[DeviceRun, eager.EagerRun, Criteria, Verdict] | None = None
    """The last run that agreed, since a saved model's is asked about twice."""

    def judge(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict:
        return self._one_by_one(run, criteria, title, thorough=True) or super().judge(run, criteria, title)

    def at_a_glance(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict:
        return self._one_by_one(run, criteria, title, thorough=False) or super().at_a_glance(run, criteria, title)

    def _one_by_one(self, run: DeviceRun, criteria: Criteria, title: str, thorough: bool) -> Verdict | None:
        """None where the calls cannot be told apart: the module is random, keeps state between them, or is a file."""
        known = self.known
        if known.draws_random or known.uninitialised or known.swamped or self._survey or self._signal is not None:
            return None
        if known.opaque:
            return None
        if self._passed and self._passed[0] is run and self._passed[1] is known and self._passed[2] == criteria:
            return self._passed[3]
        verdicts, doubtful = [], {}
        for call, outputs in enumerate(run.outputs):
            one, own = self._only([call]), DeviceRun((outputs,))
            if verdict := one._without_signal(own, criteria, title):
                verdicts.append(_numbered(verdict, [call]))
                continue
            verdict = one._compare(one.expected(criteria), own.outputs, criteria, ("eager", title))
            doubtful[call] = _numbered(verdict, [call])
            if verdict.status.failed and not thorough:
                return worst_of([*verdicts, doubtful[call]])
        # If the worst one fails in full, the verdict stands, and the others keep what a first look found.
        worst = sorted(doubtful, key=lambda call: (doubtful[call].status.failed, doubtful[call].max_error or 0))[-1:]
        alone = [call for call in worst if doubtful[call].status.failed]
        for calls in filter(None, (alone, [call for call in doubtful if call not in alone])):
            if (verdict := self._in_full(calls, run, criteria, title, thorough)) is None:
                return None
            if verdict.status.failed:
                others = worst_of([*verdicts, *(each for call, each in doubtful.items() if call not in calls)])
                errors = [each.max_error for each in (verdict, others) if each.max_error is not None]
                return replace(verdict, outputs=verdict.outputs + others.outputs, max_error=max(errors, default=None))
            verdicts.append(verdict)
            doubtful = {call: each for call, each in doubtful.items() if call not in calls}
        self._passed = run, known, criteria, worst_of(verdicts)
        return self._passed[3]

    def _in_full(
        self, calls: Sequence[int], run: DeviceRun, criteria: Criteria, title: str, thorough: bool
    ) -> Verdict | None:
        part = self._only(calls)
        part.payload = pack(part.workload)
        again = part._run(eager.evaluate, "later")
        if again.failure:
            return None
        for before, now in zip(part.known.calls, again.value.calls, strict=True):
            if judge(before, tuple(each.output for each in now), _EQUAL, ("", "")).status.failed:
                return None
        own = DeviceRun(tuple(run.outputs[call] for call in calls))
        verdict = part.judge(own, criteria, title) if thorough else part.at_a_glance(own, criteria, title)
        self._notes += part.notes
        return _numbered(verdict, calls)

    def _only(self, calls: Sequence[int]) -> EagerReference:
        """It can compare at once, and needs a payload of its own before it runs anything."""
        known = replace(self.known, calls=tuple(self.known.calls[call] for call in calls))
        return EagerReference(self.workload.only(calls), self._timeout, "later", packed=self.payload, known=known)


def reference_for(workload: Workload, timeout: float, same_draws: bool) -> EagerReference:
    kind = ManyCallsReference if len(workload.calls) > MANY else EagerReference
    return kind(workload, timeout, same_draws=same_draws)


def _numbered(verdict: Verdict, calls: Sequence[int]) -> Verdict:
    return replace(verdict, outputs=tuple(replace(row, call=calls[row.call]) for row in verdict.outputs))
