"""Other masks, integers and Python numbers than an example's."""

import math
from enum import StrEnum

import torch

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
# Past the integers that float32 holds, and for int64 also past those of int32.
_HUGE = {torch.int16: (1 << 15) - 1, torch.int32: 1 << 30, torch.int64: 1 << 40}


class Discrete(StrEnum):
    """Values for a mask or for integers. Each is spelt as it reads in a report."""

    RANDOM_MASK = "a random mask"
    CLEAR_MASK = "a mask of zeros"
    FULL_MASK = "a mask of ones"
    SIGNED = "integers of both signs"
    ZEROS = "some integers zero"
    WIDE = "larger integers"
    HUGE = "huge integers"

    @property
    def family(self) -> str:
        """Its name for `skip`."""
        return "masks" if self in (Discrete.RANDOM_MASK, Discrete.CLEAR_MASK, Discrete.FULL_MASK) else "integers"

    @property
    def differentiable(self) -> bool:
        return self is not Discrete.HUGE

    def suits(self, example: torch.Tensor) -> bool:
        """Several integers that are all 0 or 1 are taken for a mask."""
        is_integer = example.dtype in _INTEGERS
        is_mask = example.dtype == torch.bool or (is_integer and example.numel() > 1 and not (example >> 1).any())
        if self.family == "masks":
            return is_mask
        fits = {Discrete.SIGNED: example.dtype.is_signed, Discrete.HUGE: example.dtype in _HUGE}.get(self, True)
        return is_integer and not is_mask and fits

    def drawn(self, tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """In place of `tensor`. A vector that was sorted stays so."""
        coins = torch.rand(tensor.shape, generator=generator, device=tensor.device) < 0.5
        if self.family == "masks":
            masks = {Discrete.CLEAR_MASK: torch.zeros_like(coins), Discrete.FULL_MASK: torch.ones_like(coins)}
            return masks.get(self, coins).to(tensor.dtype)
        if not tensor.numel():
            return tensor
        coins.view(-1)[0] = True
        if self is Discrete.SIGNED:
            # As an index, the complement counts from the end.
            values = torch.where(coins, ~tensor, tensor)
        elif self is Discrete.ZEROS:
            values = tensor.masked_fill(coins, 0)
        else:
            wide = min(max(16 * int(tensor.max()), 1000), torch.iinfo(tensor.dtype).max)
            values = _spread(tensor, wide if self is Discrete.WIDE else _HUGE[tensor.dtype], generator)
        is_sorted = tensor.dim() == 1 and bool((tensor[1:] >= tensor[:-1]).all())
        return values.sort().values if is_sorted else values


def _spread(like: torch.Tensor, top: int, generator: torch.Generator) -> torch.Tensor:
    """Evenly from 1 to `top`, in a random order, and distinct as far as there is room."""
    count = like.numel()
    order = torch.randperm(count, generator=generator, device=like.device)
    shares = (order.double() + torch.rand(count, generator=generator, device=like.device)) / count
    return (1 + (shares * min(top - 1, 1 << 62)).long()).to(like.dtype).view(like.shape)


def other_numbers(value: float, beside: list[float]) -> list[float]:
    """None of them crosses a number `beside` it, so that a lower bound stays below its upper bound."""
    if isinstance(value, bool):
        return [not value]
    if not math.isfinite(value):
        return []
    others = (value + 1, value - 1, 2 * value + 3, -value, 0) if isinstance(value, int) else (0.37, 2.5, -0.37)
    bounds = [each for each in beside if not isinstance(each, bool)]
    kept = (new for new in others if new != value and not any((value - x) * (new - x) < 0 for x in bounds))
    return list(dict.fromkeys(kept))
