"""What a check found, as plain data."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from textwrap import indent
from typing import Any

from layer_tests.results.measures import Decoding, InputResult, TaskResult
from layer_tests.support import shell

SIGNALS_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
"""No fault of a program raises these: someone sent them."""
WHOLE = "whole"
"""As a part: all IRs of a folder together."""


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
class Diagnosis:
    """What a back end makes of one of its own exceptions."""

    cause: str
    unsupported: bool = False
    named: tuple[str, ...] = ()
    """Names such as aten.sin, among which are the operations that it lacks."""
    lead: str = ""
    """The cause in plain words, where the exception's own text does not begin with it. It goes before that text."""


@dataclass(frozen=True)
class OutputResult:
    """The values of one output, against eager's."""

    name: str
    status: Status
    max_error: float | None = None
    """The largest finite difference. None if no element is finite on both sides."""
    not_finite: int = 0
    """How many elements are NaN or infinite on one side only."""
    message: str = ""
    call: int = 0
    """0 for `inputs`, and from 1 on for `more_inputs`."""


@dataclass(frozen=True)
class Result:
    """One mode on one device, against eager."""

    status: Status
    stage: Stage
    mode: str
    device: str
    precision: str
    """The precision that the device really used, unless it is `predicted`. A defect is found in FP32."""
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
    backend: str = ""
    """One of "openvino", "onnxruntime" and "cuda"."""
    cause: str = ""
    """The failure in one line without sizes or values, which failures of the same kind share."""
    missing_ops: tuple[str, ...] = ()
    """Those of `ops` that the device says it lacks."""
    capture_differs: bool = False
    """The captured graph is already wrong in PyTorch."""
    reused: tuple[Stage, ...] = ()
    """The stages whose work was kept from an earlier job."""
    plain_call: bool = False
    """The model was made by the call that users make, with no wrapper of ours."""
    outputs: tuple[OutputResult, ...] = ()
    """Each output whose values were judged, the worst first."""
    killed: bool = False
    """The worker died of a signal that was sent to it, such as the kernel's when the machine is out of memory."""
    inputs: tuple[InputResult, ...] = ()
    """Each input, the worst first, where there are several."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """The properties that decide OpenVINO's rounding, as the compiled model reports them."""
    compression: tuple[str, ...] = ()
    """What is compressed in a saved model, such as "int8 weights"."""
    loss: float | None = None
    """|device − eager| / |eager| in norm, for the worst part of any output. None where that is NaN or infinite."""
    decoding: Decoding | None = None
    predicted: bool = False
    """The device lacks this precision, so its rounding was simulated."""
    agreement: float | None = None
    """The share of decisions (class, token, box) that equal eager's, over all inputs, in the worst of `tasks`."""
    tasks: tuple[TaskResult, ...] = ()
    part: str = ""
    """Of a folder of several IRs, such as "encoder", "tokenizer", or "whole" for all together."""

    @property
    def label(self) -> str:
        return f"{self.part or self.mode} on {self.device}"

    def noting(self, *notes: str) -> "Result":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    def ending(self, status: Status, stage: Stage, message: str, cause: str = "") -> "Result":
        return replace(self, status=status, stage=stage, message=message, cause=cause, max_error=None, outputs=())

    def lacking(self, ops: Sequence[str]) -> "Result":
        """A test whose graph lacks the operations that it is about has failed."""
        message = f"{', '.join(ops)} is not in the captured graph, which has: {', '.join(self.ops)}"
        return self.ending(Status.ERROR, Stage.CAPTURE, message) if ops else self

    def __str__(self) -> str:
        setting = self.precision + " predicted" * self.predicted
        setting += f", OpenVINO {release}" if (release := self.versions.get("openvino")) else ""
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
    at_fault: str | None = None
    """A back end, such as "OpenVINO", if it alone is wrong. "exporter" if two back ends are wrong in the same way."""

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
        return "\n".join(map(str, [*failures_first, *(pair for pair in self.pairs if pair.message)]))


def rerun_line() -> str:
    """The command that reruns the current pytest test, as a line to append to a failure."""
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    return f"\n  rerun: {shell.command(['pytest', test])}" if test else ""
