"""What a mended model has to pass: the user's inputs and fresh ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from layer_tests.engine import planning
from layer_tests.engine.device_run import DeviceRun
from layer_tests.engine.job import Job
from layer_tests.engine.judge import Criteria, Verdict, judge
from layer_tests.engine.many_calls import reference_for
from layer_tests.engine.references import EagerReference
from layer_tests.fix.converted import Shapes
from layer_tests.inputs.outputs import Layout, layout_of
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import Options


@dataclass(frozen=True)
class Goal:
    workload: Workload
    """With the fresh calls."""
    fresh: tuple[str, ...]
    """What is new in each of its last calls: "values" or "sizes"."""
    options: Options
    job: Job
    """Its eager reference serves every attempt."""
    shapes: Shapes | None = None
    """If only some sizes are fixed."""

    @classmethod
    def of(cls, given: Workload, fresh: Sequence[tuple[str, Call]], options: Options) -> "Goal":
        workload = given
        for kind, call in fresh:
            workload = workload.with_call(call, f"fresh {kind}")
        reference = _GivenFirst(workload, given, options.timeout)
        (job,) = planning.jobs(replace(workload, module=None), options, judged=False)
        job = replace(job, payload=reference.payload, reference=reference, same_draws=reference.known.same_draws)
        return cls(workload, tuple(kind for kind, _ in fresh), options, job)

    @property
    def given(self) -> int:
        """How many of the calls are the user's."""
        return len(self.workload.calls) - len(self.fresh)

    @property
    def reference(self) -> EagerReference:
        assert isinstance(self.job.reference, EagerReference)
        return self.job.reference

    @property
    def layout(self) -> Layout:
        return layout_of(next(iter(self.reference.outputs), ()))

    @property
    def is_complex(self) -> bool:
        return any(output.tensor.is_complex() for output in self.reference.outputs[0])


class _GivenFirst(EagerReference):
    """To condemn a model takes many eager runs. If the user's own inputs do it, the fresh ones are spared those."""

    def __init__(self, workload: Workload, given: Workload, timeout: float) -> None:
        super().__init__(workload, timeout, same_draws=True)
        self._given = given

    @cached_property
    def _of_given(self) -> EagerReference:
        return reference_for(self._given, self._timeout, same_draws=True)

    def judge(self, run: DeviceRun, criteria: Criteria, title: str) -> Verdict:
        own = run.outputs[: len(self._given.calls)]
        quick = (judge(*pair, criteria, ("", "")) for pair in zip(self.expected(criteria), own, strict=False))
        if len(own) < len(run.outputs) and any(each.status.failed for each in quick):
            verdict = self._of_given.judge(replace(run, outputs=own), criteria, title)
            if verdict.status.failed:
                return verdict
        return super().judge(run, criteria, title)
