"""Where generated inputs and copies of outputs lie. That is the CPU, but for a job that stays on its GPU."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch

LARGE = 1 << 17
"""With more elements, a GPU's tensors are worth drawing and judging there."""
CPU = torch.device("cpu")
_home = ContextVar("home", default=CPU)


def home() -> torch.device:
    return _home.get()


@contextlib.contextmanager
def at_home_on(device: torch.device) -> Iterator[None]:
    token = _home.set(device)
    try:
        yield
    finally:
        _home.reset(token)
