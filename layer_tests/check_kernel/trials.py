"""A case has a few sets of values, and more trials. Nothing is computed or judged twice for one set."""

from dataclasses import dataclass, replace

from layer_tests.engine.capture import Capture
from layer_tests.engine.device_run import DeviceRun
from layer_tests.engine.judge import Criteria, Verdict, worst_of
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.outputs import Outputs
from layer_tests.inputs.workload import Workload


@dataclass(frozen=True)
class ForEachTrial(Capture):
    calls: tuple[int, ...] = ()
    """The one that each trial makes."""

    def prepare(self, workload: Workload) -> Workload:
        workload = workload.ready()
        return replace(workload, calls=tuple(workload.calls[call] for call in self.calls))


class TrialsReference(EagerReference):
    """Its verdicts number the trials. Those that gave the same bits must have the very same outputs."""

    def __init__(self, workload: Workload, timeout: float, calls: tuple[int, ...], plain: frozenset[int]) -> None:
        super().__init__(workload, timeout, float64="later", without_offsets=plain)
        self.calls = calls

    def firsts(self, outputs: tuple[Outputs, ...]) -> tuple[Outputs, ...]:
        """Of each call's first trial."""
        return tuple(outputs[self.calls.index(call)] for call in range(len(self.workload.calls)))

    def judge(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict:
        distinct: list[list[int]] = [[] for _ in self.workload.calls]
        for trial, call in enumerate(self.calls):
            if not any(run.outputs[trial] is run.outputs[earlier] for earlier in distinct[call]):
                distinct[call].append(trial)
        verdicts = []
        for turn in range(max(map(len, distinct))):
            trials = [own[min(turn, len(own) - 1)] for own in distinct]
            verdict = super().judge(DeviceRun(tuple(run.outputs[trial] for trial in trials)), criteria, title)
            rows = tuple(replace(row, call=trials[row.call]) for row in verdict.outputs)
            verdicts.append(replace(verdict, outputs=rows))
        return worst_of(verdicts)
