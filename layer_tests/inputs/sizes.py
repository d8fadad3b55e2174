"""Other sizes of an example, and which of its axes have to change together."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from layer_tests.inputs.workload import Call

_MOST_GROUPS, _MOST_APART, _MOST_PAIRS, _MOST_STEPS = 24, 8, 6, 8

Axis = tuple[int, int]
"""The position of a tensor in a call, and one of its dimensions."""


@dataclass(frozen=True)
class Dimension:
    """Axes that change together, such as the length of some tokens and that of their mask."""

    axes: tuple[Axis, ...]
    sizes: tuple[int, ...]
    """In the example."""
    steps: tuple[int, ...]
    """By how much each grows in one step. A module may take only multiples of 8, or one input twice as long."""

    @classmethod
    def of(cls, call: Call, axes: Iterable[Axis], step: int = 1) -> "Dimension":
        ordered, tensors = tuple(sorted(axes)), call.tensors
        return cls(ordered, tuple(tensors[at].shape[dim] for at, dim in ordered), (step,) * len(ordered))

    @property
    def fewest(self) -> int:
        """The number of steps, zero or negative, to its smallest size."""
        return -min(max(size - 1, 0) // step for size, step in zip(self.sizes, self.steps, strict=True))

    @property
    def doubling(self) -> int:
        return max(1, self.sizes[0] // self.steps[0])

    def sizes_after(self, steps: int) -> tuple[int, ...]:
        return tuple(size + steps * step for size, step in zip(self.sizes, self.steps, strict=True))

    def resized(self, call: Call, steps: int) -> Call:
        """It is cut short, or stretched by repeating values. Either keeps indices valid and masks in place."""
        tensors = call.tensors
        for (at, dim), size in zip(self.axes, self.sizes_after(steps), strict=True):
            x = tensors[at]
            if size <= x.shape[dim]:
                tensors[at] = x.narrow(dim, 0, size).clone()
            elif x.shape[dim]:
                tensors[at] = x.index_select(dim, torch.arange(size) * x.shape[dim] // size)
            else:
                tensors[at] = x.new_ones((*x.shape[:dim], size, *x.shape[dim + 1 :]))
        return call.with_tensors(tensors)


Accepts = Callable[[Dimension, int], bool]
"""Whether eager takes the example with this dimension so many steps larger."""


def axes_by_size(call: Call) -> dict[int, list[Axis]]:
    found: dict[int, list[Axis]] = {}
    for at, tensor in enumerate(call.tensors):
        for dim, size in enumerate(tensor.shape):
            found.setdefault(size, []).append((at, dim))
    return found


def varying_axes(shapes: Iterable[Sequence[torch.Size]]) -> set[Axis]:
    """Those in which some calls differ, given the shapes of each."""
    columns = enumerate(zip(*shapes, strict=True))
    return {
        (at, dim) for at, column in columns for dim, sizes in enumerate(zip(*column, strict=True)) if len({*sizes}) > 1
    }


def dimensions(call: Call, accepts: Accepts, among: Callable[[Axis], bool]) -> list[Dimension]:
    """Axes of one size are often one dimension, so they are tried together, then in groups. No two share an axis."""
    pending = [tuple(filter(among, axes)) for axes in axes_by_size(call).values()]
    found: list[Dimension] = []
    refused: list[tuple[Axis, ...]] = []

    def is_new(axes: tuple[Axis, ...]) -> bool:
        return bool(axes) and not any(axis in each.axes for each in found for axis in axes)

    while pending and len(found) + len(refused) < _MOST_GROUPS:
        if is_new(axes := pending.pop(0)) and axes not in refused:
            if dimension := _with_step(call, axes, accepts):
                found.append(dimension)
            else:
                refused.append(axes)
                pending += _groups(call, axes)
    # One that cannot grow may have shrunk only by chance, to a size that broadcasts.
    doubtful = [each for each in found if refused and each.steps[0] > 1 and not accepts(each, 1)]
    found, alone = [each for each in found if each not in doubtful], [*refused, *(each.axes for each in doubtful)]
    # Axes of different sizes can hang together too, as a mask does that covers a cache and the new tokens.
    pairs = (one + other for one, other in itertools.combinations(alone, 2) if _may_join(call, one, other))
    for axes in itertools.islice(filter(is_new, pairs), _MOST_PAIRS):
        by_one = Dimension.of(call, axes)
        in_ratio = Dimension(by_one.axes, by_one.sizes, tuple(size // math.gcd(*by_one.sizes) for size in by_one.sizes))
        found += itertools.islice((each for each in (by_one, in_ratio) if accepts(each, 1)), 1)
    return found + [each for each in doubtful if is_new(each.axes)]


def parts_of(call: Call, whole: Iterable[Dimension], accepts: Accepts) -> list[Dimension]:
    """The axes of those dimensions that can also change apart, as the height of a square image can.

    Ids and masks stay with each other, and so do axes of size 1. Eager often broadcasts or pads what no user means.
    """

    def may_part(dimension: Dimension, axes: tuple[Axis, ...]) -> bool:
        tensors = {at for at, _ in dimension.axes}
        if tensors == {at for at, _ in axes}:
            return True
        return dimension.sizes[0] > 1 and not any(is_whole(call.tensors[at]) for at in tensors)

    groups = ((each, axes) for each in whole for axes in _groups(call, each.axes) if may_part(each, axes))
    parts = (Dimension.of(call, axes, each.steps[0]) for each, axes in groups)
    return [each for each in itertools.islice(parts, _MOST_APART) if accepts(each, 1)]


def grown(call: Call, takes: Callable[[Call], bool], grow_ones: bool) -> Call | None:
    """With another size in every dimension in which eager `takes` one. None if there is no such dimension."""

    def accepts(dimension: Dimension, steps: int) -> bool:
        return takes(dimension.resized(call, steps))

    best = call
    for dimension in dimensions(call, accepts, lambda axis: grow_ones or call.tensors[axis[0]].shape[axis[1]] > 1):
        # The first is odd for even, and far enough for strides not to hide the change. But the example may have the
        # largest size that the module takes.
        doubling = dimension.doubling
        wanted = [doubling // 4 | 1, doubling, *[-(doubling // 2)] * (dimension.sizes[0] >= 8 and doubling > 1)]
        best = next(filter(takes, (dimension.resized(best, steps) for steps in wanted)), best)
    return None if best is call else best


def is_whole(tensor: torch.Tensor) -> bool:
    """It may be a mask, or labels."""
    return not tensor.is_complex() and (not tensor.is_floating_point() or bool((tensor == tensor.round()).all()))


def _with_step(call: Call, axes: tuple[Axis, ...], accepts: Accepts) -> Dimension | None:
    """The example may have the largest size that the module takes. A size of 1 is not tried, since it broadcasts."""
    unit = Dimension.of(call, axes)
    size = unit.sizes[0]

    def takes(step: int) -> bool:
        return accepts(unit, step) or (size - step > 1 and accepts(unit, -step))

    if takes(1):
        return unit
    half = size // 2 if size % 2 == 0 and size > 2 else 0
    if not (size > 1 and (accepts(unit, size) or (half and accepts(unit, -half)))):
        return None
    divisors = itertools.islice((step for step in range(2, size // 2 + 1) if size % step == 0), _MOST_STEPS)
    return Dimension.of(call, axes, next(filter(takes, divisors), half if half and takes(half) else size))


def _groups(call: Call, axes: tuple[Axis, ...]) -> Iterator[tuple[Axis, ...]]:
    ranks = [tensor.dim() for tensor in call.tensors]
    by_dim = [tuple(each for each in axes if each[1] == dim) for dim in sorted({dim for _, dim in axes})]
    last_two = tuple((at, dim) for at, dim in axes if dim >= ranks[at] - 2)
    groups = dict.fromkeys((*by_dim, last_two, *((each,) for each in axes)))
    return (group for group in groups if 0 < len(group) < len(axes))


def _may_join(call: Call, one: tuple[Axis, ...], other: tuple[Axis, ...]) -> bool:
    sizes = Dimension.of(call, (one[0], other[0])).sizes
    return {at for at, _ in one}.isdisjoint(at for at, _ in other) and len({*sizes}) > 1 and min(sizes) > 0
