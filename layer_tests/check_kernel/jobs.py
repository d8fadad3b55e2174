"""The engine's job for a case."""

import math
from dataclasses import dataclass, field, replace

from layer_tests.check_kernel.backend import Conditions, Kernel, Underway
from layer_tests.check_kernel.cases import Cases, KernelCase
from layer_tests.check_kernel.criteria import KernelCriteria
from layer_tests.check_kernel.observer import ObservedReference
from layer_tests.check_kernel.trials import ForEachTrial, TrialsReference
from layer_tests.check_kernel.variants import Allowed, Variants
from layer_tests.engine.job import Execution, Job, execute
from layer_tests.engine.references import pack
from layer_tests.inputs.layouts import Layout
from layer_tests.inputs.workload import Call, Workload

FIRST_CALL_FACTOR = 6
"""The example has this many times the time limit, because the kernel may be compiled in it."""


@dataclass
class Learnt:
    """From the cases so far."""

    has_hung: bool = False
    slowest: float = 0
    takes_other_values: bool = True
    variants: frozenset[int] = frozenset()
    of_example: dict[bool, int] = field(default_factory=dict)
    """How many of the variants its forward pass added, and its backward pass."""
    without_offsets: dict[bool, frozenset[int]] = field(default_factory=dict)
    """As in `EagerReference`, for the forward pass and for the backward pass, once the example has passed it."""
    notes: list[str] = field(default_factory=list)


@dataclass
class CaseJobs:
    reference: ObservedReference
    cases: Cases
    criteria: KernelCriteria
    timeout: float
    learnt: Learnt = field(default_factory=Learnt)

    @property
    def patience(self) -> float:
        """The seconds for work that may begin with loading or compiling."""
        return self.timeout * FIRST_CALL_FACTOR

    @property
    def on_gpu(self) -> bool:
        return self.cases.example.device.type == "cuda"

    @property
    def notes(self) -> list[str]:
        return self.learnt.notes

    def execute(self, job: Job) -> Execution:
        execution = execute(job)
        if underway := execution.outcome.latest(Underway):
            self.learnt.variants |= frozenset(underway.compiled)
        return execution

    def job(
        self,
        case: KernelCase,
        trials: tuple[Conditions, ...],
        calls: tuple[Call, ...] = (),
        allowed: Allowed = Allowed.ANY,
        judged: bool = True,
    ) -> Job:
        order = tuple(range(len(calls))) or tuple(int(trial.refill) for trial in trials)
        both = (case, replace(case, swapped=not case.swapped))
        workload = Workload(self.module(case), calls or tuple(map(self.cases.first_call, both[: max(order) + 1])))
        first = workload.calls[0]
        # A second hang is no news, and need not be waited for as long.
        usual = min(self.timeout, 1.0) if self.learnt.has_hung else self.timeout
        limit = self.patience if case.given else math.ceil(usual + 2 * self.learnt.slowest)
        # An offset comes from the function and from its values, and not from their shapes.
        is_ordinary = not case.number and (not case.values or case.family in ("nan", "inf"))
        plain = self.learnt.without_offsets.get(case.backward) if is_ordinary else None
        reference = TrialsReference(workload, max(limit, self.timeout), order, plain or frozenset()) if judged else None
        backend = Kernel(
            str(self.cases.example.device).upper().removesuffix(":0"),
            self.criteria.precision,
            trials=trials,
            offsets=tuple(int(tensor.storage_offset()) for tensor in first.tensors),
            limit=limit,
            variants=Variants(allowed, self.learnt.variants, tunes_fully=case.given),
        )
        keyed = case.backward or bool(self.reference.observer.changed)
        criteria = replace(self.criteria, keyed=keyed, backward=case.backward)
        if repetition := case.repetition:
            counts = self.cases.dimensions.with_counts(self.cases.example, repetition.sizes).with_tensors(first.tensors)
            backend = replace(backend, repetition=repetition, counts=counts)
            criteria = replace(criteria, unjudged=repetition.unjudged)
        payload = reference.payload if reference else pack(workload)
        # A crash that a new worker does not repeat is still the kernel's: nothing else has run in this one.
        capture = ForEachTrial("kernel", calls=order)
        return Job(payload, capture, backend, reference, criteria, self.patience, limit, confirm_crash=False)

    def module(self, case: KernelCase) -> ObservedReference:
        incoming = case.layout if case.only in (None, len(self.cases.example.roles)) else Layout.DENSE
        observer = replace(self.reference.observer, backward=case.backward, incoming=incoming, packed=case.packed)
        return replace(self.reference, observer=observer)
