"""What is known of each compressed constant, as plain data that leaves the worker."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from layer_tests.engine.judge.constants import Misfit
from layer_tests.saved_model import storage
from layer_tests.saved_model.names import Paths, operator_of
from layer_tests.saved_model.sources import TensorName

_UNTELLING = (*storage.MOVING, *storage.QUANTISERS)


@dataclass(frozen=True)
class Weight:
    """A compressed constant, or a quantiser."""

    name: str
    format: str
    module_path: str
    op: str
    size: int = 0
    bytes: int = 0
    source: TensorName | torch.Tensor | None = field(default=None, compare=False)
    """What it was before compression. None if nothing is known of that."""
    fault: str = ""
    """How it departs from its source, if the format does not explain that."""
    certain: bool = False
    """There is no doubt of the source, even if the outputs do not depend on it."""
    damage: str = ""
    """What FP16 has clamped or flushed to zero."""
    round: bool = False
    """Its values have so few digits that they were hardly rounded."""
    exact: bool = False
    """It is its source, to the bit."""
    factors: tuple[torch.Tensor, ...] = field(default=(), compare=False, repr=False)
    """What a recipe has multiplied its source by. Another constant has the inverse of each."""
    tied: tuple[int, ...] = ()
    """The numbers of the constants that can only be restored together with it."""
    misfit: Misfit | None = None
    """Of a quantised one."""
    shift: torch.Tensor | None = field(default=None, compare=False, repr=False)
    """Of a bias that is suspected: how far it has moved."""
    can_be_probed: bool = False
    """Its fault stands only if real inputs bear it out."""
    added: bool = False
    """A recipe has added it, to correct the rounding of the constant that it is tied to."""

    @property
    def added_bytes(self) -> int:
        """By so much the model grows when this is restored."""
        return 0 if self.source is None else 4 * self.size * (not self.added) - self.bytes

    def original(self, tensors: dict[str, torch.Tensor], shape: Sequence[int]) -> torch.Tensor:
        """What it would be without rounding. `tensors` are the module's."""
        assert self.source is not None
        tensor = self.source.within(tensors) if isinstance(self.source, TensorName) else self.source
        return functools.reduce(torch.mul, self.factors, tensor.detach().reshape(shape).float())

    def __str__(self) -> str:
        return f"{self.name} ({self.format}, in {self.module_path or 'the model itself'})"


@dataclass(frozen=True)
class Departure:
    """An uncompressed constant that is unlike its source."""

    number: int
    """Among the nodes of the model."""
    weight: Weight
    source: torch.Tensor | None
    """None if that has more rows than the constant."""


@dataclass(frozen=True)
class MatchedConstants:
    weights: tuple[Weight, ...] = ()
    """In the order of `stored_in`."""
    quantisers: tuple[Weight, ...] = ()
    """Those that are at fault."""
    activations: bool = False
    """It has quantisers."""

    @property
    def suspects(self) -> list[Weight]:
        return [each for each in self.weights if each.fault]


def placed(node: Any, paths: Paths, name: str, format: str) -> Weight:
    """Placed at this node, or at the first one after it that has kept its name."""
    first = node
    for _ in range(8):
        if (path := paths.of(node.get_friendly_name())) is not None:
            return Weight(name, format, path, operator_of(node if storage.kind(first) in _UNTELLING else first))
        if not (node.get_output_size() and (following := storage.users(node.output(0)))):
            break
        node = following[0][0]
    return Weight(name, format, "", operator_of(first))
