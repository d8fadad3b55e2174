"""Measures for the tensors inside a model. A converted model's have other names and layouts, so values match them."""

import functools
import math
from collections.abc import Sequence

import torch

from layer_tests.engine.judge.tolerance import MASK

_BUCKETS = 32
_ALIKE = 2e-3


def turns_not_finite(eager: torch.Tensor, got: torch.Tensor) -> bool:
    """`got` has NaN or infinity where eager has a number."""
    return eager.shape == got.shape and bool((eager.isfinite() & ~got.isfinite()).any())


def sketch(tensor: torch.Tensor) -> torch.Tensor | None:
    """A few sums with random signs, which keep distances. Whole numbers get none: they match by chance."""
    if not _has_floats(tensor):
        return None
    values = tensor.detach().flatten().float().nan_to_num(0.5, 0.0, 0.0)
    values = values.masked_fill_(values.abs() >= torch.finfo(torch.float16).max, 0.0)
    if torch.equal(values, values.round()):
        return None
    values = torch.nn.functional.pad(values, (0, -len(values) % _BUCKETS))
    signs = _signs(1 << len(values).bit_length())[: len(values)]
    return values.mul_(signs).view(-1, _BUCKETS).sum(0, dtype=torch.float64)


def same_sketch(one: torch.Tensor | None, other: torch.Tensor | None, error: float) -> bool:
    """Within this relative error."""
    return one is not None and other is not None and bool(torch.dist(one, other) <= error * one.norm())


def nearest(eager: Sequence[torch.Tensor], got: Sequence[torch.Tensor]) -> tuple[list[float], list[float]]:
    """For each sketch of either side, its relative error against the nearest one of the other side."""
    left, right = torch.stack(list(eager)), torch.stack(list(got))
    apart = torch.cdist(left, right) / left.norm(dim=1, keepdim=True).clamp(min=1e-300)
    return apart.amin(1).tolist(), apart.amin(0).tolist()


def extent(tensor: torch.Tensor) -> torch.Tensor | None:
    """Its number of elements and their largest and mean size, which no layout changes. Masks count as zero."""
    if not _has_floats(tensor):
        return None
    sizes = tensor.detach().float().abs().nan_to_num_(0.0, math.inf)
    sizes.masked_fill_(sizes >= MASK, 0.0)
    return torch.tensor([sizes.numel(), float(sizes.max()), float(sizes.mean())], dtype=torch.float64)


def same_extent(extents: torch.Tensor, count: int, largest: float, mean: float) -> list[int]:
    """The rows of `extents` that are of such a tensor."""
    wanted = torch.tensor([count, largest, mean], dtype=torch.float64)
    return torch.isclose(extents, wanted, rtol=_ALIKE, atol=0).all(1).nonzero().flatten().tolist()


def _has_floats(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.layout == torch.strided and bool(tensor.numel())


@functools.lru_cache(maxsize=32)
def _signs(count: int) -> torch.Tensor:
    return torch.randint(2, (count,), generator=torch.Generator().manual_seed(0), dtype=torch.int8) * 2 - 1
