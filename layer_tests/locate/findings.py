"""What `locate` found, as plain data."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from textwrap import indent
from typing import Any

from layer_tests.graph.provenance import Source
from layer_tests.results.result import Report, Status
from layer_tests.saved_model.scopes import ScopeEntry, code_of


class Kind(StrEnum):
    DEFECT = "defect"
    """The operation fails alone, on eager's inputs."""
    COMBINATION = "combination"
    """Each operation of the span is right alone. Together they fail, as when they are fused."""
    OVERFLOW = "overflow"
    """Right in FP32, but its values are too large or too small for 16 bits."""
    PRECISION = "precision"
    """Right in FP32, but in 16 bits it loses digits that the outputs need."""
    CAPTURE = "capture"
    """Python code whose outcome the capture has fixed, so that the graph is wrong for other inputs."""
    SAVED = "saved"
    """A saved model has another weight or another operation there than the module."""
    STORAGE = "storage"
    """A constant that saving in FP16 has clamped or flushed to zero."""
    QUANTISER = "quantiser"
    """It clips the values that it is given, or its step is larger than a part of them."""


@dataclass(frozen=True)
class Operation:
    module_path: str
    """As in `named_modules()`. The model itself has the empty path."""
    op: str
    """Such as aten.softplus.default."""
    source: Source

    def __str__(self) -> str:
        return f"{self.op} in {self.module_path or 'the model itself'}" + (f" ({self.source})" if self.source else "")


@dataclass(frozen=True)
class Invocation(Operation):
    # A line is the same culprit in each round of a loop, whatever its sizes are then.
    call: str = field(default="", compare=False, kw_only=True)
    """With its arguments, such as softplus(float32[4, 8], beta=3, threshold=20). It is empty where there are none."""

    @property
    def line(self) -> tuple[str, ...]:
        """The same for one call in each of a model's blocks."""
        return self.op, self.source or self.module_path, self.call


@dataclass(frozen=True)
class Culprit(Invocation):
    kind: Kind
    status: Status
    message: str
    max_error: float | None
    """The largest difference from eager when it runs alone."""
    steps: dict[str, int] = field(hash=False)
    """Its number among the graph's operations, by the label of each result in which it fails."""
    span: tuple[Operation, ...]
    """The fewest operations that show the failure. The last is this one."""
    depth: float
    """How far into the model it runs, from 0 to 1."""
    _write: Callable[[], str] = field(repr=False, compare=False)
    times: int = 1
    """How often its line runs and fails in this way, as in a loop. The other fields are of the first time."""

    @property
    def seen(self) -> tuple[str, ...]:
        """Such as ("trace on CPU", "export on CPU")."""
        return tuple(self.steps)

    @property
    def reproducer(self) -> str:
        """A standalone script with small inputs. It is written on first use, which takes a few seconds."""
        return self._write()

    def to_dict(self) -> dict[str, Any]:
        fields = {key: value for key, value in vars(self).items() if key not in ("_write", "depth")}
        span = [asdict(operation) | {"code": operation.source.code} for operation in self.span]
        return fields | {"code": self.source.code, "seen": self.seen, "span": span}

    def __str__(self) -> str:
        others = [f"with {operation}" for operation in self.span[:-1]]
        details = indent("\n".join([*others, self.message]), "  ")
        times = f", {self.times} times" if self.times > 1 else ""
        return f"{self.kind}: {super().__str__()}{times}, {self.status} in {', '.join(self.seen)}\n{details}"


@dataclass(frozen=True)
class Layer(Operation):
    """One floating-point result on the way through the model."""

    step: int
    error: float
    """The norm of the device's difference from eager, over the norm of eager's value."""
    growth: float
    """`error` over the largest error among its inputs, or over the precision's epsilon if that is more."""
    range: tuple[float, float] | None = None
    """In a profile of 16 bits: the size that a quarter of its nonzero values lie below, and the largest."""


@dataclass(frozen=True)
class Profile:
    """Error against depth, for one mode on one device."""

    label: str
    precision: str
    steps: int
    layers: tuple[Layer, ...]
    jumps: tuple[Layer, ...]
    """Where the error grows most, in execution order."""
    not_finite: tuple[Layer, ...] = ()
    """The results with NaN or infinity where eager has a number. Their `error` is that of the other elements."""


