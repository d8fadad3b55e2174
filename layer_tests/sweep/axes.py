"""What a sweep is asked to do. The process that directs it imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Axes:
    """As the user typed them, but for the modes, devices and precisions. An empty axis has its default."""

    ops: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    inputs: Sequence[str] = ()
    shapes: Sequence[str] = ()
    max_samples: int | None = None
    modes: Sequence[str] = ()
    devices: Sequence[str] = ()
    precisions: Sequence[str] = ()
    models: Sequence[str] | None = None
    """The architectures of transformers. An empty list means all, and operators then run only if `ops` names them."""
