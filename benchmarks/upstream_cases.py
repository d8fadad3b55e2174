"""The tests that benchmarks/upstream.py times, written as OpenVINO's contributors write theirs."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
import torch

from pytorch_layer_test_class import PytorchLayerTest

DTYPES = ("float32", "float64", "int32", "int64", "int8")
RANGES = ((0, 1, 1), (0, 7, 2), (1, 10, 3), (2, 20, 5), (5, -5, -1), (-1, -9, -2), (-8, 8, 4), (3, 100, 7))
FILLS = (0, 1, -1, 3, 100)
FILL_SHAPES = ([1], [2, 3], [2, 3, 4], [1, 2, 3, 4], [2, 3, 4, 5, 6])
SLOPES = (0.0, 0.01, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, -0.5)
SCALES = (1e-2, 1.0, 10.0, 1e3)


def arange(dtype: torch.dtype) -> torch.nn.Module:
    class Arange(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.dtype = dtype

        def forward(self, start: torch.Tensor, end: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
            return torch.arange(start, end, step, dtype=self.dtype)

    return Arange()


def full(shape: list[int], dtype: torch.dtype) -> torch.nn.Module:
    class Full(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.shape, self.dtype = shape, dtype

        def forward(self, value: torch.Tensor) -> torch.Tensor:
            return torch.full(self.shape, value, dtype=self.dtype)

    return Full()


def leaky_relu(slope: float, inplace: bool) -> torch.nn.Module:
    class LeakyRelu(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.slope, self.inplace = slope, inplace

        def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            return torch.nn.functional.leaky_relu(x, self.slope, self.inplace), x

    return LeakyRelu()


def cases() -> Iterator[tuple[Any, tuple[Any, ...], str, tuple[np.ndarray, ...]]]:
    """What makes the module, its arguments, the operation, and the inputs."""
    for given, wanted, bounds in itertools.product(DTYPES, DTYPES, RANGES):
        yield arange, (getattr(torch, wanted),), "aten::arange", tuple(np.array(each, given) for each in bounds)
    for given, wanted, shape, value in itertools.product(("float32", "int32", "int64"), DTYPES, FILL_SHAPES, FILLS):
        yield full, (shape, getattr(torch, wanted)), "aten::full", (np.array(value, given),)
    values = np.random.default_rng(0).standard_normal((1, 3, 32, 32))
    for given, slope, inplace, scale in itertools.product(DTYPES[:2], SLOPES, (False, True), SCALES):
        yield leaky_relu, (slope, inplace), "aten::leaky_relu" + "_" * inplace, ((scale * values).astype(given),)


class TestBenchmark(PytorchLayerTest):
    def _prepare_input(self, inputs: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        return inputs

    @pytest.mark.parametrize("case", list(cases()))
    def test_case(self, case: Any, ie_device: str, precision: str, ir_version: int) -> None:
        make, arguments, kind, inputs = case
        self._test(make(*arguments), kind, ie_device, precision, ir_version, kwargs_to_prepare_input={"inputs": inputs})
