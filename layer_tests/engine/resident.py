"""Jobs whose tensors never leave the GPU: they are made, run and judged inside the worker."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import torch

from layer_tests.engine import worker
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.home import at_home_on
from layer_tests.inputs.workload import Workload

T = TypeVar("T")


class AtHand(Payload[Workload]):
    """A workload that is in the worker already. Each opening copies its inputs, but shares its module."""

    def __init__(self, workload: Workload) -> None:
        super().__init__([])
        self._workload = workload

    def open(self, device: str = "cpu", detached: list[torch.Tensor] | None = None) -> Workload:
        return replace(self._workload, calls=tuple(call.copy() for call in self._workload.calls))


def run_on(device: torch.device, function: Callable[..., T], *arguments: Any, timeout: float) -> worker.Outcome[T]:
    """Calls `function`, which executes jobs, in the worker. Each job keeps its own time limits."""
    return worker.run(_inside, device, function, arguments, timeout=timeout, confirm_crash=False)


def _inside(device: torch.device, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    with at_home_on(device), worker.nested():
        return function(*arguments)
