"""How far each floating-point element may be from eager's."""

import functools
import math
from collections.abc import Iterator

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
_SAMPLE, _REMEMBERED = 1 << 14, 1 << 17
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
        expected, criteria = self._expected, self._criteria
        extra = criteria.of_largest and criteria.of_largest * largest(self._eager, below=MASK)
        signal = None if self._signal is None else _OFFSET * self._signal[indices]
        is_measured = expected.error is not None or expected.spread is not None
        if not (is_measured or signal is None or signal.any()):
            return torch.full_like(size, extra)
        peers = self._peers
        typical = size.clamp(min=peers.ordinary).clamp(max=peers.overall)
        # One element's error can be zero by luck, so it is raised to what its peers show.
        pooled = torch.full_like(size, peers.noise)
        if expected.by_parts:
            local = peers.scales.around(indices, size)
            typical = torch.minimum(typical, local)
            if is_measured:
                pooled = torch.where(local.isfinite(), torch.minimum(pooled, local * peers.noise_of_scale), pooled)
                pooled = torch.maximum(pooled, peers.noise_by_size[_size_class(size)])
        if signal is not None:
            typical = torch.minimum(typical, signal)
        return self._of_typical * typical + self._of_noise * torch.maximum(peers.noise_at(indices), pooled) + extra

    @functools.cached_property
    def _peers(self) -> "_Peers":
        expected = self._expected
        # Those that are judged by parts are the reference's own copies, which nothing writes to.
        measure = _remembered_peers if expected.by_parts and len(self._eager) <= _REMEMBERED else _Peers
        return measure(expected.output.tensor, expected.error, expected.spread, expected.by_parts, expected.has_steps)


class _Peers:
    """What the elements of an output have in common."""

    def __init__(
        self,
        tensor: torch.Tensor,
        error: torch.Tensor | None,
        spread: torch.Tensor | None,
        by_parts: bool,
        has_steps: bool,
    ) -> None:
        eager, self._has_steps = flat(tensor), has_steps
        self._noises = [flat(noise) for noise in (error, spread) if noise is not None]
        counted, zeros = [], []
        for part in chunks(len(eager)):
            values = eager[part]
            # Zeros have no size: after a ReLU they can be most of the output.
            counted.append(_sample(values.isfinite() & (values != 0)) + part.start)
            zeros.append(_sample(values == 0) + part.start)
        size = eager[sample := torch.cat(counted)].double().abs()
        small = size[size < _ORDINARY]
        self.overall = float(size.median()) if len(size) else 0.0
        """The median size."""
        self.ordinary = self.overall if 0 < len(small) == len(size) else float(small.median()) if len(small) else 1.0
        """The same without masks."""
        self.scales = Scales(eager.view(*tensor.shape, *[2] * tensor.is_complex(), 1), size)
        self.noise = 0.0
        """The rounding error of an ordinary element."""
        self.noise_of_scale = 0.0
        """The usual rounding error of an element, as a share of the scale of its part."""
        self.noise_by_size = size.new_zeros(_SIZE_CLASSES)
        if not self._noises:
            return
        noise = self.noise_at(sample)
        of_ordinary = noise[size <= 4 * min(self.overall, self.ordinary)]
        self.noise = max(self._usual(of_ordinary), self._usual(self.noise_at(torch.cat(zeros))))
        if by_parts:
            classes = _size_class(size)
            for each in classes.unique().tolist():
                # The median, since a class also holds the elements of larger parts that happen to be near zero.
                members = noise[classes == each]
                self.noise_by_size[each] = min(self._usual(members), float(members.median()))
            self.noise_of_scale = self._usual(noise / self.scales.around(sample, size))

    def noise_at(self, indices: torch.Tensor) -> torch.Tensor:
        noise = torch.zeros_like(indices, dtype=torch.float64)
        for measured in self._noises:
            noise = torch.maximum(noise, measured[indices].abs())
        return noise

    def _usual(self, noise: torch.Tensor) -> float:
        """The 90th percentile, so that a few ill-conditioned elements excuse no others. Nor do many jumps."""
        if not len(noise):
            return 0.0
        low, high = (float(noise.kthvalue(1 + (len(noise) - 1) * tenths // 10).values) for tenths in (1, 9))
        return min(high, _JUMP * low) if self._has_steps else high


# An output is judged again whenever more has been learnt of eager.
_remembered_peers = functools.lru_cache(maxsize=16)(_Peers)


def _size_class(size: torch.Tensor) -> torch.Tensor:
    """Sizes within a factor of 4 share a class. Zero has its own."""
    return torch.where(size > 0, size.frexp().exponent.long() // 2 + _SIZE_CLASSES // 2, 0)


def _sample(chosen: torch.Tensor) -> torch.Tensor:
    (indices,) = chosen.nonzero(as_tuple=True)
    if len(indices) <= _SAMPLE:
        return indices
    return indices[torch.randint(len(indices), (_SAMPLE,), generator=torch.Generator().manual_seed(0), device="cpu")]
