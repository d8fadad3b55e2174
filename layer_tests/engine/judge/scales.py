"""The size of the values around each element, so that large ones in an output do not excuse small ones."""

import math
from functools import cached_property

import numpy as np
import torch

_RUN = 16
# A part with fewer nonzero elements may be small by luck.
_FEWEST = 4
_BY_RANK = 4.0
_FILLED = 0.25


class Scales:
    def __init__(self, tensor: torch.Tensor, sample: torch.Tensor) -> None:
        """`sample` holds the sizes of its finite nonzero elements, or of some of them."""
        # NumPy sorts several times as fast.
        sample = torch.from_numpy(np.sort(sample.numpy())) if sample.is_cpu else sample.sort().values
        distinct, counts = sample.unique_consecutive(return_counts=True)
        others = sample[sample != distinct[counts.argmax()]] if len(sample) else sample
        # One value that fills much of an output is a mask or a limit, and says nothing of the computed ones.
        is_filled = _FEWEST <= len(others) <= len(sample) * (1 - _FILLED)
        self._tensor, self._sample = tensor, others if is_filled else sample

    def around(self, indices: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
        """For elements by their flat index: the least that any part to which they belong suggests."""
        scale = self._by_rank(sizes)
        for stride, largest in self._parts:
            scale = torch.minimum(scale, largest[indices // stride % len(largest)])
        return scale

    def _by_rank(self, sizes: torch.Tensor) -> torch.Tensor:
        """Among values of one scale, about a share s / scale is smaller than s. More than that are a scale apart."""
        # An element is as much above its own size as below, so it counts as a half.
        share = (torch.searchsorted(self._sample, sizes.contiguous(), right=True) - 0.5) / max(1, len(self._sample))
        return torch.where(share > 0, _BY_RANK * sizes / share, math.inf)

    @cached_property
    def _parts(self) -> list[tuple[int, torch.Tensor]]:
        """The largest size in each slice along each dimension, and in each run of neighbours, with their strides."""
        sizes = self._tensor.abs().nan_to_num_(0.0, 0.0).contiguous()
        runs = sizes.view(-1)[: sizes.numel() // _RUN * _RUN].view(1, -1, _RUN)
        # The last, incomplete run tells nothing.
        found = [(_RUN, torch.cat([_largest(runs), self._sample.new_full((1,), math.inf)]))]
        for dim, size in enumerate(sizes.shape):
            if size > 1:
                stride = math.prod(sizes.shape[dim + 1 :])
                found.append((stride, _largest(sizes.view(-1, size, stride))))
        return found


def _largest(parts: torch.Tensor) -> torch.Tensor:
    """Of each part, which the middle dimension counts."""
    return torch.where(parts.count_nonzero((0, 2)) >= _FEWEST, parts.amax((0, 2)).double(), math.inf)
