"""`check_kernel`: from one example to a report."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from layer_tests.check_kernel import devices as three_ways
from layer_tests.check_kernel import sanitizer, script, shipping, timing
from layer_tests.check_kernel.cases import Cases, KernelCase
from layer_tests.check_kernel.criteria import KernelCriteria
from layer_tests.check_kernel.examiner import FIRST_CALL_FACTOR, CaseVerdict, Examiner
from layer_tests.check_kernel.example import Example, Names
from layer_tests.check_kernel.observer import ObservedReference, Observer
from layer_tests.check_kernel.report import Failure, KernelReport, Property
from layer_tests.check_kernel.search import FAMILIES, Search
from layer_tests.check_kernel.survey import ReferenceTraits, survey
from layer_tests.engine import worker
from layer_tests.engine.devices import resolve
from layer_tests.inputs.layouts import Layout
from layer_tests.options import Options
from layer_tests.results.result import Result, Stage, Status
from layer_tests.support.names import choose

_SANITIZED_ELEMENTS = 1 << 16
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
    ) -> "Settings":
        named: Any = devices or ("CPU",)
        options = Options(devices=named, precision=precision, timeout=timeout)
        families = tuple(
            choose(name, FAMILIES, "family of cases") for name in ([skip] if isinstance(skip, str) else skip)
        )
        if tool:
            tool = choose("memcheck" if tool is True else tool, sanitizer.TOOLS, "tool of compute-sanitizer")
            sanitizer.program()
        return cls(options, bool(devices), families, vary, time, tool)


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
) -> KernelReport:
    """Whether `kernel` computes what `reference` does, on cases that are made from one example.

    Wrong arguments raise, and so does a reference that refuses the example. What the kernel does wrong is in the
    report. Both run in the worker, on the device of the inputs, which are left as they were.

    Args:
        kernel, reference: callables that take `*inputs` and return tensors.
        inputs: a tuple, or a dict of keyword arguments. Gradients are checked for the tensors that require them.
        devices: OpenVINO's devices, or "ORT", on which the converted reference is run as a third opinion.
        writes: the inputs that the kernel may write to, by position or by name.
        keep: the inputs whose shapes and values must stay the example's, such as a table of offsets.
        skip: families of cases that the kernel does not claim to handle, such as "nan" or "strided".
        vary: with False, only the example is checked.
        precision: "FP16" or "BF16" for a kernel that computes in fewer bits than its outputs have, as TF32 does.
        time: also measure the kernel, if it passes.
        sanitizer: a tool of compute-sanitizer, such as "memcheck", to run too.
        timeout: seconds, after which a call of the kernel is a hang.
    """
    shipping.stop_a_running_file()
    settings = Settings.of(devices, skip, vary, precision, time, sanitizer, timeout)
    return run(kernel, reference, Example.of(kernel, inputs, writes, keep), settings)


def run(kernel: Any, reference: Any, example: Example, settings: Settings) -> KernelReport:
    """`check_kernel`, for arguments that are already in order."""
    for name, function in (("kernel", kernel), ("reference", reference)):
        if isinstance(function, type) or not callable(function):
            found = f"the class {function.__name__}" if isinstance(function, type) else type(function).__name__
            raise TypeError(f"{name} must be a function or a module that takes the inputs, not {found}")
    if settings.sanitizer and example.device.type != "cuda":
        raise ValueError("compute-sanitizer needs inputs that are on a GPU")
    if settings.converts:
        settings = replace(settings, options=replace(settings.options, devices=resolve(settings.options.devices)))
    # A kernel may keep state or corrupt memory, so it shares its worker with no other check.
    worker.shared.restart()
    try:
        origin = script.FunctionSource(kernel, reference, shipping.ship(kernel, reference), settings.build)
        with _one_thread() if example.device.type == "cpu" else contextlib.nullcontext():
            return _Check(origin, example, settings).report()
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
        options = settings.options
        learnt = self._survey(example)
        assert learnt.dimensions is not None
        roles = tuple(
            replace(role, writable=role.writable or at in learnt.changed) for at, role in enumerate(example.roles)
        )
        self._cases = Cases(replace(example, roles=roles), learnt.dimensions)
        self._reference = ObservedReference(origin.shipped, Observer(roles, learnt.changed))
        criteria = KernelCriteria(options.precision, float64=True)
        self._examiner = Examiner(self._reference, self._cases, criteria, options.timeout)
        self._search = Search(self._examiner, settings.skip if settings.vary else FAMILIES, learnt.differentiable)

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
        if settings.vary:
            search.vary()
        failures = list(search.failures())
        if settings.sanitizer and not failures:
            failures = self._sanitized(settings.sanitizer)
        refused = {self._described(each): each.result.message for each in search.findings.values() if each.refused}
        report = self._assembled(failures, example, refused)
        if settings.time and not failures:
            report = self._timed(report)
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
        outcome = worker.run(survey, self._origin.shipped, example, varies, timeout=timeout)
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
        return learnt

    def _assembled(
        self, failures: list[tuple[CaseVerdict, list[CaseVerdict]]], example: CaseVerdict, refused: dict[str, str]
    ) -> KernelReport:
        findings = self._search.findings.values()
        listed = tuple(self._failure(smallest, others) for smallest, others in failures)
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
        failure = Failure(Property(finding.result.cause), self._cases.describe(case), message)
        roles = tuple(replace(role, gradient=role.gradient and case.backward) for role in self._cases.example.roles)
        options = {
            "writes": list(dict.fromkeys(role.argument for role in roles if role.writable)),
            "keep": sorted(self._cases.example.kept, key=str),
            "skip": _all_but(case),
            "precision": settings.options.precision if settings.options.precision != "FP32" else "",
            "sanitizer": settings.sanitizer if failure.broken is Property.SANITIZER else "",
            "timeout": settings.options.timeout / FIRST_CALL_FACTOR if failure.broken is Property.HANG else 0,
        }
        write = partial(script.write, self._origin, str(failure), self._cases, case, roles, options)
        return replace(failure, others=tuple(self._cases.describe(each.case) for each in others), write_script=write)

    def _sanitized(self, tool: str) -> list[tuple[CaseVerdict, list[CaseVerdict]]]:
        elements = self._cases.dimensions.elements
        chosen = [
            each
            for each in self._search.findings.values()
            if each.passed
            and not each.case.values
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

    def _timed(self, report: KernelReport) -> KernelReport:
        example, timeout = self._cases.example, FIRST_CALL_FACTOR * self._settings.options.timeout
        outcome = worker.run(timing.measure, self._reference, example.call, example.device, timeout=timeout)
        if outcome.failure:
            return replace(report, notes=(*report.notes, f"It could not be timed. {outcome.message}"))
        return replace(report, timing=outcome.value)


def _all_but(case: KernelCase) -> list[str]:
    """What a script skips. It is given the case's inputs, but the layout of an output's gradient must be made."""
    needed = case.family if case.backward and case.layout is not Layout.DENSE else None
    return [family for family in FAMILIES if family != needed] if needed else []
