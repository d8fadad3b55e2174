"""What `check_kernel` found."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from textwrap import indent
from typing import Any

from layer_tests.results import output_files
from layer_tests.results.causes import cause_of
from layer_tests.results.result import Report, Result

_LISTED = 3


class Property(StrEnum):
    """What a kernel can do wrong."""

    VALUES = "wrong result"
    GRADIENT = "wrong gradient"
    READ = "read out of bounds"
    WRITE = "write out of bounds"
    UNWRITTEN = "output left unwritten"
    INPUT = "input changed"
    UNSTABLE = "result differs between runs"
    STALE = "state kept from an earlier call"
    STREAM = "wrong stream"
    CRASH = "crash or illegal access"
    HANG = "hang"
    SANITIZER = "error found by compute-sanitizer"
    BACKGROUND = "work left on a background thread"
    LAZY = "lazy tensor"
    TIMED = "wrong result when it is timed"
    OVERFLOW = "wrong past 2^31 elements"
    FIXED_SHAPE = "other shapes refused"
    LOAD = "does not compile or load"
    ERROR = "error"


class Grade(StrEnum):
    """How bad a failure is, the worst first. Each is spelt as `fail_on` takes it."""

    VALUES = "values"
    MEMORY = "memory"
    SHAPES = "shapes"
    NAN = "nan"

    @property
    def rank(self) -> int:
        return list(Grade).index(self)

    @property
    def words(self) -> str:
        return {
            Grade.VALUES: "wrong on ordinary values",
            Grade.MEMORY: "unsafe in memory",
            Grade.SHAPES: "wrong on other shapes, layouts or magnitudes",
            Grade.NAN: "differs only at NaN or infinity",
        }[self]


SCRIPT_NAMES = rf"failure_\d+_({'|'.join(each.name.lower() for each in Property)})\.py"


@dataclass(frozen=True)
class Failure:
    broken: Property
    case: str
    """The smallest inputs that were found to show it."""
    message: str
    others: tuple[str, ...] = ()
    """Further cases that fail in this way."""
    write_script: Callable[[], str] = field(default=str, repr=False, compare=False)
    grade: Grade = Grade.VALUES

    @cached_property
    def script(self) -> str:
        """Python that checks this one case, and exits with 0 once it passes."""
        return self.write_script()

    @property
    def words(self) -> str:
        """The verdict, if this is the worst."""
        return str(self.broken) if self.broken is Property.LOAD else self.grade.words

    def to_dict(self) -> dict[str, Any]:
        named = {name: getattr(self, name) for name in ("grade", "case", "message", "others")}
        return {"property": self.broken, **named}

    def __str__(self) -> str:
        also = f"\nAlso fails on {_some(self.others)}." if self.others else ""
        return f"{self.broken}, on {self.case}\n{indent(self.message + also, '  ')}"


@dataclass(frozen=True)
class KernelTiming:
    """Seconds for one call on the example."""

    kernel: float
    reference: float
    copy: float
    """Of a plain copy that moves as many bytes as the inputs and outputs have."""

    def __str__(self) -> str:
        kernel, reference, copy = (f"{seconds * 1e6:,.1f} µs" for seconds in (self.kernel, self.reference, self.copy))
        return (
            f"time: kernel {kernel}, reference {reference} ({self.reference / self.kernel:.2f}× the kernel's), "
            f"copy {copy} ({self.copy / self.kernel:.2f}×)"
        )


@dataclass(frozen=True)
class Authorship:
    """Who does the work in a call on the example."""

    own_code: bool
    """Something other than torch's operators wrote a part of the result."""
    torch_share: float
    """Of the time."""
    operators: tuple[str, ...]
    """Torch's, the slowest first."""
    gpu_kernels: tuple[str, ...] = ()

    def __str__(self) -> str:
        listed = f" ({_some(self.operators, ', ')})" if self.operators else ""
        said = f"torch's own operators take {self.torch_share:.0%} of its time{listed}"
        said += "" if self.own_code else ", and no code of its own writes the result"
        return "\n  ".join([f"work: {said}", *(f"GPU kernel: {name[:100]}" for name in self.gpu_kernels)])


