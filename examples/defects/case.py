from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

SEEN_WITH = "2026.5.1"


@dataclass(frozen=True)
class Case:
    """A small module with the status that it gets on OpenVINO's CPU. Those that pass are controls."""

    module: type[nn.Module]
    inputs: Callable[[], tuple]
    modes: tuple[str, ...]
    status: str
    second: Callable[[], tuple] | None = None
    shapes: str = "dynamic"
    strict: bool = False
