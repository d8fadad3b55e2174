"""The options of a check, validated."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from layer_tests.support.ir_file import path_of
from layer_tests.support.names import choose

MODES = ("trace", "script", "export", "onnx")
PRECISIONS = ("FP32", "FP16", "BF16")
DEFAULT = "DEFAULT"
"""As a precision: the device chooses, as it does for users."""
MAX_DECODE = 4096
SHAPES = ("dynamic", "static")
_NESTED = "DEVICE_PROPERTIES"


@dataclass(frozen=True)
class Options:
    modes: tuple[str, ...] = ("trace",)
    devices: tuple[str, ...] = ("CPU",)
    precision: str = "FP32"
    """It may be given as None, which means FP32 with `default_load`."""
    shapes: str = "dynamic"
    strict: bool = False
    rtol: float | None = None
    atol: float | None = None
    timeout: float = 60
    ir: str | None = None
    """The path of a model that was converted already. OpenVINO runs it in place of a new conversion.

    An `ov.Model` may be given, and is then written to a temporary file.
    """
    config: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """For OpenVINO's `compile_model`. It wins over what `precision` pins."""
    max_loss: float | None = None
    """What the model may lose as it is shipped, as a relative error in norm."""
    decode: int | None = None
    """How many tokens a stateful `ir` is stepped through after each prompt."""
    default_load: bool = False
    """The loss is measured at the precision that the device chooses, as for an application that sets nothing."""
    min_agreement: float | None = None
    """The share of decisions that must equal eager's. It takes the place of the default for `max_loss`."""

    @property
    def fixed_precision(self) -> str:
        """For a device that has no choice of its own."""
        return "FP32" if self.precision == DEFAULT else self.precision

    @property
    def has_default_limit(self) -> bool:
        """The user has not said what may be lost."""
        return self.max_loss is None and self.min_agreement is None

    def __post_init__(self) -> None:
        is_open = self.precision is None
        spelt = {
            "modes": tuple(dict.fromkeys(choose(mode, MODES, "mode") for mode in _names(self.modes, "modes"))),
            "devices": _names(self.devices, "devices"),
            "precision": "FP32" if is_open else choose(self.precision, (*PRECISIONS, DEFAULT), "precision"),
            "default_load": is_open or self.default_load,
            "shapes": choose(self.shapes, SHAPES, "value of shapes"),
            "ir": None if self.ir is None else path_of(self.ir),
            "config": _plain({} if self.config is None else self.config),
        }
        for name, value in spelt.items():
            object.__setattr__(self, name, value)
        for name in ("rtol", "atol", "max_loss"):
            value = getattr(self, name)
            if value is not None and not 0 <= _number(value, name) < math.inf:
                raise ValueError(f"{name} must be finite and not negative, not {value}")
        if self.min_agreement is not None and not 0 <= _number(self.min_agreement, "min_agreement") <= 1:
            raise ValueError(f"min_agreement must be a share from 0 to 1, not {self.min_agreement}")
        if not _number(self.timeout, "timeout") > 0:
            raise ValueError(f"timeout must be a positive number of seconds, not {self.timeout}")
        if self.decode is not None and (isinstance(self.decode, bool) or not isinstance(self.decode, Integral)):
            raise TypeError(f"decode must be a number of steps, not {self.decode!r}")
        if self.decode is not None and not 0 <= self.decode <= MAX_DECODE:
            raise ValueError(f"decode must be from 0 to {MAX_DECODE:,} steps, not {self.decode}")
        if self.decode is not None and self.ir is None:
            raise ValueError("decode is for a saved model, so it needs ir (--ir)")


def _names(names: str | Iterable[str], argument: str) -> tuple[str, ...]:
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{argument} must be a list of names, not {names!r}")
    if not listed:
        raise ValueError(f"{argument} is empty, so there is nothing to check")
    return listed


def _plain(config: Any) -> dict[str, Any]:
    """OpenVINO's own keys and values cannot be sent to the worker, but it reads each of them from text too."""
    if not isinstance(config, Mapping):
        raise TypeError(f"config must be a dict of OpenVINO's properties, not {config!r}")

    def value_of(value: Any) -> Any:
        if isinstance(value, Mapping):
            return _plain(value)
        if isinstance(value, str | int | float):
            return value
        if hasattr(value, "to_string"):
            return value.to_string()
        return value.name if hasattr(type(value), "__members__") else str(value)

    plain = {str(key() if callable(key) else key): value_of(value) for key, value in config.items()}
    for key in sorted(each for each in plain if each.startswith(_NESTED)):
        # OpenVINO has three ways to spell the properties of one device.
        given = _parsed(key, value) if isinstance(value := plain.pop(key), str) else value
        given = {key.removeprefix(f"{_NESTED}_"): given} if key != _NESTED else given
        if not (isinstance(given, dict) and all(isinstance(each, dict) for each in given.values())):
            raise ValueError(f"{key} must hold a dict of properties for each device, not {value!r}")
        before = plain.get(_NESTED, {}) if key != _NESTED else {}
        plain[_NESTED] = before | {name: before.get(name, {}) | own for name, own in given.items()}
    return plain


def _parsed(key: str, text: str) -> Any:
    """OpenVINO writes a dict as JSON without the quotes."""
    try:
        return json.loads(re.sub(r"[^{}:,\s][^{}:,]*", lambda word: json.dumps(word[0].strip()), text))
    except ValueError:
        raise ValueError(f"{key} must be like {{CPU:{{NUM_STREAMS:2}}}}, not {text!r}") from None


def _number(value: object, argument: str) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{argument} must be a number, not {value!r}")
    return float(value)