@dataclass(frozen=True)
class KernelReport(Report):
    """`results` has one for each failure of the kernel, or one that passed, and then those of `devices`."""

    failures: tuple[Failure, ...] = ()
    """The worst first."""
    passed: tuple[str, ...] = ()
    """The cases that passed."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """The cases that the kernel refused, each with its exception."""
    dropped: tuple[str, ...] = ()
    """The cases that the reference refused, or has no sure answer for."""
    notes: tuple[str, ...] = ()
    verdict: str = ""
    """With `devices`: who agrees with whom."""
    timing: KernelTiming | None = None
    tolerated: tuple[Failure, ...] = ()
    """The failures whose grade is milder than `fail_on`."""
    untried: tuple[str, ...] = ()
    """The families of cases that the budget cut short."""
    authorship: Authorship | None = None

    @property
    def grade(self) -> Grade | None:
        """That of the worst failure, even if it is tolerated."""
        return min((each.grade for each in self.failures + self.tolerated), key=lambda x: x.rank, default=None)

    def write_scripts(self, folder: Path) -> list[str]:
        """One for each failure. It gives a line for each, which says where it is, or why there is none."""
        lines = []
        for number, failure in enumerate(self.failures, 1):
            try:
                text = failure.script
            except ValueError as error:
                lines.append(f"script: none, because {error}")
                continue
            output_files.write_script(path := folder / f"failure_{number}_{failure.broken.name.lower()}.py", text)
            lines.append(f"script: {path}")
        return lines

    def to_dict(self) -> dict[str, Any]:
        listed = {name: [each.to_dict() for each in getattr(self, name)] for name in ("failures", "tolerated")}
        plain = ("grade", "passed", "refused", "dropped", "untried", "notes", "verdict")
        measured = {"timing": self.timing, "authorship": self.authorship}
        return {
            **Report(self.results, self.pairs).to_dict(),
            **listed,
            **{name: getattr(self, name) for name in plain},
            **{name: value and asdict(value) for name, value in measured.items()},
        }

    def _first_line(self, device: str) -> str:
        counts = {
            "passed": len(self.passed),
            "failed": sum(1 + len(failure.others) for failure in self.failures + self.tolerated),
            "refused by the kernel": len(self.refused),
        }
        share = len(self.refused) / max(sum(counts.values()), 1)
        tally = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
        tally += f" ({share:.0%})" * bool(self.refused)
        tally += f", {len(self.dropped)} dropped for the reference" * bool(self.dropped)
        verdict = f"{'fails' if self.failures else 'passes'} on {device}"
        if self.failures:
            verdict += f": {self.failures[0].words}"
        elif self.tolerated:
            verdict += f", with a flaw that is tolerated: {self.tolerated[0].words}"
        return f"The kernel {verdict}. Cases: {tally}.{' The time ran out.' * bool(self.untried)}"

    def __str__(self) -> str:
        own = [result for result in self.results if result.backend == "kernel"]
        lines = [self._first_line(own[0].device), *map(str, self.failures)]
        lines += [f"tolerated: {failure}" for failure in self.tolerated]
        lines += [f"not tried, or only in part: {', '.join(self.untried)}"] * bool(self.untried)
        lines += self._refusals()
        lines += [str(result) for result in self.results if result not in own and _worth_showing(result)]
        lines += [self.verdict, *self.notes, str(self.authorship or ""), str(self.timing or "")]
        return "\n".join(filter(None, lines))

    def _refusals(self) -> list[str]:
        alike: dict[str, list[str]] = {}
        for case, error in self.refused.items():
            alike.setdefault(cause_of(error), []).append(case)
        return [f"refused: {self.refused[cases[0]].splitlines()[0]}\n  on {_some(cases)}" for cases in alike.values()]


def _worth_showing(result: Result) -> bool:
    return result.status.failed or bool(result.notes)


def _some(cases: tuple[str, ...] | list[str], separator: str = "; ") -> str:
    more = [f"and {len(cases) - _LISTED} more"] * (len(cases) > _LISTED)
    return separator.join([*cases[:_LISTED], *more])
