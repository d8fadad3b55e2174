"""The values of all fresh inputs.

`similar` and `unusual` change a whole call, and keep its shapes. `like` and `special` make one tensor of any shape,
on their generator's device, which may lie outside the example's range. `portable` needs no example.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import StrEnum

import torch

from layer_tests.inputs.workload import Call

# Masks such as the lowest float32 stay where they are.
_MASK = 1e30

Change = Callable[[torch.Tensor], torch.Tensor]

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


def can_vary(call: Call) -> bool:
    return bool(call.tensors) and all(x.layout == torch.strided and not x.is_quantized for x in call.tensors)


def similar(call: Call, only: Collection[int] | None = None) -> Iterator[Call]:
    """Values of the example's kind and range, the most different first. `only` names the tensors that change."""
    generator = torch.Generator().manual_seed(0)

    def floats(x: torch.Tensor) -> torch.Tensor:
        return _new_floats(x, generator)

    def integers(x: torch.Tensor) -> torch.Tensor:
        return _new_integers(x, generator)

    # Scaling keeps signs, symmetry, order, and probabilities below 1.
    changes = [(floats, integers), (floats, _kept), (_mirrored, _narrower), (floats, _last_moved), (_scaled, _kept)]
    return _changed(call, [*changes, (_raised, _kept)], only)


def unusual(call: Call) -> Iterator[Call]:
    """Values that are unlike the example's: of the other sign, far larger, and zero."""
    changes: list[tuple[Change, Change]] = [
        (lambda x: _reversed(x) * -1.5 - 0.25, _reversed),
        (lambda x: (x.abs() * 1000).to(x.dtype), _last_moved),
        (torch.zeros_like, torch.zeros_like),
    ]
    return _changed(call, changes, None)


