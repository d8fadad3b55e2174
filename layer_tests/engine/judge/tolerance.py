"""How far each floating-point element may be from eager's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch

from layer_tests.engine.judge.criteria import Criteria, Expected
from layer_tests.engine.judge.scales import Scales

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
# An offset up to this many times the signal counts as a part of the size.
_OFFSET = 8.0
_RARELY = 100
_UNDERFLOW = 4
_SAMPLE = 1 << 14
_SIZE_CLASSES = 1100
# An error this many times that of the quietest elements is no rounding, but a jump over a step.
_JUMP = 32


def flat(tensor: torch.Tensor) -> torch.Tensor:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).contiguous().reshape(-1)


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, count, CHUNK))


def noise_factor(dtype: torch.dtype) -> float:
    """How many times the measured rounding error is allowed."""
    return (_NARROW_TERMS if torch.finfo(dtype).eps > torch.finfo(torch.float32).eps else _FLOAT32_TERMS)[2]


def largest(tensor: torch.Tensor, below: float | None = None) -> float:
    """The largest size among its elements, or among those `below` a limit. NaN counts as infinite."""
    sizes = flat(tensor.detach()).double().abs().nan_to_num(math.inf, math.inf)
    return float((sizes if below is None else sizes.where(sizes < below, 0.0)).max()) if len(sizes) else 0.0


def has_offset(expected: Expected) -> bool:
    """Whether more than the few elements that do so by chance are far larger than their signal. Or that is unknown."""
    if expected.signal is None:
        return True
    size = flat(expected.output.tensor).abs()
    return int((size > 2 * _OFFSET * expected.signal).sum()) * _RARELY >= len(size)


class Tolerance:
    def __init__(self, expected: Expected, criteria: Criteria) -> None:
        self._expected, self._criteria = expected, criteria
        self._eager = flat(expected.output.tensor)
        self._noises = [flat(noise) for noise in (expected.error, expected.spread) if noise is not None]
        working = torch.finfo(criteria.working_dtype(torch.result_type(self._eager, 1.0)))
        eps, single = working.eps, torch.finfo(torch.float32)
        of_size, of_typical, self._of_noise = _NARROW_TERMS if eps > single.eps else _FLOAT32_TERMS
        unit = eps if eps > single.eps else eps / single.eps
        self._of_size, self._of_typical = of_size * unit, of_typical * unit
        # The terms of narrower types are no more than rounding gives, with an offset or without.
        self._signal = None if eps > single.eps else expected.signal
        self._of_offset = STRICT_ULPS * eps
        # Devices flush float32's subnormals to zero, and exp underflows a little earlier. float16's subnormals lie
        # far above those, and are evenly spaced.
        flushed = _UNDERFLOW * min(single.smallest_normal, working.smallest_normal)
        self._floor = max(flushed, working.smallest_normal * eps)

    def allowed(self, part: slice, size: torch.Tensor, difference: torch.Tensor) -> torch.Tensor:
        """For one chunk, given |eager| and |got - eager| there."""
        criteria = self._criteria
        if criteria.explicit:
            return criteria.slack * ((criteria.atol or 0.0) + (criteria.rtol or 0.0) * size)
        signal = size if self._signal is None else torch.minimum(size, _OFFSET * self._signal[part])
        allowed = self._of_size * signal + self._of_offset * (size - signal) + self._floor
        if self._expected.recast is not None:
            allowed += self._expected.recast[part]
        (beyond,) = (difference > allowed).nonzero(as_tuple=True)
        if len(beyond):
            allowed[beyond] += self._absolute(beyond + (part.start or 0), size[beyond])
        if criteria.strict:
            own = torch.finfo(self._eager.dtype)
            ulp = own.eps * torch.exp2(size.clamp(min=own.smallest_normal).log2().floor())
            allowed = torch.minimum(allowed, STRICT_ULPS * ulp)
        return criteria.slack * self._expected.slack * allowed

    def _absolute(self, indices: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
        """What these elements are allowed beyond a share of their own size."""
        peers = self._peers
        typical = size.clamp(min=peers.ordinary).clamp(max=peers.overall)
        # One element's error can be zero by luck, so it is raised to what its peers show.
        pooled = torch.full_like(size, peers.noise)
        if self._expected.by_parts:
            local = peers.scales.around(indices, size)
            typical = torch.minimum(typical, local)
            pooled = torch.where(local.isfinite(), torch.minimum(pooled, local * peers.noise_of_scale), pooled)
            pooled = torch.maximum(pooled, peers.noise_by_size[_size_class(size)])
        if self._signal is not None:
            typical = torch.minimum(typical, _OFFSET * self._signal[indices])
        extra = self._criteria.of_largest and self._criteria.of_largest * largest(self._eager, below=MASK)
        return self._of_typical * typical + self._of_noise * torch.maximum(self._noise(indices), pooled) + extra

    def _noise(self, indices: torch.Tensor) -> torch.Tensor:
        noise = torch.zeros_like(indices, dtype=torch.float64)
        for measured in self._noises:
            noise = torch.maximum(noise, measured[indices].abs())
        return noise

    @cached_property
    def _peers(self) -> "_Peers":
        counted, zeros = [], []
        for part in chunks(len(self._eager)):
            values = self._eager[part]
            # Zeros have no size: after a ReLU they can be most of the output.
            counted.append(_sample(values.isfinite() & (values != 0)) + part.start)
            zeros.append(_sample(values == 0) + part.start)
        size, noise = self._eager[torch.cat(counted)].double().abs(), self._noise(torch.cat(counted))
        overall, small = float(size.median()) if len(size) else 0.0, size[size < _ORDINARY]
        ordinary = float(small.median()) if len(small) else 1.0
        usual = max(self._usual(noise[size <= 4 * min(overall, ordinary)]), self._usual(self._noise(torch.cat(zeros))))
        classes, by_size = _size_class(size), size.new_zeros(_SIZE_CLASSES)
        for each in classes.unique().tolist() if self._noises and self._expected.by_parts else ():
            # The median, since a class also holds the elements of larger parts that happen to be near zero.
            members = noise[classes == each]
            by_size[each] = min(self._usual(members), float(members.median()))
        tensor = self._expected.output.tensor
        shaped = self._eager.view(*tensor.shape, *[2] * tensor.is_complex(), 1)
        scales, of_scale = Scales(shaped, size), 0.0
        if self._noises and self._expected.by_parts:
            of_scale = self._usual(noise / scales.around(torch.cat(counted), size))
        return _Peers(overall, ordinary, usual, of_scale, by_size, scales)

    def _usual(self, noise: torch.Tensor) -> float:
        """The 90th percentile, so that a few ill-conditioned elements excuse no others. Nor do many jumps."""
        if not len(noise):
            return 0.0
        low, high = (float(noise.kthvalue(1 + (len(noise) - 1) * tenths // 10).values) for tenths in (1, 9))
        return min(high, _JUMP * low) if self._expected.has_steps else high


@dataclass(frozen=True)
class _Peers:
    overall: float
    """The median size."""
    ordinary: float
    """The same without masks."""
    noise: float
    """The rounding error of an ordinary element."""
    noise_of_scale: float
    """The usual rounding error of an element, as a share of the scale of its part."""
    noise_by_size: torch.Tensor
    scales: Scales


def _size_class(size: torch.Tensor) -> torch.Tensor:
    """Sizes within a factor of 4 share a class. Zero has its own."""
    return torch.where(size > 0, size.frexp().exponent.long() // 2 + _SIZE_CLASSES // 2, 0)


def _sample(chosen: torch.Tensor) -> torch.Tensor:
    (indices,) = chosen.nonzero(as_tuple=True)
    if len(indices) <= _SAMPLE:
        return indices
    return indices[torch.randint(len(indices), (_SAMPLE,), generator=torch.Generator().manual_seed(0), device="cpu")]
