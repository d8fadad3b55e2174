"""A second opinion on a wrong output, from runs of eager in which every operation was made slightly wrong."""

import math
from collections.abc import Iterable

import torch

MARGIN = 8
"""A difference counts if it is this many times what slight errors in each operation lead to."""


def allowance(
    plain: torch.Tensor,
    noisy: Iterable[tuple[torch.Tensor, float]],
    arbitrary: Iterable[torch.Tensor],
    precision: torch.dtype,
) -> torch.Tensor:
    """How far each element of an output may be from `plain`.

    Each `noisy` result comes with how many times slight its errors were. In the `arbitrary` ones, the values for which
    a device may compute anything were replaced, so an element that differs there may be anything too.
    """
    # Even what is only copied is rounded, if it is wider than the device's type.
    allowed = plain.double().abs() * torch.finfo(precision).eps * plain.is_floating_point()
    for result, strength in noisy:
        moved = (result.double() - plain.double()).abs().nan_to_num(math.inf, math.inf)
        allowed = allowed.maximum(moved * MARGIN / abs(strength))
    return allowed.masked_fill(torch.stack([result != plain for result in arbitrary]).any(0), math.inf)


def exceeds(plain: torch.Tensor, got: torch.Tensor, allowed: torch.Tensor) -> bool:
    """In any element. A NaN or an infinity is wrong wherever the number is known at all."""
    plain, got = plain.double(), got.double()
    return bool((torch.where(got.isfinite(), (got - plain).abs(), plain.abs().clamp(min=1)) > allowed).any())
