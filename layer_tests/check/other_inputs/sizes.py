"""The sizes at which a model goes wrong. They are sought on both sides of each size that its code compared."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch

from layer_tests.check.other_inputs.trials import InputTrials
from layer_tests.engine.capture.size_reads import Reads, SizeRead
from layer_tests.engine.judge import Verdict
from layer_tests.inputs.sizes import Axis, Dimension, dimensions, is_whole, parts_of
from layer_tests.inputs.values import similar
from layer_tests.inputs.workload import Call
from layer_tests.results.result import Status

# How many elements one trial may compute: to cross a comparison, and on the mere chance that there is one.
_FOR_A_COMPARISON, _FOR_A_GUESS = 1 << 28, 1 << 25
_LONGEST, _MOST_GROWTH = 1 << 14, 64
_MOST_CROSSINGS = 12

Range = tuple[int, float]
"""The smallest and the largest size. The largest may be infinite."""


@dataclass(frozen=True)
class Edge:
    """Where a model stops being right, in one direction of one dimension."""

    dimension: Dimension
    right: int
    """The number of steps to the last size that is right."""
    wrong: int
    line: str = ""
    """Whose outcome was baked in, if that is known."""
    verdict: Verdict | None = None
    """None where a comparison turns at a size that is too large to try."""
    call: Call | None = None
    shared: tuple[Axis, ...] = ()
    """The other axes on which that line depends."""


@dataclass
class SizeSearch:
    example: Call
    base: Reads
    """Of the example."""
    trials: InputTrials
    reads_of: Callable[..., Reads | None]
    ranges: Mapping[Axis, Range]
    """What the model takes. An axis that is not listed is free."""
    thorough: bool
    """The model may be wrong at sizes of which the module's Python code makes nothing special."""
    _tried: dict[tuple[object, ...], tuple[Verdict | None, Call]] = field(default_factory=dict)
    _read: dict[tuple[Dimension, int], Reads] = field(default_factory=dict)

    def edges(self) -> list[Edge]:
        def accepts(dimension: Dimension, steps: int) -> bool:
            return self._verdict(dimension, steps) is not None

        found = dimensions(self.example, accepts, lambda axis: len({*self.ranges.get(axis, (0, 1))}) > 1)
        found += parts_of(self.example, found, accepts) if self.thorough or self.base.sizes else []
        edges = [edge for each in found for sign in (1, -1) if (edge := self._edge(each, sign))]

        def shared(edge: Edge) -> tuple[Axis, ...]:
            apart = (each for each in found if not set(each.axes) & set(edge.dimension.axes))
            moving = (each for each in apart if edge.line in {read.line for read, *_ in self._moving(each)})
            return tuple(dict.fromkeys(axis for each in moving for axis in each.axes))

        def is_explained(edge: Edge) -> bool:
            parts = (each for each in edges if set(each.dimension.axes) < set(edge.dimension.axes))
            return any((each.line, each.right, each.wrong) == (edge.line, edge.right, edge.wrong) for each in parts)

        return [replace(edge, shared=shared(edge)) for edge in edges if not is_explained(edge)]

    def _reads(self, dimension: Dimension, steps: int) -> Reads:
        if not steps or not self.base.sizes:
            return self.base
        if (key := (dimension, steps)) not in self._read:
            call = dimension.resized(self.example, steps)
            self._read[key] = self.trials.guarded(lambda: self.reads_of(call)) or Reads()
        return self._read[key]

    def _edge(self, dimension: Dimension, sign: int) -> Edge | None:
        right = [0]
        for steps in sorted({each for each in self._candidates(dimension) if each * sign > 0}, key=abs):
            if (verdict := self._verdict(dimension, steps)) and verdict.status.failed:
                return self._nearest(dimension, right, steps)
            right += [steps] * bool(verdict)
        return self._out_of_reach(dimension) if sign > 0 else None

    def _nearest(self, dimension: Dimension, right: list[int], wrong: int) -> Edge:
        near, far = right[-1], wrong
        while abs(far - near) > 1:
            middle = (near + far) // 2
            verdict = self._verdict(dimension, middle)
            if verdict and not verdict.status.failed:
                right.append(near := middle)
            else:
                far, wrong = middle, middle if verdict else wrong
        verdict, call = self._tried[dimension.axes, dimension.sizes_after(wrong)]
        return Edge(dimension, near, wrong, self._blamed(dimension, right, wrong), verdict, call)

    def _blamed(self, dimension: Dimension, right: list[int], wrong: int) -> str:
        """A read that changes at the wrong size. One that is the same at each right size is the most likely."""

        def changed(steps: int) -> set[int]:
            pairs = _aligned(self.base, self._reads(dimension, steps))
            return {number for number, (one, other) in enumerate(pairs) if one.value != other.value}

        harmless, reads = changed(right[-1]), self.base.sizes
        first = min(changed(wrong), key=lambda n: (n in harmless, reads[n].margin is None, n), default=None)
        return "" if first is None else reads[first].line

    def _candidates(self, dimension: Dimension) -> Iterator[int]:
        moving = self._moving(dimension)
        yield from (1, -1) if moving or self.thorough else [self._neighbour(dimension)]
        if moving or self.thorough:
            yield dimension.fewest
            yield from self._affordable(dimension, [dimension.doubling + 1], _FOR_A_COMPARISON)
        for steps, _ in self._crossings(dimension):
            yield from self._affordable(dimension, [steps - 1, steps, steps + 1, 2 * steps], _FOR_A_COMPARISON)
        if any(read.margin is None for read, *_ in moving):
            # The size went into Python as a number, and nothing shows what it is compared with there.
            growths = (dimension.doubling * (4**power - 1) for power in range(1, 7))
            yield from self._affordable(dimension, growths, _FOR_A_GUESS)

    def _neighbour(self, dimension: Dimension) -> int:
        return 1 if self._verdict(dimension, 1) else -1

    def _moving(self, dimension: Dimension) -> list[tuple[SizeRead, int, float]]:
        """The reads that follow this dimension, each with its number and the change of its margin in a step."""
        if not self.base.sizes:
            return []
        # A size that is divided, as by a stride, moves only over several steps.
        far = self._affordable(dimension, [dimension.doubling, dimension.fewest // 2], _FOR_A_COMPARISON)
        samples = [self._neighbour(dimension), *next(([s] for s in far if s and self._verdict(dimension, s)), [])]
        if any(read.period for read in self.base.sizes) and self._verdict(dimension, -1):
            samples.append(-1)
        return [
            (one, number, ((other.margin or 0) - (one.margin or 0)) / steps)
            for steps in dict.fromkeys(samples)
            for number, (one, other) in enumerate(_aligned(self.base, self._reads(dimension, steps)))
            if one != other
        ]

    def _crossings(self, dimension: Dimension) -> list[tuple[int, int]]:
        """About where each comparison turns, in steps, with its number."""
        found: dict[int, int] = {}
        for read, number, slope in self._moving(dimension):
            for target in {0, read.period, -read.period} if slope and math.isfinite(slope) else ():
                found.setdefault(round((target - (read.margin or 0)) / slope), number)
        return sorted(found.items(), key=lambda each: abs(each[0]))[:_MOST_CROSSINGS]

    def _out_of_reach(self, dimension: Dimension) -> Edge | None:
        """A comparison that turns only at a size too large to try. It does no harm if the module then raises."""
        for steps, number in self._crossings(dimension):
            is_far = steps > 1 and not self._affordable(dimension, [steps + 1], _FOR_A_COMPARISON)
            flipped = functools.partial(self.reads_of, self.example, number)
            if is_far and self._takes(dimension, steps) and self.trials.guarded(flipped):
                return Edge(dimension, steps - 1, steps, self.base.sizes[number].line)
        return None

    def _affordable(self, dimension: Dimension, wanted: Iterable[int], budget: int) -> list[int]:
        def fits(steps: int) -> bool:
            size, usual = dimension.sizes_after(steps)[0], max(1, dimension.sizes[0])
            axes = max(sum(at == own for at, _ in dimension.axes) for own, _ in dimension.axes)
            work = max(self.base.elements, sum(x.numel() for x in self.example.tensors)) * (size / usual) ** axes
            return steps <= 1 or (size <= max(_LONGEST, _MOST_GROWTH * usual) and work <= budget)

        return list(filter(fits, wanted))

    def _takes(self, dimension: Dimension, steps: int) -> bool:
        ranges = (self.ranges.get(axis, (0, math.inf)) for axis in dimension.axes)
        sizes = dimension.sizes_after(steps)
        return all(max(low, 1) <= size <= high for (low, high), size in zip(ranges, sizes, strict=True))

    def _verdict(self, dimension: Dimension, steps: int) -> Verdict | None:
        """None where eager or the model does not take that size."""
        if not steps:
            return Verdict(Status.PASS)
        if not self._takes(dimension, steps):
            return None
        key = dimension.axes, dimension.sizes_after(steps)
        if key not in self._tried:
            call = dimension.resized(self.example, steps)
            # Repeated values would hide a part that is left out.
            floats = [at for at, x in enumerate(call.tensors) if x.is_floating_point() and at in dict(dimension.axes)]
            floats = [at for at in floats if steps > 0 and not _holds_labels(call.tensors[at])]
            other = next(similar(call, floats), call)
            verdict = self.trials.verdict(other)
            if verdict is None and other is not call:
                verdict, other = self.trials.verdict(call), call
            self._tried[key] = verdict, other if verdict and verdict.status.failed else self.example
        return self._tried[key][0]


def _aligned(one: Reads, other: Reads) -> Iterator[tuple[SizeRead, SizeRead]]:
    """As far as the two runs take the same way."""
    for pair in zip(one.sizes, other.sizes, strict=False):
        if pair[0].line != pair[1].line:
            return
        yield pair


def _holds_labels(tensor: torch.Tensor) -> bool:
    """Zeros or ones alone are only a lazy example."""
    return is_whole(tensor) and len(tensor.flatten()[:4096].unique()) > 1
