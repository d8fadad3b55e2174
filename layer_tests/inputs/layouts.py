"""How a generated input lies in memory."""

from collections.abc import Iterable
from enum import StrEnum

import torch

ALIGNMENT = 64
"""Bytes. Torch's allocators promise at least this."""


class Layout(StrEnum):
    """Each is spelt as it reads in a report."""

    DENSE = ""
    SLICED = "sliced with a step"
    PADDED = "sliced from longer rows"
    TRANSPOSED = "transposed"
    CHANNELS_LAST = "with its channels last"
    BROADCAST_ROWS = "broadcast along its first dimension"
    BROADCAST = "broadcast along its last dimension"
    MISALIGNED = "misaligned by one element"
    FLUSH = "misaligned, with an aligned end"

    @property
    def family(self) -> str:
        """Its name for `skip`."""
        return "misaligned" if self in (Layout.MISALIGNED, Layout.FLUSH) else "strided"

    @property
    def repeats(self) -> bool:
        return self in (Layout.BROADCAST, Layout.BROADCAST_ROWS)

    def suits(self, dimensions: int, writable: bool) -> bool:
        needed = {Layout.PADDED: 2, Layout.TRANSPOSED: 2, Layout.BROADCAST_ROWS: 2, Layout.CHANNELS_LAST: 3}
        return dimensions >= needed.get(self, 1) and not (self.repeats and writable)


def span(shape: Iterable[int], strides: Iterable[int]) -> int:
    """How many elements lie between the first and the last, both included."""
    pairs = list(zip(shape, strides, strict=True))
    return 1 + sum((size - 1) * stride for size, stride in pairs) if all(size for size, _ in pairs) else 0


def order_of(tensor: torch.Tensor) -> list[int]:
    """Its dimensions from the outermost to the innermost."""
    if tensor.is_contiguous() or 0 in tensor.stride():
        return list(range(tensor.dim()))
    return sorted(range(tensor.dim()), key=lambda dim: -tensor.stride()[dim])


def laid_out(values: torch.Tensor, layout: Layout, order: list[int]) -> torch.Tensor:
    """A broadcast keeps only the first of the values along its dimension."""
    if layout is Layout.TRANSPOSED:
        order = [*order[:-2], order[-1], order[-2]]
    elif layout is Layout.CHANNELS_LAST:
        order = [order[0], *order[2:], order[1]]
    repeated = {Layout.BROADCAST_ROWS: 0, Layout.BROADCAST: values.dim() - 1}.get(layout)
    strides, step = [0] * values.dim(), 2 if layout is Layout.SLICED else 1
    for dim in reversed(order):
        if dim != repeated:
            strides[dim] = step
            step *= max(1, values.shape[dim]) + (3 if layout is Layout.PADDED and dim == order[-1] else 0)
    length = span(values.shape, strides)
    offset = {Layout.MISALIGNED: 1, Layout.FLUSH: -length % (ALIGNMENT // values.element_size())}.get(layout, 0)
    if not offset and tuple(strides) == values.stride():
        return values
    result = values.new_zeros(offset + length).as_strided(values.shape, strides, offset)
    assign(result, values)
    return result


def assign(target: torch.Tensor, values: torch.Tensor) -> None:
    """`target.copy_(values)`, which a broadcast target refuses."""
    once = tuple(slice(None) if stride else slice(1) for stride in target.stride())
    target[once].copy_(values[once])


def in_place_of(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """`values`, on their device, with the strides and the offset of `tensor`."""
    offset = int(tensor.storage_offset())
    memory = tensor.new_zeros(offset + span(tensor.shape, tensor.stride()), device=values.device)
    assign(result := memory.as_strided(tensor.shape, tensor.stride(), offset), values)
    return result