def like(example: torch.Tensor, shape: tuple[int, ...], generator: torch.Generator, bound: int = 0) -> torch.Tensor:
    """New values of the example's kind. Integers that may be indices stay below `bound`, if there is one."""
    if example.dtype in FLOATS:
        return _drawn_floats(example, shape, generator).to(example.dtype)
    if example.is_complex():
        return torch.view_as_complex(like(torch.view_as_real(example), (*shape, 2), generator))
    known, count, device = example.flatten().to(generator.device), math.prod(shape), generator.device
    if not len(known):
        return known.new_zeros(shape)
    # Each of the example's values is used once before any is used twice, so distinct indices stay distinct.
    picks = torch.randperm(max(count, len(known)), generator=generator, device=device)[:count] % len(known)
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
            flat[torch.rand(count, generator=generator, device=flat.device) < (1 if at_the_ends else 0.5)] = 0
        elif count:
            # Few, so that most rows of a reduction stay finite. A loop may treat its first element apart.
            few = (1 + min(count // 256, 3),)
            inside = torch.randint(min(1, count - 1), count, few, generator=generator, device=flat.device)
            flat[torch.tensor([0, -1]) if at_the_ends else inside] = _SPRINKLED[kind]
        return flat.view(tensor.shape)
    normal = torch.randn(tensor.shape, generator=generator, dtype=torch.float64, device=tensor.device)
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


def _drawn_floats(example: torch.Tensor, shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    """Drawn anew, because repeated values would make ties. An example of one sign may show the kernel's domain."""
    known = example.flatten()[:: example.numel() // _SAMPLE | 1].double()
    known = known[known.abs() < min(_MASK, torch.finfo(example.dtype).max / 8)]
    drawn = torch.empty(shape, dtype=torch.promote_types(example.dtype, torch.float32), device=generator.device)
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    if low < 0 < high:
        return drawn.normal_(float(known.mean()), float(known.std()), generator=generator)
    if low == high == 0:
        return drawn.normal_(generator=generator)
    return drawn.uniform_(*(sorted((low / 2, low)) if low == high else (low, high)), generator=generator)


def _changed(call: Call, changes: Sequence[tuple[Change, Change]], only: Collection[int] | None) -> Iterator[Call]:
    """Each pair of changes is for floats, and for all other tensors."""
    for of_floats, of_others in changes:
        tensors = [
            (of_floats if _is_inexact(x) else of_others)(x) if only is None or at in only else x
            for at, x in enumerate(call.tensors)
        ]
        if any(new is not old for new, old in zip(tensors, call.tensors, strict=True)):
            yield call.with_tensors(tensors)


def _kept(x: torch.Tensor) -> torch.Tensor:
    return x


def _scaled(x: torch.Tensor) -> torch.Tensor:
    return x * 0.75


def _raised(x: torch.Tensor) -> torch.Tensor:
    """A quarter of the way to its largest element. New draws tend to be a little smaller than the example."""
    if x.is_complex() or not x.numel() or not bool((x.abs().double() < _MASK).all()) or torch.equal(x, x.round()):
        return x
    return x + (x.max() - x) / 4


def _reversed(x: torch.Tensor) -> torch.Tensor:
    return x.flatten().flip(0).view(x.shape)


def _mirrored(x: torch.Tensor) -> torch.Tensor:
    """It takes the other side of a test such as `x.sum() > 0`, which a new draw does only by chance."""
    if x.is_complex() or x.numel() < 2 or _is_sorted(x) or not bool((x.abs().double() < _MASK).all()):
        return x
    low, high = float(x.min()), float(x.max())
    if bool(((x == low) | (x == high)).all()):
        return x
    return (-x).clamp(low, high) if abs(low + high) < (high - low) / 2 else low + high - x


def _narrower(x: torch.Tensor) -> torch.Tensor:
    """Another largest element, which no shuffle gives. A mask with padding loses that."""
    if not x.numel() or (high := int(x.long().max())) == (low := int(x.long().min())):
        return x
    return torch.ones_like(x) if (low, high) == (0, 1) else x.long().clamp(max=high - 1).to(x.dtype)


def _is_inexact(x: torch.Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def _new_floats(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Drawn from its own elements and then moved a little, so that they stay of the kind that the module expects."""
    if x.is_complex():
        return torch.view_as_complex(_new_floats(torch.view_as_real(x.resolve_conj()), generator))
    wide = x.double()
    masked = wide.abs() >= min(_MASK, torch.finfo(x.dtype).max)
    pool = wide[~masked & ~wide.isnan()]
    distinct = len(pool[:4096].unique())
    if distinct < 2 and not (len(pool) and pool.min() < pool.max()):
        # Zeros and ones, as examples often are, say nothing of a range.
        middle = float(pool[0]) if len(pool) else 0.0
        noise = torch.randn(x.shape, generator=generator, dtype=torch.float64)
        new = middle * (1 + noise / 4) if x.numel() == 1 and middle else middle + noise * max(1.0, abs(middle) / 4)
    else:
        new = pool[torch.randint(len(pool), x.shape, generator=generator)]
        is_labels = distinct == 2 and bool((pool == pool.round()).all())
        if not is_labels:
            new = new * (1 - torch.rand(x.shape, generator=generator, dtype=torch.float64) / 8)
    if _is_sorted(wide) and distinct > 1:
        new = new.sort().values
    return (torch.where(masked, wide, new) if len(pool) else new).to(x.dtype)


def _new_integers(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Shuffled, which keeps indices valid and distinct. The first stays, as a start token or an unmasked position."""
    if x.dim() and x.shape[-1] > 2 and not _is_sorted(x):
        order = torch.cat([torch.zeros(1, dtype=torch.long), 1 + torch.randperm(x.shape[-1] - 1, generator=generator)])
        if not torch.equal(new := x[..., order], x):
            return new
    return _last_moved(x)


def _last_moved(x: torch.Tensor) -> torch.Tensor:
    """By one. In a mask that makes padding, or takes some away."""
    new = x.clone(memory_format=torch.contiguous_format)
    if x.numel():
        last, is_constant = new.view(-1)[-1].item(), bool((x == new.view(-1)[0]).all())
        falls = last > 0 and (is_constant or last == x.long().max())
        new.view(-1)[-1] = last - 1 if falls else last + 1
    return new


def _is_sorted(x: torch.Tensor) -> bool:
    return x.dim() > 0 and x.shape[-1] > 2 and bool((x[..., 1:] >= x[..., :-1]).all())
