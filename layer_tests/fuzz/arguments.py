"""What the capitals in a line stand for: axes, shapes, constants and further operands that suit a tensor."""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from layer_tests.fuzz.program import MAX_ELEMENTS, Invalid
from layer_tests.graph import Ref
from layer_tests.graph.from_source import GraphBuilder
from layer_tests.inputs.values import integers, portable

# Sizes of 1 and equal sizes let a wrong axis go through. From 16 on, whole vectors are used.
_SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 16)
_NUMBERS = (0, 1, -1, 2, 3, 0.0, 1.0, -1.0, 0.5, 2.0, -2.0, -0.5, 1.5)
_INPUT_ELEMENTS = 768
_ALL = slice(None)
_INDICES = (*[_ALL] * 3, 0, -1, *np.s_[1:, :-1, :1, ::2, 1::2, -2:, 1:3], None)


class Operands(GraphBuilder):
    """The tensors of a growing program. Nothing that is drawn depends on their elements, which machines round apart."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__()
        self.rng = rng

    @property
    def tensors(self) -> list[tuple[Ref, torch.Tensor]]:
        return [(Ref(value), each) for value, each in self.values.items() if isinstance(each, torch.Tensor)]

    def constant(self, tensor: torch.Tensor) -> Ref:
        return self.leaf(tensor, is_input=False)

    def integers(self, low: int, high: int, shape: Sequence[int]) -> torch.Tensor:
        return integers(low, high, shape, self._seed(shape))

    def data(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return portable(shape, dtype, self._seed(shape))

    def input(self, dtype: torch.dtype) -> Ref:
        rank, shape = self.rng.choice((1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5)), list[int]()
        for _ in range(rank):
            size = self.rng.choice(shape if shape and self.rng.random() < 0.3 else _SIZES)
            shape.append(size if size * math.prod(shape) <= _INPUT_ELEMENTS else 1)
        return self.leaf(self.data(shape, dtype), is_input=True)

    def weight(self, shape: Sequence[int], dtype: torch.dtype, uniform: float = 0.05) -> Ref:
        data = self.data(shape, dtype)
        return self.constant(data.fill_(self.rng.choice(_NUMBERS)) if self.rng.random() < uniform else data)

    def tensor(self, shape: Sequence[int], dtype: torch.dtype) -> Ref:
        fitting = [ref for ref, value in self.tensors if (value.shape, value.dtype) == (tuple(shape), dtype)]
        if fitting and self.rng.random() < 0.5:
            return self.rng.choice(fitting)
        return (
            self.leaf(self.data(shape, dtype), is_input=True) if self.rng.random() < 0.65 else self.weight(shape, dtype)
        )

    def _seed(self, shape: Sequence[int]) -> int:
        if not 0 < math.prod(shape) <= MAX_ELEMENTS:
            raise Invalid("a tensor would be empty, or too large")
        return self.rng.getrandbits(32)


class Arguments:
    """For one line. Each public method is a name in capitals, and gives an argument of a node."""

    def __init__(self, operands: Operands, subject: torch.Tensor) -> None:
        self._operands, self._rng = operands, operands.rng
        self.subject = subject
        """The tensor that the line has named or computed last."""
        self._kept: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if not name[-1].isdigit():
            return getattr(self, name.lower())()
        if name not in self._kept:
            self._kept[name] = self[name[:-1]]
        return self._kept[name]

    def n(self) -> int:
        return self._rng.choice([*_SIZES, *self.subject.shape[-2:] * 2])

    def s(self) -> float:
        number = self._rng.choice(_NUMBERS)
        return number if self.subject.is_floating_point() or self._rng.random() < 0.1 else int(number)

    def w(self) -> Ref:
        return self._operands.weight(self._broadcast(), self.subject.dtype, uniform=0.3)

    def c(self) -> Any:
        """A constant."""
        return self.s() if self._rng.random() < 0.4 else self.w()

    def t(self) -> Ref:
        """A tensor, which may be any earlier value that broadcasts, whatever its dtype."""
        ours = self.subject.shape[::-1]
        fitting = [
            ref
            for ref, value in self._operands.tensors
            if value.dtype != torch.bool
            and all(a == b or 1 in (a, b) for a, b in zip(value.shape[::-1], ours, strict=False))
        ]
        if fitting and self._rng.random() < 0.5:
            return self._rng.choice(fitting)
        return self._operands.tensor(self._broadcast(), self.subject.dtype)

    def y(self) -> Any:
        return self.c() if self._rng.random() < 0.6 else self.t()

    def divisor(self) -> Any:
        if self._rng.random() < 0.6:
            return self._rng.choice([number for number in _NUMBERS if number])
        data = self._operands.data(self._broadcast(), torch.float64)
        return self._operands.constant((data + 0.5 * data.sign() + (data == 0)).float())

    def eps(self) -> float:
        return self._rng.choice((1e-5, 1e-5, 0.1, 1.0))

    def mask(self) -> Ref:
        shape = self._broadcast()
        if self._rng.random() < 0.4:
            return self._operands.weight(shape, torch.bool, uniform=0.4)
        return self._operands.tensor(shape, torch.bool)

    def dim(self) -> int:
        return self._either_way(self.positive_dim())

    def positive_dim(self) -> int:
        return self._rng.randrange(self._rank())

    def new_dim(self) -> int:
        return self._rng.randint(-self.subject.dim() - 1, self.subject.dim())

    def unit_dim(self) -> int:
        if 1 not in self.subject.shape:
            raise Invalid("no size is 1")
        return self._either_way(self._rng.choice([dim for dim, size in enumerate(self.subject.shape) if size == 1]))

    def dims(self) -> list[int]:
        count = min(self._rng.choice((1, 1, 2, 2, 3)), self._rank())
        return [self._either_way(dim) for dim in self._rng.sample(range(self._rank()), count)]

    def axis(self) -> int:
        """Mostly the one that a model would take."""
        return self._rng.choice((-1, -1, -1, self.dim(), self.dim()))

    def axes(self) -> list[int]:
        return self._rng.choice(([-1], self.dims()))

    def order(self) -> list[int]:
        return self._rng.sample(range(self._rank()), self._rank())

    def shape(self) -> list[int]:
        """Of as many elements: sizes are merged, split, moved, or joined by a 1."""
        shape = list(self.subject.shape) or [1]
        for _ in range(self._rng.choice((1, 1, 2))):
            at, size = self._rng.randrange(len(shape)), self._rng.choice((1, 2, 2, 3, 4))
            if self._rng.random() < 0.4:
                shape[at : at + 2] = [math.prod(shape[at : at + 2])]
            elif shape[at] % size == 0:
                shape[at : at + 1] = self._rng.sample([size, shape[at] // size], 2)
            else:
                shape.insert(self._rng.randrange(len(shape)), shape.pop(at))
        if self._rng.random() < 0.6:
            shape[self._rng.randrange(len(shape))] = -1
        return shape

    def larger(self) -> list[int]:
        sizes = [self._rng.choice((1, 2, 3)) if size == 1 else size for size in self.subject.shape]
        return [self._rng.choice((1, 2, 3))] * (self._rng.random() < 0.4 or not sizes) + sizes

    def repeats(self) -> list[int]:
        return [self._rng.choice((1, 1, 2)) for _ in range(self._rank() + (self._rng.random() < 0.2))]

    def slices(self) -> tuple[Any, ...]:
        chosen = [self._rng.choice(_INDICES) for _ in range(self._rng.randint(1, min(3, self._rank())))]
        if all(each == _ALL for each in chosen):
            chosen[-1] = self._rng.choice(_INDICES[3:])
        return (*[...] * (self._rng.random() < 0.4), *chosen)

    def indices(self) -> Ref:
        size = self.subject.size(self["DIM1"])
        picked = self._operands.integers(0, size, [self._rng.choice((1, 2, size))])
        return self._operands.constant(torch.arange(len(picked)) % size if self._rng.random() < 0.3 else picked)

    def positions(self) -> Ref:
        return self._operands.constant(self._operands.integers(0, self.subject.size(self["DIM1"]), self.subject.shape))

    def beside(self) -> Ref:
        shape = list(self.subject.shape)
        shape[self["DIM1"]] = self._rng.choice((1, 2, shape[self["DIM1"]]))
        return self._operands.tensor(shape, self.subject.dtype)

    def pads(self) -> list[int]:
        count = 2 * self._rng.randint(1, self._rank())
        return self.margins() if self.either() else [self._rng.choice((0, 0, 1, 1, 2, -1)) for _ in range(count)]

    def margins(self) -> list[int]:
        count = 2 * max(1, self._rank() - 2)
        return [1] * count if self.either() else [self._rng.choice((0, 1, 2)) for _ in range(count)]

    def batch(self) -> list[int]:
        batch = [size if self._rng.random() < 0.8 else 1 for size in self.subject.shape[:-2]]
        return self._rng.choice((batch, batch, batch[1:], [], [self._rng.choice((1, 2)), *batch]))

    def groups(self) -> int:
        channels = self._channels()
        return self._rng.choice([1, 1, channels, 2 - channels % 2])

    def filters(self) -> Ref:
        return self._filters(self["GROUPS1"] * self["PER_GROUP1"], self._channels() // self["GROUPS1"])

    def transposed_filters(self) -> Ref:
        return self._filters(self._channels(), self["PER_GROUP1"])

    def per_group(self) -> int:
        return self.n() if self["GROUPS1"] == 1 else self._rng.choice((1, 1, 2))

    def bias(self) -> Ref | None:
        return (
            self._operands.weight([self["GROUPS1"] * self["PER_GROUP1"]], self.subject.dtype) if self.either() else None
        )

    def stride(self) -> int:
        return self._rng.choice((1, 1, 2))

    def padding(self) -> int:
        return self._rng.choice((0, 1))

    def variance(self) -> Ref:
        return self._operands.constant(self._operands.data([self._channels()], self.subject.dtype).abs() + 0.5)

    def codes(self) -> Ref:
        """Quantised weights of a linear layer."""
        codes = self._operands.integers(0, 16, [self.n(), self.subject.shape[self._rank() - 1]])
        return self._operands.constant(codes.to(self._rng.choice((torch.uint8, torch.int8, torch.float16))))

    def mostly(self) -> bool:
        return self._rng.random() < 0.8

    def either(self) -> bool:
        return self._rng.random() < 0.5

    def _rank(self) -> int:
        if not self.subject.dim():
            raise Invalid("a number has no axis")
        return self.subject.dim()

    def _channels(self) -> int:
        if self.subject.dim() < 2:
            raise Invalid("there are no channels")
        return self.subject.size(1)

    def _either_way(self, dim: int) -> int:
        return dim - self.subject.dim() if self.either() else dim

    def _filters(self, *channels: int) -> Ref:
        window = [self._rng.choice((1, 2, 3))] * (self._rank() - 2)
        return self._operands.weight([*channels, *window], self.subject.dtype)

    def _broadcast(self) -> list[int]:
        """A shape that broadcasts with the subject's. Some enlarge it, which a fusion must not forget."""
        whole, rng = list(self.subject.shape), self._rng
        kept = rng.choice((1, len(whole) - 1, rng.randrange(len(whole) + 1)))
        along_one = [size if dim == kept else 1 for dim, size in enumerate(whole)]
        some = [rng.choice((1, size)) for size in whole]
        wider = [rng.choice((2, 3)) if size == 1 else rng.choice((1, size)) for size in whole]
        usual: list[list[int]] = [[], [1], [1] * len(whole), whole, whole[-1:], *[along_one] * 2, along_one[1:], some]
        return rng.choice((*usual, wider, [rng.choice((1, 1, 2)), *rng.choice(usual)]))
