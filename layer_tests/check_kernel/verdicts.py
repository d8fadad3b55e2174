"""What became of one case."""

from dataclasses import dataclass, replace

from layer_tests.check_kernel.backend import LEFT_OUT, Underway
from layer_tests.check_kernel.cases import KernelCase
from layer_tests.check_kernel.report import Property
from layer_tests.engine.job import Execution
from layer_tests.results.result import Result, Stage, Status


@dataclass(frozen=True)
class CaseVerdict:
    case: KernelCase
    result: Result
    """Its cause is a `Property`, if the kernel failed."""
    seconds: float = 0
    """Of one call of the kernel and one of the reference, without compilation."""
    if_stale: "CaseVerdict | None" = None
    """The verdict that holds instead if the case passes as the first call of a new worker."""

    @classmethod
    def of(cls, case: KernelCase, execution: Execution) -> "CaseVerdict":
        underway, result = execution.outcome.latest(Underway), execution.result
        return cls(case, replace(result, message=underway.problem) if underway and underway.problem else result)

    @property
    def passed(self) -> bool:
        return self.result.status is Status.PASS

    @property
    def dropped(self) -> bool:
        return self.result.stage is Stage.REFERENCE

    @property
    def left_out(self) -> bool:
        return self.result.cause == LEFT_OUT

    @property
    def refused(self) -> bool:
        return self.result.status is Status.UNSUPPORTED and not self.left_out

    @property
    def failed(self) -> bool:
        return not (self.passed or self.dropped or self.refused or self.left_out)

    def failing(self, broken: Property, message: str) -> "CaseVerdict":
        unsure = self.case.backward and broken is not Property.GRADIENT
        where = "In the forward or the backward pass. " * unsure
        return replace(self, result=replace(self.result, cause=broken, message=where + message))

    def dropped_for(self, reason: str) -> "CaseVerdict":
        return CaseVerdict(self.case, self.result.ending(Status.SKIPPED, Stage.REFERENCE, reason))
