"""What `fix` did, and the model that came of it."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from textwrap import indent
from typing import Any

from layer_tests.locate.findings import Culprit, Operation, Ranking
from layer_tests.results.result import CheckFailed, Report

_NAMED = 3


class Action(StrEnum):
    MODE = "mode"
    """The model is captured in another mode."""
    CONSTANT = "constant"
    DECOMPOSITION = "decomposition"
    FORMULA = "formula"
    """One of our own ways to compute the operation."""
    BARRIER = "barrier"
    STATIC = "static"
    """The model takes only inputs of certain sizes."""
    FP32 = "fp32"
    RESTORED = "restored"
    """In a saved model, a layer or a constant is as in the module again."""


@dataclass(frozen=True)
class Rewrite(Operation):
    """A change that concerns the whole model has an empty `op`, unless it is made for one operation's sake."""

    action: Action
    description: str
    code: str = ""
    """PyTorch code that does the same, if that is short. It names the operation's arguments; the first is x."""
    times: int = 1
    """How often its line runs and was rewritten in this way, as in a loop."""

    def __str__(self) -> str:
        place = super().__str__() if self.op else "The whole model"
        place += f", {self.times} times" if self.times > 1 else ""
        return f"{place}\n{indent(self.description, '  ')}" + (f"\n{indent(self.code, '    ')}" if self.code else "")


@dataclass(frozen=True)
class Timing:
    """The median seconds of one inference on the first inputs."""

    before: float | None
    """None if the model did not run before."""
    after: float
    in_fp32: float | None = None
    in_16_bits: float | None = None
    """With all of the model in that precision, where some of it was kept in FP32 or restored."""

    def __str__(self) -> str:
        now = f"An inference takes {self.after * 1e3:.3g} ms"
        if self.in_fp32 and self.in_16_bits:
            others = f"{self.in_fp32 * 1e3:.3g} ms all in FP32 and {self.in_16_bits * 1e3:.3g} ms all in 16 bits"
            return f"{now}, against {others}."
        if self.in_fp32 and self.before:
            return f"{now}, against {self.before * 1e3:.3g} ms before and {self.in_fp32 * 1e3:.3g} ms all in FP32."
        if self.before is None:
            return f"{now}. Before, the model did not run."
        return f"{now}, against {self.before * 1e3:.3g} ms before ({self.after / self.before:.2f} times)."


@dataclass(frozen=True)
class Sizes:
    """The bytes of a saved model's files."""

    before: int
    after: int
    in_fp32: int

    def __str__(self) -> str:
        before, after, in_fp32 = (f"{each / 1e6:,.{3 if each < 1e9 else 5}g} MB" for each in astuple(self))
        return f"The model takes {after}, against {before} before and {in_fp32} all in FP32."


@dataclass(frozen=True)
class Fixed:
    report: Report
    """The last check. Its first calls are the given inputs, and the others are fresh ones."""
    model: Any = field(default=None, repr=False)
    """An `ov.Model`, or for a folder of several IRs a dict of those that have changed. None unless `ok`."""
    rewrites: list[Rewrite] = field(default_factory=list)
    unmended: list[Culprit] = field(default_factory=list)
    """The culprits for which no rewrite was found."""
    timing: Timing | None = None
    notes: tuple[str, ...] = ()
    _save: Callable[[Any, Path], None] | None = field(default=None, repr=False, compare=False)
    config: dict[str, Any] = field(default_factory=dict)
    """What `compile_model` needs for this model to be right. It is empty wherever the file alone is enough."""
    sizes: Sizes | None = None
    ranking: Ranking | None = None
    """For a saved model that missed its budget: its layers, of which those to `keep` were restored."""

    @property
    def ok(self) -> bool:
        """The model passes, on the given inputs and on fresh ones."""
        return self.model is not None

    def raise_for_status(self) -> None:
        __tracebackhide__ = True
        if not self.ok:
            raise CheckFailed(str(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the .xml and its .bin, with its weights as they are, once those very files have passed a check.

        Otherwise it raises `CheckFailed`, and files of those names stay as they were. It replaces only an earlier
        IR or empty files, and raises `FileExistsError` for any other. A model of several IRs goes into a new folder.
        """
        self.raise_for_status()
        assert self._save is not None
        self._save(self.model, Path(path))

    def to_dict(self) -> dict[str, Any]:
        return self.report.to_dict() | {
            "ok": self.ok,
            "rewrites": [asdict(rewrite) for rewrite in self.rewrites],
            "unmended": [culprit.to_dict() for culprit in self.unmended],
            "timing": self.timing and asdict(self.timing),
            "notes": self.notes,
            "config": self.config,
            "sizes": self.sizes and asdict(self.sizes),
            "rankings": [self.ranking.to_dict()] if self.ranking else [],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __str__(self) -> str:
        alike: dict[object, list[Rewrite]] = defaultdict(list)
        for each in self.rewrites:
            alike[replace(each, module_path=re.sub(r"\d+", "*", each.module_path))].append(each)
        parts = []
        for number, (first, *others) in enumerate(alike.values(), 1):
            paths = ", ".join(each.module_path for each in others[:_NAMED])
            more = f" and {len(others) - _NAMED} more" * (len(others) > _NAMED)
            parts.append(f"Rewrite {number}: {first}" + f"\n  The same was done in {paths}{more}." * bool(others))
        parts += [f"No rewrite was found for this {culprit}" for culprit in self.unmended]
        if not self.ok:
            verdict = "The model could not be mended."
        elif self.config:
            call = f"core.compile_model(model, {json.dumps(self.report.results[0].device)}, {json.dumps(self.config)})"
            verdict = f"The mended model agrees with eager PyTorch, but only if it is compiled like this:\n  {call}"
        elif self.report.results[0].compression:
            verdict = "The mended model meets" if self.rewrites else "The model was not changed, since it meets"
            verdict += " its budget and has no defect."
        elif self.rewrites:
            verdict = "The mended model agrees with eager PyTorch."
        else:
            verdict = "The model agrees with eager PyTorch as it is, and was not changed."
        # The culprits have said what is wrong.
        report = str(self.report).partition("\n")[0] if self.unmended else str(self.report)
        figures = [str(each) for each in (self.sizes, self.timing) if each]
        advice = [self.ranking.advice] if self.ranking and self.ok else []
        return "\n".join([*parts, *advice, report, *self.notes, *figures, verdict])
