"""The script around a model: its inputs, the way to the device, and the comparison."""

import functools
import math
from pathlib import Path
from typing import Any

import jinja2
import torch

from layer_tests import pipeline
from layer_tests.devices import backend_of, cuda
from layer_tests.judge import Expected, Rule
from layer_tests.judge.tolerance import Tolerance, flat
from layer_tests.options import Options
from layer_tests.reference import Reference
from layer_tests.reproducer.literals import tensor_source
from layer_tests.result import Result
from layer_tests.subject import Subject

_COMMENT_LINES, _COMMENT_WIDTH = 10, 200
_TYPE_NAMES = {"float": "f", "bfloat": "bf", "int": "i", "uint": "u"}


class Frame:
    """All of a script but its model."""

    def __init__(self, subject: Subject, options: Options, result: Result, invariants: str = "") -> None:
        tensors, dynamic = subject.calls[0].tensors, options.shapes == "dynamic"
        compares = result.status.wrong or not result.status.failed
        outputs = _eager(subject, options) if compares else []
        rtol, atol = _tolerance(outputs, Rule(result.precision, options.strict, options.rtol, options.atol))
        free = "tuple({dim: torch.export.Dim.AUTO for dim in range(x.dim())} for x in next(calls()))"
        config = {"INFERENCE_PRECISION_HINT": result.precision.lower().replace("fp", "f")}
        self._values: dict[str, Any] = {
            "comment": _comment(f"{result}\nSeen with torch {torch.__version__} and {options.shapes} shapes."),
            "status": result.status.value,
            "mode": options.modes[0],
            "cuda": result.device == cuda.NAME,
            "device": repr(result.device),
            "title": repr(f"{backend_of(result.device).title}:"),
            "config": config,
            "timeout": min(options.timeout, 3600),
            "strict": options.strict,
            "calls": [[tensor_source(tensor) for tensor in call.tensors] for call in subject.calls],
            "ports": [_port(tensor, dynamic) for tensor in tensors],
            "free": free if dynamic and tensors else "",
            "raw": any(tensor.is_complex() or tensor.dtype == torch.bfloat16 for tensor in tensors),
            "compares": compares,
            "invariants": invariants,
            "bfloat16": any(each.output.tensor.dtype == torch.bfloat16 for each in outputs),
            "complex": any(each.output.tensor.is_complex() for each in outputs),
            "rtol": rtol,
            "atol": atol,
        }

    def around(self, model: str, caveat: str = "") -> str:
        values: dict[str, Any] = self._values | {"model": model, "exported": model.startswith("import io\n\nprogram =")}
        values["comment"] = [*values["comment"], *_comment(caveat)]
        return _template().render(values, packs="unpack(" in f"{model}{values['calls']}{values['invariants']}")


@functools.cache
def _template() -> jinja2.Template:
    source = Path(__file__).with_name("templates").joinpath("script.py.jinja").read_text(encoding="utf-8")
    return jinja2.Template(source, trim_blocks=True, undefined=jinja2.StrictUndefined)


def _comment(text: str) -> list[str]:
    lines = [line for line in text.splitlines() if line.strip()]
    if len(lines) > _COMMENT_LINES:
        lines = [*lines[: _COMMENT_LINES - 4], "  …", *lines[-3:]]
    return ["".join(c if c.isprintable() else " " for c in line[:_COMMENT_WIDTH]).rstrip() for line in lines]


def _port(tensor: torch.Tensor, dynamic: bool) -> str:
    name = str(tensor.dtype).removeprefix("torch.")
    kind = name.rstrip("0123456789")
    spelt = _TYPE_NAMES[kind] + name[len(kind) :] if kind in _TYPE_NAMES else "boolean" if kind == "bool" else "dynamic"
    return f"(ov.PartialShape({[-1] * tensor.dim() if dynamic else list(tensor.shape)}), ov.Type.{spelt})"


def _eager(subject: Subject, options: Options) -> list[Expected]:
    reference = Reference(subject, pipeline.pack(subject), options.timeout)
    return [] if reference.outcome.failure else [each for call in reference.outcome.value.calls for each in call]


def _tolerance(outputs: list[Expected], rule: Rule) -> tuple[float, float]:
    """The widest rtol and atol that refuse all that the judge refuses."""
    if rule.explicit:
        return rule.rtol or 0.0, rule.atol or 0.0
    rtols, atols = [], []
    for each in outputs:
        values = flat(each.output.tensor)
        if each.values_known and values.is_floating_point() and len(values):
            tolerance, zeros = Tolerance(each, rule), torch.zeros(len(values), dtype=torch.float64)
            # A unit in the last place is, at the top of its binade, half of what it is at 1.
            rtols.append(float(tolerance.allowed(slice(None), zeros + 1, zeros).min()) / (2 if rule.strict else 1))
            atols.append(float(tolerance.allowed(slice(None), zeros, zeros + math.inf).min()))
    return _rounded_down(min(rtols, default=0.0)), _rounded_down(min(atols, default=0.0))


def _rounded_down(value: float) -> float:
    digit, _, exponent = f"{value:.12e}".partition("e")
    return float(f"{digit[0]}e{exponent}")
