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
    ERROR = "error"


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

    @cached_property
    def script(self) -> str:
        """Python that checks this one case, and exits with 0 once it passes."""
        return self.write_script()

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
class KernelReport(Report):
    """`results` has one for each failure of the kernel, or one that passed, and then those of `devices`."""

    failures: tuple[Failure, ...] = ()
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
        failures = [
            {"property": each.broken, "case": each.case, "message": each.message, "others": each.others}
            for each in self.failures
        ]
        rest = {name: getattr(self, name) for name in ("passed", "refused", "dropped", "notes", "verdict")}
        timing = self.timing and asdict(self.timing)
        return {**Report(self.results, self.pairs).to_dict(), "failures": failures, **rest, "timing": timing}

    def __str__(self) -> str:
        own = [result for result in self.results if result.backend == "kernel"]
        counts = {
            "passed": len(self.passed),
            "failed": sum(1 + len(failure.others) for failure in self.failures),
            "refused by the kernel": len(self.refused),
            "dropped for the reference": len(self.dropped),
        }
        tally = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
        lines = [f"The kernel {'fails' if self.failures else 'passes'} on {own[0].device}. Cases: {tally}."]
        lines += map(str, self.failures)
        lines += self._refusals()
        lines += [str(result) for result in self.results if result not in own and _worth_showing(result)]
        return "\n".join(filter(None, [*lines, self.verdict, *self.notes, str(self.timing or "")]))

    def _refusals(self) -> list[str]:
        alike: dict[str, list[str]] = {}
        for case, error in self.refused.items():
            alike.setdefault(cause_of(error), []).append(case)
        return [f"refused: {self.refused[cases[0]].splitlines()[0]}\n  on {_some(cases)}" for cases in alike.values()]


def _worth_showing(result: Result) -> bool:
    return result.status.failed or bool(result.notes)


def _some(cases: tuple[str, ...] | list[str]) -> str:
    more = f"; and {len(cases) - _LISTED} more" if len(cases) > _LISTED else ""
    return "; ".join(cases[:_LISTED]) + more
