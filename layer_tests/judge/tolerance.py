"""How far each floating-point element may be from eager's."""

import math
from collections.abc import Iterator
from functools import cached_property

import torch

from layer_tests.judge.criteria import Criteria, Expected

CHUNK = 1 << 21
STRICT_ULPS = 4
# Masks such as the lowest float32 are no part of a value's size.
MASK = 1e30

# At float32: of the element's size, of the typical size, and times the rounding error that was measured.
_FLOAT32_TERMS = (1e-5, 2e-4, 16.0)
# Narrower types have no digits to spare. The first two are in units of the type's epsilon.
_NARROW_TERMS = (2.0, 0.5, 4.0)
# Above this an element may be a mask, such as -1e4 or -1e30, which must not set the scale for small ones.
_ORDINARY = 1024.0
_SAMPLE = 1 << 14


def flat(tensor: torch.Tensor) -> torch.Tensor:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).contiguous().reshape(-1)


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, count, CHUNK))


def largest(tensor: torch.Tensor, below: float | None = None) -> float:
    """The largest size among its elements, or among those `below` a limit. NaN counts as infinite."""
    sizes = flat(tensor).double().abs().nan_to_num(math.inf, math.inf)
    return float((sizes if below is None else sizes.where(sizes < below, 0.0)).max()) if len(sizes) else 0.0


class Tolerance:
    def __init__(self, expected: Expected, criteria: Criteria) -> None:
        self._eager = flat(expected.output.tensor)
        self._noises = [flat(noise) for noise in (expected.error, expected.spread) if noise is not None]
        self._criteria = criteria
        self.working = torch.finfo(criteria.working_dtype(torch.result_type(self._eager, 1.0)))
        eps = self.working.eps
        if eps > torch.finfo(torch.float32).eps:
            self._of_size, self._of_typical, self._of_noise = (
                _NARROW_TERMS[0] * eps,
                _NARROW_TERMS[1] * eps,
                _NARROW_TERMS[2],
            )
        else:
            self._of_size, self._of_typical, self._of_noise = _FLOAT32_TERMS
        # Devices flush float32's subnormals to zero. float16's lie far above those, and are evenly spaced.
        self._floor = max(torch.finfo(torch.float32).smallest_normal, self.working.smallest_normal * eps)

    def allowed(self, part: slice, size: torch.Tensor, difference: torch.Tensor) -> torch.Tensor:
        """For one chunk, given |eager| and |got - eager| there."""
        criteria = self._criteria
        if criteria.explicit:
            return criteria.slack * ((criteria.atol or 0.0) + (criteria.rtol or 0.0) * size)
        allowed = self._of_size * size + self._floor
        if bool((difference > allowed).any()):
            overall, ordinary, pooled = self._scales
            noise = self._noise(part).clamp(min=pooled)
            allowed += criteria.of_largest * largest(self._eager, below=MASK) if criteria.of_largest else 0
            allowed += self._of_typical * size.clamp(min=ordinary).clamp(max=overall) + self._of_noise * noise
        if criteria.strict:
            own = torch.finfo(self._eager.dtype)
            ulp = own.eps * torch.exp2(size.clamp(min=own.smallest_normal).log2().floor())
            allowed = torch.minimum(allowed, STRICT_ULPS * ulp)
        return criteria.slack * allowed

    def _noise(self, part: slice) -> torch.Tensor:
        noise = torch.zeros_like(self._eager[part], dtype=torch.float64)
        for measured in self._noises:
            noise = torch.maximum(noise, measured[part].abs())
        return noise

    @cached_property
    def _scales(self) -> tuple[float, float, float]:
        """The median size, the same without masks, and the rounding error of an ordinary element."""
        sizes, noises, at_zeros = [], [], []
        for part in chunks(len(self._eager)):
            size, noise = self._eager[part].double().abs(), self._noise(part)
            # Zeros have no size: after a ReLU they can be most of the output.
            counted = _sample(size.isfinite() & (size > 0))
            sizes.append(size[counted])
            noises.append(noise[counted])
            at_zeros.append(noise[_sample(size == 0)])
        size, noise = torch.cat(sizes), torch.cat(noises)
        overall, small = float(size.median()) if len(size) else 0.0, size[size < _ORDINARY]
        ordinary = float(small.median()) if len(small) else 1.0
        # One element's error can be zero by luck, so it is raised to what its peers show.
        return overall, ordinary, max(_usual(noise[size <= 4 * min(overall, ordinary)]), _usual(torch.cat(at_zeros)))


def _sample(chosen: torch.Tensor) -> torch.Tensor:
    (indices,) = chosen.nonzero(as_tuple=True)
    if len(indices) <= _SAMPLE:
        return indices
    return indices[torch.randint(len(indices), (_SAMPLE,), generator=torch.Generator().manual_seed(0), device="cpu")]


def _usual(noise: torch.Tensor) -> float:
    """The 90th percentile, so that a few ill-conditioned elements excuse no others."""
    return float(noise.kthvalue(1 + (len(noise) - 1) * 9 // 10).values) if len(noise) else 0.0
