"""A case says how its inputs differ from the example, and makes them."""

import itertools
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.check_kernel.dimensions import Dimensions
from layer_tests.check_kernel.example import Example
from layer_tests.check_kernel.repetition import Repetition
from layer_tests.engine.judge.message import describe
from layer_tests.inputs import layouts
from layer_tests.inputs.discrete import Discrete
from layer_tests.inputs.home import CPU, LARGE, home
from layer_tests.inputs.layouts import Layout
from layer_tests.inputs.values import FLOATS, Values, like, special
from layer_tests.inputs.workload import Call
from layer_tests.support.torch_private import keystr, tree_flatten_with_path, tree_map


@dataclass(frozen=True)
class OtherNumber:
    """A value for one of the Python numbers among the inputs."""

    argument: int | str
    leaf: int
    """Its position inside that argument, which may be a tuple."""
    name: str
    value: float

    def given_to(self, call: Call) -> Call:
        leaves, arguments = itertools.count(), _arguments(call)
        changed = tree_map(lambda x: self.value if next(leaves) == self.leaf else x, arguments[self.argument])
        arguments[self.argument] = changed
        return Call(tuple(arguments.pop(at) for at in range(len(call.args))), arguments)


@dataclass(frozen=True)
class KernelCase:
    sizes: tuple[int, ...]
    """One for each group of dimensions."""
    layout: Layout = Layout.DENSE
    values: Values | Discrete = Values.ORDINARY
    number: OtherNumber | None = None
    only: int | None = None
    """The one tensor that has the layout and the values. Otherwise each has them that can."""
    given: bool = False
    """It is the example itself."""
    swapped: bool = False
    """A case has two sets of values, and this one begins with the second."""
    backward: bool = False
    packed: bool = False
    """It has the values that its layout gives, in dense tensors."""
    repetition: Repetition | None = None
    """The kernel is given its inputs so many times over that they pass 2^31 elements."""

    @property
    def family(self) -> str:
        """Its name for `skip`."""
        if self.repetition:
            return "overflow"
        if self.layout or self.values:
            return (self.layout or self.values).family
        return "numbers" if self.number else "empty" if 0 in self.sizes else "sizes"


@dataclass(frozen=True)
class Cases:
    """Makes the inputs of any case."""

    example: Example
    dimensions: Dimensions

    def first_call(self, case: KernelCase) -> Call:
        if case.given and not case.swapped:
            return self.example.call.with_tensors(map(_at_home, self.example.call.tensors))
        return self.drawn(case, int(case.swapped))

    def device_of(self, case: KernelCase) -> torch.device:
        """Where it is drawn and judged."""
        return self.example.device if self.dimensions.elements(case.sizes) > LARGE else CPU

    def numbers(self) -> list[OtherNumber]:
        """As in the example, those that are neither kept nor a count of elements."""
        return [
            OtherNumber(argument, leaf, f"input {argument!r}{keystr(path)}", value)
            for argument, given in _arguments(self.example.call).items()
            for leaf, (path, value) in enumerate(tree_flatten_with_path(given)[0])
            if type(value) in (bool, int, float)
            and not (argument in self.example.kept or self.dimensions.follows(value))
        ]

    def touched(self, case: KernelCase) -> list[int]:
        """The tensors that have the case's layout and values."""

        def suits(number: int, tensor: torch.Tensor) -> bool:
            role = self.example.roles[number]
            if case.only not in (None, number):
                return False
            if isinstance(case.values, Discrete):
                return case.values.suits(tensor) and not role.kept
            if case.values:
                return tensor.dtype in FLOATS and not role.kept
            return bool(case.layout) and case.layout.suits(tensor.dim(), role.writable or role.kept)

        return [number for number, tensor in enumerate(self.example.call.tensors) if suits(number, tensor)]

    def describe(self, case: KernelCase) -> str:
        """Such as "(float32[3, 33] transposed, float32[33])"."""
        touched, tensors = self.touched(case), self.example.call.tensors
        shapes = self.dimensions.shapes(case.repetition.sizes if case.repetition else case.sizes)
        manner = f" {case.layout}" if case.layout else f" with {case.values}"
        parts = [
            describe(torch.empty(shape, dtype=tensor.dtype, device="meta")) + manner * (number in touched)
            for number, (tensor, shape) in enumerate(zip(tensors, shapes, strict=True))
        ]
        text = f"({', '.join(parts)})"
        text += f", with {case.number.value} as {case.number.name}" if case.number else ""
        if case.backward and case.layout and case.only in (None, len(tensors)):
            text += f", with the output's gradient {case.layout}"
        return f"the example {text}" if case.given and not case.swapped else text

    def drawn(self, case: KernelCase, seed: int) -> Call:
        """The seeds 0 and 1 give the case's two sets of values, and others give further ones."""
        call, touched, tensors = self.example.call, self.touched(case), []
        for number, (known, shape) in enumerate(zip(call.tensors, self.dimensions.shapes(case.sizes), strict=True)):
            generator = torch.Generator(self.device_of(case)).manual_seed(2 * number + seed % 2 + (seed // 2 << 16))
            tensor = known
            if not self.example.roles[number].kept:
                tensor = like(known.contiguous(), shape, generator, self._bound(known, case.sizes))
            if isinstance(case.values, Discrete):
                tensor = case.values.drawn(tensor, generator) if number in touched else tensor
            elif case.values and number in touched:
                tensor = special(tensor, case.values, generator, at_the_ends=bool(seed))
            tensor = _at_home(tensor)
            if case.given:
                tensors.append(layouts.in_place_of(known, tensor))
            else:
                layout = case.layout if number in touched else Layout.DENSE
                tensor = layouts.laid_out(tensor, layout, order := layouts.order_of(known))
                tensors.append(layouts.laid_out(tensor, Layout.DENSE, order) if case.packed else tensor)
        call = self.dimensions.with_counts(self.example, case.sizes)
        return (case.number.given_to(call) if case.number else call).with_tensors(tensors)

    def _bound(self, known: torch.Tensor, sizes: tuple[int, ...]) -> int:
        """Integers that fit a dimension of the example may index it, and must then fit its new size."""
        if known.dtype not in (torch.int32, torch.int64) or not known.numel() or int(known.min()) < 0:
            return 0
        largest = int(known.max())
        pairs = zip(self.dimensions.groups, sizes, strict=True)
        return min((size for group, size in pairs if 0 < size <= largest < group.size), default=0)


def _arguments(call: Call) -> dict[Any, Any]:
    return dict(enumerate(call.args)) | call.kwargs


def _at_home(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.device == home() else layouts.in_place_of(tensor, tensor.to(home()))