@dataclass(frozen=True)
class LayerLoss:
    module_path: str
    format: str
    loss: float
    """At the outputs, with only this layer compressed. 1e30 stands for NaN or infinity."""
    keep: bool
    """It is among the few that are best left uncompressed."""
    nodes: tuple[str, ...] = ()
    """The names of its quantised nodes."""
    damaged: tuple[str, ...] = ()
    """Its constants that FP16 has clamped or flushed."""
    weights: tuple[int, ...] = field(default=(), repr=False)
    """The numbers of its constants among the model's."""
    scope: tuple[ScopeEntry, ...] = field(default=(), repr=False)
    """Its quantised nodes, as any conversion has them."""


@dataclass(frozen=True)
class SizeAndLoss:
    """The model with some of its layers restored."""

    layers: int
    size: int
    """Of its constants, in bytes."""
    loss: float


@dataclass(frozen=True)
class Ranking:
    """The layers of a compressed model, by the loss that each adds."""

    label: str
    layers: tuple[LayerLoss, ...]
    loss: float
    """With all of them compressed."""
    loss_after: float
    """Without those to keep."""
    curve: tuple[SizeAndLoss, ...] = ()

    @property
    def ignored_names(self) -> list[str]:
        """For `nncf.IgnoredScope(names=...)`, with the very conversion that was compressed."""
        return list(dict.fromkeys(name for layer in self.layers if layer.keep for name in layer.nodes))

    @property
    def ignored_scope(self) -> str:
        """The code of an `nncf.IgnoredScope` for any conversion of the module."""
        return code_of(entry for layer in self.layers if layer.keep for entry in layer.scope)

    @property
    def advice(self) -> str:
        kept = [layer.module_path or "the model itself" for layer in self.layers if layer.keep]
        before = "NaN or infinity" if self.loss >= 1e30 else f"{100 * self.loss:.3g}%"
        gain = f"takes the loss from {before} to {100 * self.loss_after:.3g}%"
        if not self.ignored_names:
            return f"Keeping {', '.join(kept)} in FP32 {gain}."
        which = "1 layer" if len(kept) == 1 else f"{len(kept)} layers"
        return f"Leaving {which} uncompressed {gain}. Give NNCF:\nignored_scope={self.ignored_scope}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"advice": self.advice}

    def __str__(self) -> str:
        shown = self.layers[: max(10, sum(layer.keep for layer in self.layers))]
        rows = (f"  {100 * each.loss:.3g}% {each.module_path or 'the model itself'} ({each.format})" for each in shown)
        return "\n".join([f"The loss that each layer adds ({self.label}):", *rows, self.advice])


@dataclass(frozen=True)
class Findings:
    report: Report
    """What `check` says."""
    culprits: list[Culprit]
    """The operations that are wrong even when fed right inputs, in execution order."""
    harmless: list[Culprit]
    """Operations that differ slightly, in form, in ties or at extreme values, and that the outputs do not show."""
    profiles: tuple[Profile, ...]
    notes: tuple[str, ...]
    rankings: tuple[Ranking, ...] = ()
    """For a compressed saved model without a defect."""

    @property
    def first(self) -> Culprit | None:
        return next(iter(self.culprits), None)

    @property
    def ok(self) -> bool:
        return self.report.ok and not self.culprits

    def to_dict(self) -> dict[str, Any]:
        return self.report.to_dict() | {
            "ok": self.ok,
            "culprits": [culprit.to_dict() for culprit in self.culprits],
            "harmless": [culprit.to_dict() for culprit in self.harmless],
            "notes": self.notes,
            "profiles": [asdict(profile) for profile in self.profiles],
            "rankings": [ranking.to_dict() for ranking in self.rankings],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __str__(self) -> str:
        blamed = list(map(str, self.culprits)) or ["No operation is to blame."]
        return "\n".join([str(self.report), *blamed, *map(str, self.rankings), *self.notes])
