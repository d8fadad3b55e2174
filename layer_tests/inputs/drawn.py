"""Tensors that are drawn anew, of any shape, and with extreme values. They may lie outside the example's range."""

import math
from collections.abc import Sequence
from enum import StrEnum

import torch

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Values(StrEnum):
    """Each is spelt as it reads in a report."""

    ORDINARY = ""
    SIGNED = "values of both signs"
    NEGATIVE = "all-negative values"
    ZEROS = "zeros"
    LARGE = "large values"
    HUGE = "huge values"
    TINY = "tiny values"
    FAR_ABOVE = "values far above zero"
    FAR_BELOW = "values far below zero"
    NAN = "NaN"
    INFINITY = "+inf"
    MINUS_INFINITY = "-inf"

    @property
    def family(self) -> str:
        """Its name for `skip`."""
        return _FAMILIES.get(self, "signs")

    @property
    def differentiable(self) -> bool:
        """At a kink or at NaN, a gradient is a matter of convention."""
        return self not in _SPRINKLED


_SPRINKLED = {Values.ZEROS: 0.0, Values.NAN: math.nan, Values.INFINITY: math.inf, Values.MINUS_INFINITY: -math.inf}
_FAMILIES = {
    **dict.fromkeys((Values.LARGE, Values.HUGE, Values.FAR_ABOVE, Values.FAR_BELOW), "large"),
    **dict.fromkeys((Values.INFINITY, Values.MINUS_INFINITY), "inf"),
    Values.ZEROS: "zeros",
    Values.TINY: "tiny",
    Values.NAN: "nan",
}
_SAMPLE = 1 << 12


def like(example: torch.Tensor, shape: tuple[int, ...], generator: torch.Generator, bound: int = 0) -> torch.Tensor:
    """New values of the example's kind. Integers that may be indices stay below `bound`, if there is one."""
    if example.dtype in FLOATS:
        return _floats(example, shape, generator).to(example.dtype)
    if example.is_complex():
        return torch.view_as_complex(like(torch.view_as_real(example), (*shape, 2), generator))
    known, count = example.flatten(), math.prod(shape)
    if not len(known):
        return torch.zeros(shape, dtype=example.dtype)
    # Each of the example's values is used once before any is used twice, so distinct indices stay distinct.
    picks = torch.randperm(max(count, len(known)), generator=generator)[:count] % len(known)
    values = known.view(torch.uint8).view(len(known), -1)[picks].view(example.dtype).flatten()
    if example.dtype in (torch.int32, torch.int64):
        values = values % bound if bound else values
        if example.dim() == 1 and bool((known[1:] >= known[:-1]).all()):
            values = values.sort().values
    return values.view(shape)


def integers(low: int, high: int, shape: Sequence[int], seed: int) -> torch.Tensor:
    return torch.randint(low, high, tuple(shape), generator=torch.Generator().manual_seed(seed))


def portable(shape: Sequence[int], dtype: torch.dtype, seed: int) -> torch.Tensor:
    """Small values, without an example. They are made from integers, so every machine draws the very same."""
    if dtype.is_floating_point:
        return (integers(-2000, 2001, shape, seed).double() / 1000).to(dtype)
    return integers(*((0, 2) if dtype == torch.bool else (-5, 6)), shape, seed).to(dtype)


def special(tensor: torch.Tensor, kind: Values, generator: torch.Generator, at_the_ends: bool) -> torch.Tensor:
    """`tensor`, with values of this kind."""
    if kind in _SPRINKLED:
        flat, count = tensor.flatten().clone(), tensor.numel()
        if kind is Values.ZEROS:
            flat[torch.rand(count, generator=generator) < (1 if at_the_ends else 0.5)] = 0
        elif count:
            # Few, so that most rows of a reduction stay finite. A loop may treat its first element apart.
            inside = torch.randint(min(1, count - 1), count, (1 + min(count // 256, 3),), generator=generator)
            flat[torch.tensor([0, -1]) if at_the_ends else inside] = _SPRINKLED[kind]
        return flat.view(tensor.shape)
    normal = torch.randn(tensor.shape, generator=generator, dtype=torch.float64)
    half, narrow = tensor.dtype == torch.float16, tensor.element_size() == 2
    # Past the range of exp, and of float16, while squares and cubes still fit.
    far, huge, tiny = 200 if narrow else 1000, 1e3 if half else 1e5, 1e-3 if half else 1e-10
    scale, shift = {
        Values.SIGNED: (4, 0),
        Values.NEGATIVE: (-1, -0.5),
        Values.LARGE: (10 if half else 100, 0),
        Values.HUGE: (huge, 0),
        Values.TINY: (tiny, 0),
        Values.FAR_ABOVE: (1, far),
        Values.FAR_BELOW: (1, -far),
    }[kind]
    return ((normal.abs() if kind is Values.NEGATIVE else normal) * scale + shift).to(tensor.dtype)


def _floats(example: torch.Tensor, shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    """Drawn anew, because repeated values would make ties. An example of one sign may show the kernel's domain."""
    known = example.flatten()[:: example.numel() // _SAMPLE | 1].double()
    known = known[known.abs() < min(1e30, torch.finfo(example.dtype).max / 8)]
    drawn = torch.empty(shape, dtype=torch.float64 if example.dtype == torch.float64 else torch.float32)
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    if low < 0 < high:
        return drawn.normal_(float(known.mean()), float(known.std()), generator=generator)
    if low == high == 0:
        return drawn.normal_(generator=generator)
    return drawn.uniform_(*(sorted((low / 2, low)) if low == high else (low, high)), generator=generator)
