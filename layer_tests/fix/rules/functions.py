"""Our own formulas for functions that OpenVINO lacks, or computes with too few digits near 0 or infinity."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from layer_tests.fix.rules.base import require, rewrites

_SHIFT = 6
"""From here on, the asymptotic series below are exact in float32."""


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The lowest power comes first."""
    *lower, highest = coefficients
    return functools.reduce(lambda total, each: total * x + each, reversed(lower[:-1]), x * highest + lower[-1])


@rewrites("log1p", "written as a series near 0")
def _log1p(x: Tensor) -> Tensor:
    ratio = x / (x + 2)
    return torch.where(x.abs() < 0.5, ratio * _polynomial(ratio * ratio, [2 / n for n in range(1, 16, 2)]), x.log1p())


@rewrites("expm1", "written as a series near 0")
def _expm1(x: Tensor) -> Tensor:
    return torch.where(x.abs() < 0.5, x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 10)]), _exp(x) - 1)


@rewrites("exp", "written as a square, which overflows no sooner than it must")
def _exp(x: Tensor) -> Tensor:
    root = (x * 0.5).exp()
    return root * root


@rewrites("conj _conj conj_physical _conj_physical", "written with the real and the imaginary part")
def _conj(x: Tensor) -> Tensor:
    return torch.view_as_complex(torch.view_as_real(x) * torch.tensor([1.0, -1.0])) if x.is_complex() else x


@rewrites("lgamma", "written as Stirling's series")
def _lgamma(x: Tensor) -> Tensor:
    require(x.is_floating_point())
    z = torch.where(x < 0, 1 - x, x)
    far = torch.where(z < _SHIFT, z + _SHIFT, z)
    series = _polynomial(1 / (far * far), [1 / 12, -1 / 360, 1 / 1260]) / far
    value = (far - 0.5) * (far.log() - 1) + (0.5 * math.log(2 * math.pi) - 0.5) + series
    value = torch.where(z < _SHIFT, value - functools.reduce(torch.mul, (z + n for n in range(_SHIFT))).log(), value)
    reflected = math.log(math.pi) - ((x - x.round()) * math.pi).sin().abs().log() - value
    return torch.where(x < 0, reflected, value).masked_fill(x.isinf(), math.inf)


@rewrites("digamma", "written as an asymptotic series")
def _digamma(x: Tensor) -> Tensor:
    require(x.is_floating_point())
    z = torch.where(x < 0, 1 - x, x)
    inverse = 1 / (z + _SHIFT)
    series = inverse * (0.5 + inverse * _polynomial(inverse * inverse, [1 / 12, -1 / 120, 1 / 252]))
    value = (z + _SHIFT).log() - series - sum(1 / (z + n) for n in range(_SHIFT))
    reflected = (value - math.pi / ((x - x.round()) * math.pi).tan()).masked_fill(x == x.round(), math.nan)
    return torch.where(x < 0, reflected, value)
