"""The options of a check, validated."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

from layer_tests.core.names import choose

MODES = ("trace", "script", "export", "onnx")
PRECISIONS = ("FP32", "FP16", "BF16")
SHAPES = ("dynamic", "static")


@dataclass(frozen=True)
class Options:
    modes: tuple[str, ...] = ("trace",)
    devices: tuple[str, ...] = ("CPU",)
    precision: str = "FP32"
    shapes: str = "dynamic"
    strict: bool = False
    rtol: float | None = None
    atol: float | None = None
    timeout: float = 60
    ir: str | None = None
    """The path of a model that was converted already. OpenVINO runs it in place of a new conversion."""

    def __post_init__(self) -> None:
        spelt = {
            "modes": tuple(dict.fromkeys(choose(mode, MODES, "mode") for mode in _names(self.modes, "modes"))),
            "devices": _names(self.devices, "devices"),
            "precision": choose(self.precision, PRECISIONS, "precision"),
            "shapes": choose(self.shapes, SHAPES, "value of shapes"),
        }
        for name, value in spelt.items():
            object.__setattr__(self, name, value)
        for name in ("rtol", "atol"):
            value = getattr(self, name)
            if value is not None and not 0 <= _number(value, name) < math.inf:
                raise ValueError(f"{name} must be finite and not negative, not {value}")
        if not _number(self.timeout, "timeout") > 0:
            raise ValueError(f"timeout must be a positive number of seconds, not {self.timeout}")


def _names(names: str | Iterable[str], argument: str) -> tuple[str, ...]:
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{argument} must be a list of names, not {names!r}")
    if not listed:
        raise ValueError(f"{argument} is empty, so there is nothing to check")
    return listed


def _number(value: object, argument: str) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{argument} must be a number, not {value!r}")
    return float(value)
