"""What a check found, as plain data."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from textwrap import indent
from typing import Any


class Status(StrEnum):
    PASS = "pass"
    WRONG_STRUCTURE = "wrong_structure"
    WRONG_DTYPE = "wrong_dtype"
    WRONG_SHAPE = "wrong_shape"
    WRONG_VALUE = "wrong_value"
    UNSUPPORTED = "unsupported"
    ERROR = "error"
    CRASH = "crash"
    HANG = "hang"
    SKIPPED = "skipped"

    @property
    def failed(self) -> bool:
        return self not in (Status.PASS, Status.SKIPPED)

    @property
    def wrong(self) -> bool:
        """The device ran, and disagrees."""
        return self.startswith("wrong_")


class Stage(StrEnum):
    REFERENCE = "reference"
    CAPTURE = "capture"
    CONVERT = "convert"
    COMPILE = "compile"
    INFER = "infer"
    COMPARE = "compare"


class CheckFailed(AssertionError):
    """A device disagrees with eager PyTorch, or nothing was compared."""


@dataclass(frozen=True)
class Result:
    """One mode on one device, against eager."""

    status: Status
    stage: Stage
    mode: str
    device: str
    precision: str
    """The precision that the device really used."""
    message: str = ""
    notes: tuple[str, ...] = ()
    max_error: float | None = None
    """The largest finite difference from eager, where values were compared."""
    signal: str | None = None
    times: Mapping[str, float] = field(default_factory=dict)
    """Seconds, by stage."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Of "torch", "openvino" and the "device"."""
    ops: tuple[str, ...] = ()
    """The operations in the captured graph, each once, such as "aten::celu"."""
    launches: Mapping[str, int] = field(default_factory=dict)
    """How often each kernel of custom_ops ran."""

    @property
    def label(self) -> str:
        return f"{self.mode} on {self.device}"

    def __str__(self) -> str:
        setting = self.precision + (f", OpenVINO {self.versions['openvino']}" if "openvino" in self.versions else "")
        stage = "" if self.stage is Stage.COMPARE else f", in {self.stage}"
        details = "".join(f"\n{indent(text, '  ')}" for text in (self.message, *self.notes) if text)
        return f"{self.status}: {self.label} ({setting}){stage}{details}"


@dataclass(frozen=True)
class Pair:
    """Two devices against each other. `first`, `second` and `further` are labels of results."""

    first: str
    second: str
    status: Status
    message: str = ""
    max_error: float | None = None
    further: str | None = None
    """Where they disagree: the one that is further from the float64 reference."""

    def __str__(self) -> str:
        details = f"\n{indent(self.message, '  ')}" if self.message else ""
        return f"{self.status}: {self.first} against {self.second}{details}"


@dataclass(frozen=True)
class Report:
    results: tuple[Result, ...]
    pairs: tuple[Pair, ...] = ()

    @property
    def ok(self) -> bool:
        """Something was compared, and all of it passed."""
        statuses = [result.status for result in self.results]
        return Status.PASS in statuses and not any(status.failed for status in statuses)

    def raise_for_status(self) -> None:
        __tracebackhide__ = True
        if not self.ok:
            raise CheckFailed(f"{self}{rerun_line()}")

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __str__(self) -> str:
        failures_first = sorted(self.results, key=lambda result: not result.status.failed)
        return "\n".join(map(str, [*failures_first, *(pair for pair in self.pairs if pair.status.failed)]))


def rerun_line() -> str:
    """The command that reruns the current pytest test, as a line to append to a failure."""
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    return f"\n  rerun: pytest {shlex.quote(test)}" if test else ""
