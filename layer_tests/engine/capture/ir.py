"""A model that the user has converted and saved, in place of a new conversion."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.capture.base import Capture, Captured
from layer_tests.engine.capture.ir_damage import damage_of
from layer_tests.engine.capture.ports import bound
from layer_tests.engine.capture.tokens import Stepper
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Stage


@dataclass
class Stepped(Captured):
    """One call is several inferences, from a fresh state."""

    steps: Callable[..., list[torch.Tensor]] | None = None
    """It is given the function that makes one inference, the call, and such a function for each of `others`."""
    others: Sequence[Any] = ()
    """Further models that the steps run."""


@dataclass(frozen=True)
class SavedModel(Capture):
    """Its outputs come in the model's own order. Their names tell which of eager's they are."""

    path: str = ""
    decode: int | None = None
    """Each call holds a prompt and this many further tokens, which the model is given one by one."""

    def __call__(self, workload: Workload) -> Captured:
        progress.enter(Stage.CONVERT)
        model = read(self.path)
        stepper = Stepper.of(model)
        self.edit(model, workload)
        # Its weights are mapped from a file that the user may overwrite, so it is not cacheable.
        if self.decode is not None:
            return Stepped(model, cacheable=False, steps=functools.partial(stepper.logits, self.decode))
        ports = stepper.ports
        positions = bound(ports, workload.module, workload.calls[0])

        def feed(call: Call) -> list[torch.Tensor]:
            return [port.taking(call.tensors[at]) for port, at in zip(ports, positions, strict=True)]

        feed(workload.calls[0])
        return Captured(model, feed=feed, cacheable=False)

    def edit(self, model: Any, workload: Workload) -> None:
        """Changes the model in memory, to try a variant of it."""


def read(path: str, mapped: bool = True) -> Any:
    import openvino

    try:
        model = openvino.Core().read_model(path, config={} if mapped else {"ENABLE_MMAP": False})
    except RuntimeError as error:
        if damage := damage_of(Path(path)):
            raise ValueError(f"{damage}\n{type(error).__name__}: {error}") from None
        raise
    if not model.outputs:
        raise ValueError(damage_of(Path(path)) or f"{Path(path).name} has no outputs.")
    return model
