"""`check_kernel`: from one example to a report."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from time import monotonic
from typing import Any

import torch

from layer_tests.check_kernel import authorship, overflow, sanitizer, script, shipping
from layer_tests.check_kernel import devices as three_ways
from layer_tests.check_kernel.cases import Cases, KernelCase
from layer_tests.check_kernel.criteria import KernelCriteria
from layer_tests.check_kernel.examiner import Examiner
from layer_tests.check_kernel.example import OUTPUT_GRADIENT, Example, Names
from layer_tests.check_kernel.grades import CHEATS, grade_of
from layer_tests.check_kernel.jobs import FIRST_CALL_FACTOR
from layer_tests.check_kernel.observer import ObservedReference, Observer
from layer_tests.check_kernel.report import Authorship, Failure, Grade, KernelReport, Property
from layer_tests.check_kernel.search import FAMILIES, Search
from layer_tests.check_kernel.survey import ReferenceTraits, survey
from layer_tests.check_kernel.verdicts import CaseVerdict
from layer_tests.engine import worker
from layer_tests.engine.devices import resolve
from layer_tests.inputs.layouts import Layout
from layer_tests.options import Options
from layer_tests.results.result import Result, Stage, Status
from layer_tests.support.names import choose

Found = tuple[CaseVerdict, list[CaseVerdict]]
"""The smallest case that fails in some way, and the others that do."""

_SANITIZED_ELEMENTS = 1 << 16
# They take seconds to import, which the next check need not wait for, nor this one after a crash.
_MANY_MODULES = 500
_HAS_HUGE_CASE = ("cuda",)
_COMPILED = "What torch.compile wraps was checked as it is written. The code that torch.compile makes of it was not."


@dataclass(frozen=True)
class Settings:
    """The options of `check_kernel`, validated."""

    options: Options
    converts: bool
    skip: tuple[str, ...]
    vary: bool
    time: bool
    sanitizer: str | None
    fail_on: Grade
    budget: float
    stops_early: bool = False
    """No other case is tried once the example has failed."""
    build: str = ""
    """For scripts: an expression that gives the kernel, the reference and the example."""

    @classmethod
    def of(
        cls,
        devices: Sequence[str],
        skip: Iterable[str],
        vary: bool,
        precision: str,
        time: bool,
        tool: str | None,
        timeout: float,
        fail_on: str,
        budget: float | None,
    ) -> "Settings":
        named: Any = devices or ("CPU",)
        options = Options(devices=named, precision=precision, timeout=timeout)
        families = tuple(
            choose(name, FAMILIES, "family of cases") for name in ([skip] if isinstance(skip, str) else skip)
        )
        if tool:
            tool = choose("memcheck" if tool is True else tool, sanitizer.TOOLS, "tool of compute-sanitizer")
            sanitizer.program()
        if budget is not None and not (isinstance(budget, Real) and budget > 0):
            raise ValueError(f"budget must be a positive number of seconds, not {budget!r}")
        grade = Grade(choose(fail_on, tuple(map(str, Grade)), "grade"))
        return cls(options, bool(devices), families, vary, time, tool, grade, budget or math.inf)


def check_kernel(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Any,
    devices: Sequence[str] = (),
    *,
    writes: Names = (),
    keep: Names = (),
    skip: Iterable[str] = (),
    vary: bool = True,
    precision: str = "FP32",
    time: bool = False,
    sanitizer: str | None = None,
    timeout: float = 10,
    fail_on: str = "nan",
    budget: float | None = None,
) -> KernelReport:
    """Whether `kernel` computes what `reference` does, on cases that are made from one example.

    Wrong arguments raise, and so does a reference that refuses the example. What the kernel does wrong is in the
    report. Both run in the worker, on the device of the inputs, which are left as they were.

    Args:
        kernel, reference: callables that take `*inputs` and return tensors.
        inputs: a tuple, or a dict of keyword arguments. Gradients are checked for the tensors that require them,
            and for a module's parameters.
        devices: OpenVINO's devices, or "ORT", on which the converted reference is run as a third opinion.
        writes: the inputs that the kernel may write to, by position or by name. "grad_output" lets its backward pass
            write to the gradient that it is given.
        keep: the inputs whose shapes and values must stay the example's, such as a table of offsets.
        skip: families of cases that the kernel does not claim to handle, such as "nan" or "strided".
        vary: with False, only the example is checked.
        precision: "FP16" or "BF16" for a kernel that computes in fewer bits than its outputs have, as TF32 does.
        time: also measure the kernel, if it passes.
        sanitizer: a tool of compute-sanitizer, such as "memcheck", to run too.
        timeout: seconds, after which a call of the kernel is a hang.
        fail_on: the mildest grade that fails: "values", "memory", "shapes" or "nan", from the worst to the mildest.
        budget: seconds, after which no further case is begun. The report says what was not tried.
    """
    shipping.stop_a_running_file()
    settings = Settings.of(devices, skip, vary, precision, time, sanitizer, timeout, fail_on, budget)
    return run(kernel, reference, Example.of(kernel, inputs, writes, keep), settings)


def run(kernel: Any, reference: Any, example: Example, settings: Settings, loaded: bool = False) -> KernelReport:
    """`check_kernel`, for arguments that are already in order. With `loaded`, the worker has only loaded the two."""
    for name, function in (("kernel", kernel), ("reference", reference)):
        if isinstance(function, type) or not callable(function):
            found = f"the class {function.__name__}" if isinstance(function, type) else type(function).__name__
            raise TypeError(f"{name} must be a function or a module that takes the inputs, not {found}")
    if settings.sanitizer and example.device.type != "cuda":
        raise ValueError("compute-sanitizer needs inputs that are on a GPU")
    if settings.converts:
        settings = replace(settings, options=replace(settings.options, devices=resolve(settings.options.devices)))
    # A kernel may keep state or corrupt memory, so it shares its worker with no other check.
    if not loaded:
        worker.shared.restart()
    try:
        origin = script.FunctionSource(kernel, reference, shipping.ship(kernel, reference), settings.build)
        with _one_thread():
            check = _Check(origin, example, settings)
            with worker.shared.standing_by(check.slow_imports):
                return check.report()
    finally:
        worker.shared.restart()


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Between its many small comparisons, this process's threads would spin on the cores that the kernel needs."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class _Check:
    def __init__(self, origin: script.FunctionSource, example: Example, settings: Settings) -> None:
        self._origin, self._settings, self._notes = origin, settings, [_COMPILED] * origin.shipped.payload.unwrapped
        options, deadline = settings.options, monotonic() + settings.budget
        learnt = self._survey(example)
        assert learnt.dimensions is not None
        shared = [name for name in learnt.imports if name in sys.modules]
        self.slow_imports = shared if len(shared) >= _MANY_MODULES else []
        roles = tuple(
            replace(role, writable=role.writable or at in learnt.changed) for at, role in enumerate(example.roles)
        )
        self._cases = Cases(replace(example, roles=roles), learnt.dimensions)
        observer = Observer(roles, learnt.changed, learnt.parameters, example.reuses_gradient, learnt.subclasses)
        self._reference = ObservedReference(origin.shipped, observer)
        criteria = KernelCriteria(options.precision, float64=True)
        self._examiner = Examiner(self._reference, self._cases, criteria, options.timeout)
        skipped = settings.skip if settings.vary else FAMILIES
        # A kernel that is meant for one size is not meant for a huge one.
        skipped += ("overflow",) * ("sizes" in skipped or example.device.type not in _HAS_HUGE_CASE)
        self._search = Search(self._examiner, skipped, learnt.differentiable, deadline)

    def report(self) -> KernelReport:
        search, settings = self._search, self._settings
        example = search.example()
        if refusal := next((each for each in search.findings.values() if each.refused or each.dropped), None):
            if refusal.dropped:
                raise ValueError(f"the reference does not run on the example. {refusal.result.message}")
            what = "Its backward refuses" if refusal.case.backward else "It refuses"
            message = f"{what} the example. {refusal.result.message}"
            result = refusal.result.ending(Status.ERROR, Stage.INFER, message, Property.ERROR)
            return self._assembled([(replace(refusal, result=result), [])], example, refused={})
        # After a cheat, what other cases show is a matter of chance.
        if settings.vary and example.result.cause not in CHEATS and (example.passed or not settings.stops_early):
            search.vary()
        failures = list(search.failures(shrinks=example.passed or not settings.stops_early))
        if settings.sanitizer and not any(map(self._counts, failures)):
            failures += self._sanitized(settings.sanitizer)
        timing, forward = None, KernelCase(example.case.sizes, given=True)
        if settings.time and not any(map(self._counts, failures)):
            timed, timing = self._examiner.timed(forward)
            failures += [(timed, [])] if timed.failed else []
            self._notes += [f"It could not be timed. {timed.result.message}"] * (timed.dropped or timed.refused)
        work = self._authorship(forward) if example.passed and not any(map(self._counts, failures)) else None
        # This comes last, since an illegal access costs the worker.
        if search.anchors and not any(map(self._counts, failures)) and search.is_due("overflow"):
            failures += self._overflowing()
        if any(map(self._counts, failures)):
            timing = work = None
        refused = {self._described(each): each.result.message for each in search.findings.values() if each.refused}
        report = replace(self._assembled(failures, example, refused), timing=timing, authorship=work)
        if settings.converts:
            wrong = [each.case for each, _ in failures if each.result.cause == Property.VALUES]
            for case in dict.fromkeys([replace(example.case, backward=False, swapped=False), *wrong[:1]]):
                options = replace(settings.options, precision="FP32")
                found = three_ways.compare(self._examiner, self._origin.reference, case, options)
                verdict = f"{report.verdict}\n{found.verdict}".strip()
                report = replace(report, results=report.results + found.results, pairs=report.pairs + found.pairs)
                report = replace(report, verdict=verdict)
        return report

    def _survey(self, example: Example) -> ReferenceTraits:
        settings = self._settings
        timeout = FIRST_CALL_FACTOR * settings.options.timeout
        varies = settings.vary and not {"sizes", "empty"} <= set(settings.skip)
        outcome = worker.run(survey, self._origin.shipped, example, varies, "triton" in sys.modules, timeout=timeout)
        learnt = outcome.latest(ReferenceTraits) or ReferenceTraits()
        if not learnt.loaded:
            raise TypeError(f"the kernel and its reference cannot be loaded in the worker process. {outcome.message}")
        if learnt.dimensions is None:
            raise ValueError(f"the reference does not run on the example. {outcome.message}")
        if varies and not learnt.dimensions.groups and any(learnt.dimensions.example):
            cause = f" {outcome.message}" if outcome.failure else ""
            self._notes.append(f"No other sizes were tried, because the reference takes none.{cause}")
        if any(role.gradient for role in example.roles) and not learnt.differentiable:
            self._notes.append("No gradient was checked, because the reference's outputs have none.")
        if learnt.dimensions.unclear:
            self._notes.append(
                "A dimension of size 1 was not varied, as an input may be broadcast. Make it 2 in the example."
            )
        if learnt.unpaired:
            names = ", ".join(learnt.unpaired)
            self._notes.append(f"No gradient was checked for {names}: the kernel has no parameter with such values.")
        return learnt

    def _grade(self, found: Found) -> Grade:
        cases = (each.case for each in (found[0], *found[1]))
        grades = (grade_of(Property(found[0].result.cause), case, self._cases.dimensions.sizes) for case in cases)
        return min(grades, key=lambda grade: grade.rank)

    def _counts(self, found: Found) -> bool:
        """A failure on the example always does, since it may have kept the values from being judged."""
        on_example = any(each.case.given for each in (found[0], *found[1]))
        return on_example or self._grade(found).rank <= self._settings.fail_on.rank

    def _assembled(self, found: list[Found], example: CaseVerdict, refused: dict[str, str]) -> KernelReport:
        findings, found = self._search.findings.values(), sorted(found, key=lambda each: self._grade(each).rank)
        failures = list(filter(self._counts, found))
        listed = tuple(self._failure(*each) for each in failures)
        results: list[Result] = [
            replace(finding.result, message=str(failure), cause=str(failure.broken))
            for (finding, _), failure in zip(failures, listed, strict=True)
        ]
        notes = (*example.result.notes, *self._notes, *self._search.notes, *self._examiner.notes)
        return KernelReport(
            tuple(results or [example.result]),
            failures=listed,
            passed=tuple(self._described(each) for each in findings if each.passed),
            refused=refused,
            dropped=tuple(self._described(each) for each in findings if each.dropped),
            notes=tuple(dict.fromkeys(notes)),
            tolerated=tuple(self._failure(*each) for each in found if not self._counts(each)),
            untried=tuple(self._search.untried),
        )

    def _described(self, finding: CaseVerdict) -> str:
        return self._cases.describe(finding.case) + ", backward" * finding.case.backward

    def _failure(self, finding: CaseVerdict, others: list[CaseVerdict]) -> Failure:
        case, settings = finding.case, self._settings
        message = finding.result.message
        if case.family != "sizes" and not case.given and all(each.case.family == case.family for each in others):
            message += (
                f"\nIf the kernel is not meant for such inputs, it can refuse them, or you can skip {case.family!r}."
            )
        broken, grade = Property(finding.result.cause), self._grade((finding, others))
        if broken is Property.GRADIENT and self._reference.observer.only_parameters:
            message += "\nIf the module is only meant for inference, call its eval()."
        failure = Failure(broken, self._cases.describe(case), message, grade=grade)
        if broken is Property.FIXED_SHAPE:
            case = KernelCase(self._cases.dimensions.sizes, given=True)
        roles = tuple(replace(role, gradient=role.gradient and case.backward) for role in self._cases.example.roles)
        options = {
            "writes": list(dict.fromkeys(role.argument for role in roles if role.writable))
            + [OUTPUT_GRADIENT] * self._cases.example.reuses_gradient,
            "time": broken is Property.TIMED,
            "keep": sorted(self._cases.example.kept, key=str),
            "skip": _all_but(case, broken),
            "precision": settings.options.precision if settings.options.precision != "FP32" else "",
            "sanitizer": settings.sanitizer if failure.broken is Property.SANITIZER else "",
            "timeout": settings.options.timeout / FIRST_CALL_FACTOR if failure.broken is Property.HANG else 0,
        }
        write = partial(script.write, self._origin, str(failure), self._cases, case, roles, options)
        return replace(failure, others=tuple(self._cases.describe(each.case) for each in others), write_script=write)

    def _sanitized(self, tool: str) -> list[Found]:
        elements = self._cases.dimensions.elements
        chosen = [
            each
            for each in self._search.findings.values()
            if each.passed
            and not (each.case.values or each.case.number)
            and (each.case.given or elements(each.case.sizes) <= _SANITIZED_ELEMENTS)
        ]
        chosen.sort(key=lambda each: (bool(each.case.layout), elements(each.case.sizes)))
        runs = [(self._examiner.module(each.case), self._cases.first_call(each.case)) for each in chosen]
        if (found := sanitizer.first_error(tool, runs)) is None:
            self._notes.append(f"compute-sanitizer's {tool} found nothing in {len(runs)} cases.")
            return []
        finding = chosen[found[0]]
        result = finding.result.ending(Status.ERROR, Stage.INFER, found[1], Property.SANITIZER)
        self._search.findings[finding.case] = finding = replace(finding, result=result)
        return [(finding, [])]

    def _overflowing(self) -> list[Found]:
        findings = self._search.findings
        small = (KernelCase(self._search.anchors[0], backward=backward) for backward in (True, False))
        passed = [case for case in small if case in findings and findings[case].passed]
        if (finding := overflow.examine(self._examiner, passed)) is None:
            return []
        findings[finding.case] = finding
        return [(finding, [])] * finding.failed

    def _authorship(self, case: KernelCase) -> Authorship | None:
        work = self._examiner.authorship(case)
        if not (work and self._settings.time and self._examiner.on_gpu):
            return work
        names = worker.run(
            authorship.gpu_kernels, self._reference, self._examiner.packed_cases, timeout=self._examiner.patience
        )
        if names.failure:
            self._notes.append(f"Its GPU kernels could not be listed. {names.message}")
            return work
        return replace(work, gpu_kernels=names.value)


def _all_but(case: KernelCase, broken: Property) -> list[str]:
    """What a script skips. It is given the case's inputs, but the layout of an output's gradient must be made."""
    needed = [case.family] if case.backward and case.layout is not Layout.DENSE else []
    needed = {Property.FIXED_SHAPE: ["sizes"], Property.OVERFLOW: ["sizes", "overflow"]}.get(broken, needed)
    return [family for family in FAMILIES if family not in needed] if needed else []
