"""Which dimensions of the inputs must change together. The reference is asked, by doubling some of them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from layer_tests.check_kernel.example import Example
from layer_tests.inputs.workload import Call
from layer_tests.support.torch_private import tree_leaves, tree_map

Axis = tuple[int, int]
"""A tensor among the inputs, and one of its dimensions."""
Shapes = tuple[tuple[int, ...], ...]

_MOST_PROBES = 400
_LONGEST_STEP = 128


@dataclass(frozen=True)
class TiedAxes:
    """Dimensions that are each a fixed multiple of one size. Mostly they are equal to it."""

    axes: tuple[Axis, ...]
    size: int
    """In the example."""
    growth: tuple[float, ...] = ()
    """The power of that size with which each tensor grows that the reference makes."""


@dataclass(frozen=True)
class Dimensions:
    example: Shapes
    groups: tuple[TiedAxes, ...] = ()
    made: tuple[int, ...] = ()
    """How many elements each tensor has that the reference makes for the example."""
    unclear: bool = False
    """A dimension of size 1 stays so, because the kernel may or may not be meant to broadcast it."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(group.size for group in self.groups)

    def shapes(self, sizes: Sequence[int]) -> Shapes:
        shapes = [list(shape) for shape in self.example]
        for group, size in zip(self.groups, sizes, strict=True):
            for tensor, dim in group.axes:
                shapes[tensor][dim] = size * (shapes[tensor][dim] // group.size if group.size else 1)
        return tuple(map(tuple, shapes))

    def elements(self, sizes: Sequence[int]) -> float:
        """About how many the largest tensor has, among the inputs and those that the reference makes."""
        factors = [max(size, 1) / max(group.size, 1) for group, size in zip(self.groups, sizes, strict=True)]
        made = (
            count * math.prod(factor ** group.growth[at] for group, factor in zip(self.groups, factors, strict=True))
            for at, count in enumerate(self.made)
        )
        return max([*map(math.prod, self.shapes(sizes)), *made], default=0)

    def follows(self, value: object) -> bool:
        """Whether `with_counts` changes this number."""
        return _is_count(value) and any(value in (*shape, math.prod(shape)) for shape in self.example)

    def with_counts(self, example: Example, sizes: Sequence[int]) -> Call:
        """An integer among the inputs that is a dimension, or a tensor's number of elements, follows it."""
        counts: dict[int, int] = {}
        for before, after in reversed(list(zip(self.example, self.shapes(sizes), strict=True))):
            counts[math.prod(before)] = math.prod(after)
        for before, after in zip(self.example, self.shapes(sizes), strict=True):
            counts |= dict(zip(before, after, strict=True))

        def followed(argument: int | str, value: Any) -> Any:
            return (
                value
                if argument in example.kept
                else tree_map(lambda x: counts.get(x, x) if _is_count(x) else x, value)
            )

        args, kwargs = enumerate(example.call.args), example.call.kwargs.items()
        return Call(tuple(followed(*each) for each in args), {name: followed(name, value) for name, value in kwargs})


Ask = Callable[[Dimensions, tuple[int, ...]], tuple[int, ...] | None]
"""Runs the reference at these sizes, and says what it then makes, unless it refuses."""


def learn(example: Example, made: tuple[int, ...], ask: Ask) -> Dimensions:
    shapes = tuple(tuple(tensor.shape) for tensor in example.call.tensors)
    counts = set(filter(_is_count, tree_leaves((example.call.args, example.call.kwargs))))
    free: dict[int, list[Axis]] = {}
    for number, shape in enumerate(shapes):
        for dim, size in enumerate(() if example.roles[number].kept else shape):
            free.setdefault(size, []).append((number, dim))
    groups: list[TiedAxes] = []
    taken: set[Axis] = set()
    probes = 0

    def takes(sizes: dict[TiedAxes, int]) -> bool:
        return ask(Dimensions(shapes, tuple(sizes)), tuple(sizes.values())) is not None

    def attempt(axes: tuple[Axis, ...]) -> None:
        nonlocal probes
        if taken.isdisjoint(axes) and probes < _MOST_PROBES:
            probes += 1
            group = TiedAxes(axes, math.gcd(*(shapes[tensor][dim] for tensor, dim in axes)))
            doubled = ask(Dimensions(shapes, (group,)), (2 * group.size or 2,))
            # A dimension that is broadcast can be doubled where the others have two elements.
            if doubled is not None and (group.size != 1 or takes({group: 3})):
                groups.append(replace(group, growth=_growth(made, doubled)))
                taken.update(axes)

    def in_steps(group: TiedAxes) -> TiedAxes:
        """A reference that splits a dimension in two refuses most odd sizes, but broadcasts the parts of 3."""
        steps = [step for step in range(1, min(group.size, _LONGEST_STEP) + 1) if group.size % step == 0]
        step = next((step for step in steps if takes({group: 2 * group.size + step})), 1)
        return replace(group, size=group.size // step)

    for size, axes in free.items():
        # Of two equal dimensions, nothing tells which one a count stands for.
        for subset in [tuple(axes)] if size in counts else _subsets(axes):
            attempt(subset)
        attempt(tuple(axis for axis in axes if axis not in taken) or tuple(axes))
    # Such as the two sides of a gated unit, of which one is twice the other.
    for subset in _subsets([axis for size, axes in free.items() for axis in axes if size and axis not in taken]):
        if len({shapes[tensor][dim] for tensor, dim in subset}) > 1:
            attempt(subset)
    pairs = itertools.combinations([group for group in groups if group.size == 1], 2)
    broadcast = [{one, other} for one, other in pairs if not takes({one: 2, other: 3})]
    clear, unclear = set(groups).difference(*broadcast), False
    for shared in _joined(broadcast):
        together = tuple(sorted(axis for group in shared for axis in group.axes))
        if _has_smaller_tensor(together, shapes):
            unclear = True
        else:
            taken.difference_update(together)
            known = len(groups)
            attempt(together)
            clear.update(groups[known:])
    return Dimensions(shapes, tuple(map(in_steps, sorted(clear, key=lambda group: group.axes))), made, unclear)


def _joined(pairs: list[set[TiedAxes]]) -> list[set[TiedAxes]]:
    """The sets that overlap become one."""
    joined: list[set[TiedAxes]] = []
    for pair in pairs:
        joined = [each for each in joined if not each & pair] + [pair.union(*(each for each in joined if each & pair))]
    return joined


def _has_smaller_tensor(axes: tuple[Axis, ...], shapes: Shapes) -> bool:
    """One that is broadcast elsewhere too, such as a bias of [1, C, 1, 1], may be meant to stay one for the batch."""
    pairs = itertools.permutations({shapes[tensor] for tensor, _ in axes}, 2)
    return any(
        size == 1 < other_size
        for shape, other in pairs
        for size, other_size in itertools.zip_longest(reversed(shape), reversed(other), fillvalue=1)
    )


def _is_count(value: object) -> bool:
    """Smaller integers are more likely to name a dimension than to measure one."""
    return type(value) is int and value > 3


def _subsets(axes: list[Axis]) -> Iterator[tuple[Axis, ...]]:
    """The smallest first."""
    subsets = (itertools.combinations(axes, count) for count in range(1, len(axes) + 1))
    return itertools.islice(itertools.chain.from_iterable(subsets), _MOST_PROBES // 3)


def _growth(made: tuple[int, ...], doubled: tuple[int, ...]) -> tuple[float, ...]:
    if len(made) != len(doubled):
        # The reference has a loop, so its tensors cannot be matched.
        doubled, made = (max(doubled, default=0),) * len(made), (max(made, default=0),) * len(made)
    pairs = zip(made, doubled, strict=True)
    return tuple(min(math.log2(after / before), 4) if 0 < before < after else 0 for before, after in pairs)
