"""The cases that the axes of a sweep span."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from layer_tests.campaign.axes import chosen
from layer_tests.options import SHAPES
from layer_tests.support.names import choose
from layer_tests.support.torch_private.samples import Operator, operators
from layer_tests.sweep.axes import Axes

DTYPES = ("float32", "float16", "bfloat16", "int64", "int32", "bool")
INPUTS = ("samples", "special", "second-shape")


@dataclass(frozen=True, slots=True)
class Case:
    operator: Operator
    sample: int
    dtype: str = "float32"
    inputs: str = "samples"
    mode: str = "trace"
    shapes: str = "dynamic"
    device: str = "CPU"
    precision: str = "FP32"

    @property
    def id(self) -> str:
        apart = [] if self.inputs == "samples" else [self.inputs]
        setting = [self.mode, self.shapes, self.device, self.precision]
        return "-".join([self.operator.full_name, str(self.sample), self.dtype, *apart, *setting])

    @property
    def name(self) -> str:
        """The id of its pytest test, so that the command and pytest write the same results."""
        return f"test_operators.py::test_sample[{self.id}]"


def cases(axes: Axes) -> Iterator[Case]:
    """Operator by operator. A `ValueError` names what is misspelt, or leaves nothing to run."""
    dtypes = chosen(axes.dtypes, DTYPES, "dtype") or ["float32"]
    kinds = chosen(axes.inputs, INPUTS, "kind of inputs") or ["samples"]
    shapes = chosen(axes.shapes, SHAPES, "value of shapes") or ["dynamic"]
    if "second-shape" in kinds and "dynamic" not in shapes:
        raise ValueError("a second shape needs dynamic shapes")
    if axes.max_samples is not None and axes.max_samples < 1:
        raise ValueError(f"the number of samples must be at least 1, not {axes.max_samples}")
    modes, devices = axes.modes or ["trace"], axes.devices or ["CPU"]
    settings = [
        (kind, mode, shape, device, precision)
        for kind, mode, shape, device, precision in itertools.product(
            kinds, modes, shapes, devices, axes.precisions or ["FP32"]
        )
        if (kind, shape) != ("second-shape", "static")
    ]
    for operator, dtype in itertools.product(_named(axes.ops, dtypes), dtypes):
        count = len(operator.samples(getattr(torch, dtype)))
        for setting, sample in itertools.product(settings, _spread(count, axes.max_samples)):
            yield Case(operator, sample, dtype, *setting)


def _split(given: Sequence[str]) -> list[str]:
    return [name.strip() for text in given for name in text.split(",")]


def _named(given: Sequence[str], dtypes: Sequence[str]) -> Sequence[Operator]:
    """A name without its variant means every variant."""
    if not given:
        return operators()
    meanings: dict[str, list[Operator]] = {}
    for operator in operators():
        for name in dict.fromkeys([operator.name, operator.full_name]):
            meanings.setdefault(name, []).append(operator)
    found: dict[str, Operator] = {}
    for typed in _split(given):
        name = _spelt(typed, list(meanings))
        offered = [d for d in DTYPES if any(getattr(torch, d) in operator.dtypes for operator in meanings[name])]
        if not set(offered) & set(dtypes):
            others = f"It has: {', '.join(offered)}." if offered else "Nor has it any of another dtype of the sweep."
            raise ValueError(f"PyTorch has no {' or '.join(dtypes)} samples of {name} on the CPU. {others}")
        found |= {operator.full_name: operator for operator in meanings[name]}
    return list(found.values())


def _spelt(typed: str, names: list[str]) -> str:
    try:
        return choose(typed if typed in names else typed.removeprefix("torch."), names, "operator")
    except ValueError:
        # "softplus" is further from "nn.functional.softplus" than from many a short name.
        if longer := [name for name in names if name.casefold().endswith(f".{typed.casefold()}")]:
            raise ValueError(f"unknown operator {typed!r}. Did you mean {' or '.join(map(repr, longer))}?") from None
        raise


def _spread(count: int, most: int | None) -> Sequence[int]:
    """Evenly, since neighbouring samples differ least."""
    return range(count) if most is None or count <= most else [index * count // most for index in range(most)]
