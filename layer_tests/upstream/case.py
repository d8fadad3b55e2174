"""One call of `_test` as data, and what the worker found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from layer_tests.judge import Rule, Verdict
from layer_tests.outputs import Outputs
from layer_tests.subject import Call


@dataclass(frozen=True)
class Case:
    """The test's own objects, which may be of classes that only its process knows."""

    model: Any
    inputs: tuple[Any, ...]
    """As `_prepare_input` gave them."""
    convert: Callable[..., tuple[Any, Any]]
    resolve: Callable[..., Any]
    export_shapes: Any = None


@dataclass(frozen=True)
class Setup:
    mode: str
    """One of "script", "trace", "export" and "compile"."""
    device: str
    precision: str
    kinds: tuple[str, ...] = ()
    fx_kinds: tuple[str, ...] = ()
    old_signature: bool = False
    dynamic_shapes: bool = True
    freeze: bool = True
    custom_eps: float | None = None
    quantum: float | None = None
    config: Mapping[str, str] = field(default_factory=dict)
    aot_autograd: bool = False
    dynamic_compile: bool | None = False
    compare: bool = True
    overridden: bool = False
    """The test converts by a method of its own."""
    reuse: bool = True
    infer_timeout: float = 60
    timeout: float = 60
    seed: int = 0
    misspelt: tuple[str, ...] = ()
    """A sentence for each unknown option."""

    @property
    def eps(self) -> float:
        """Upstream's rtol and atol. Its torch.compile tests take no notice of the precision."""
        if self.precision != "FP32" and self.mode != "compile":
            return 5e-2
        return 1e-4 if self.custom_eps is None else self.custom_eps

    def our_rule(self, precision: str) -> Rule:
        # A tie that rounds the other way moves an element by a whole quantum, and is no defect.
        return Rule(precision) if self.quantum is None else Rule(precision, atol=self.quantum + self.eps)


@dataclass(frozen=True)
class Doubt:
    """What our judge fails at first sight. With `call`, a closer look at eager's rounding may still clear it."""

    verdict: Verdict
    call: Call | None = None
    got: Outputs = ()
    title: str = "OpenVINO"
    preface: str = ""


def call_of(inputs: tuple[Any, ...]) -> Call:
    """Tensors that share the arrays' memory, as upstream's do. What a list holds stays as it is."""
    return Call(_as_tensors(inputs), {})


def _as_tensors(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_tensors, value))
    if isinstance(value, dict):
        return {key: _as_tensors(item) for key, item in value.items()}
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value
