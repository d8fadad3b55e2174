"""Inputs for layer tests. They are seeded, so a failure repeats."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pytest
import torch

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
SPECIAL_VALUES = {"nan": math.nan, "inf": math.inf, "minus_inf": -math.inf}
EDGE_SHAPES = ((), (0,), (3, 0, 2))
LAYOUTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "transposed": lambda x: x.t(),
    "sliced_rows": lambda x: x[:, 3:19],
    "stepped": lambda x: x[:, ::2],
    "offset": lambda x: x.reshape(-1)[1:],
    "broadcast": lambda x: x[0].expand(32, -1),
}
"""Views of a matrix that are not contiguous, or not aligned."""


def uniform(
    low: float, high: float, shape: Sequence[int], dtype: torch.dtype = torch.float32, seed: int = 0
) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.empty(tuple(shape), dtype=dtype).uniform_(low, high, generator=generator)


def among_ordinary(value: float, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """`value` in both the vectorised part of a loop and its tail."""
    tensor = uniform(-2, 2, (67,), dtype)
    tensor[[5, 66]] = value
    return tensor


def over(names: str, values: Any) -> pytest.MarkDecorator:
    """`parametrize`, with ids such as float16 and 32x64. A dict gives its keys as ids."""
    if isinstance(values, dict):
        return pytest.mark.parametrize(names, list(values.values()), ids=list(values))
    return pytest.mark.parametrize(names, values, ids=_label)


def _label(value: Any) -> str:
    if isinstance(value, tuple):
        return "x".join(map(str, value)) or "0d"
    return str(value).removeprefix("torch.")
