"""In the worker: which other numbers and integers are worth a case. Only the reference is run."""

from dataclasses import replace

from layer_tests.check_kernel import gpu
from layer_tests.check_kernel.cases import Cases, KernelCase, OtherNumber
from layer_tests.check_kernel.observer import ObservedReference
from layer_tests.check_kernel.survey import Counting
from layer_tests.engine import progress
from layer_tests.engine.judge import Criteria, Expected, judge
from layer_tests.inputs.discrete import other_numbers
from layer_tests.inputs.outputs import Outputs, snapshot
from layer_tests.inputs.values import Values
from layer_tests.results.result import Stage

_MOST_NUMBERS = 12


def numbers_that_matter(reference: ObservedReference, cases: Cases, case: KernelCase) -> list[OtherNumber]:
    """Those with which the reference has another result, and a sure one. A block size that it ignores is none."""

    def run(number: OtherNumber | None) -> Outputs:
        progress.enter(Stage.REFERENCE)
        return snapshot(cases.first_call(replace(case, number=number)).copy()(reference))

    usual, has_buffers = run(None), any(role.writable for role in cases.example.roles)

    def matters(number: OtherNumber) -> bool:
        try:
            outputs, again = run(number), run(number)
        except gpu.DeviceLost:
            raise
        except Exception:
            return False
        # A buffer for the result would have to change its shape too.
        fits = not has_buffers or [x.tensor.shape for x in outputs] == [x.tensor.shape for x in usual]
        is_sure = not _differ(outputs, again) and (_is_finite(outputs) or not _is_finite(usual))
        return fits and is_sure and _differ(usual, outputs)

    given = cases.numbers()
    candidates = [
        replace(number, value=value)
        for number in given[:_MOST_NUMBERS]
        for value in other_numbers(number.value, [each.value for each in given])
    ]
    return list(filter(matters, candidates))


def is_sized_by_values(reference: ObservedReference, cases: Cases, case: KernelCase) -> bool:
    """Whether the case's values change how much the reference makes, as in `bincount`."""

    def made(each: KernelCase) -> list[int]:
        call = cases.first_call(each).copy()
        with Counting() as counting:
            call(reference)
        return counting.made

    return sum(made(case)) > sum(made(replace(case, values=Values.ORDINARY)))


def _differ(one: Outputs, other: Outputs) -> bool:
    return judge(list(map(Expected, one)), other, Criteria(), ("", "")).status.failed


def _is_finite(outputs: Outputs) -> bool:
    return all(each.tensor.isfinite().all() for each in outputs)
