"""In the worker: tensors between guard bands, and allocations that are full of poison."""

import ctypes
import mmap
import sys
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any

import torch

from layer_tests.inputs.layouts import ALIGNMENT, assign, span
from layer_tests.support.torch_private import DispatchMode, op_name, tree_leaves
from layer_tests.support.torch_private.kernels import below_modes

_BAND, _WIDEST_BAND = 1 << 14, 1 << 20
# What a call allocates is kept until its bands are read. An autotuner can allocate without end.
_MOST_GUARDED = 1 << 30
EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_FILLED = {
    *(form.format(name) for name in ("zeros", "ones", "full") for form in ("{}", "{}_like", "new_{}")),
    *("clone", "_to_copy"),
}
_PAGE_NOACCESS = 1
_system = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)


class Poison(IntEnum):
    """A byte. Repeated, it is this in every float dtype. A maximum ignores NaN, and a minimum what is high."""

    ZERO = 0
    NAN = 0xFF
    HIGH = 0x7B
    LOW = 0xFB

    def byte(self, dtype: torch.dtype, variant: int = 0) -> int:
        """Variants differ, so that a copy from one band to another shows."""
        if dtype == torch.bool:
            return int(self is Poison.NAN)
        return self - variant if self in (Poison.HIGH, Poison.LOW) else int(self)


class Fence(Enum):
    """On the CPU: the side on which a tensor touches a page that cannot be read, in place of a band."""

    NONE, AFTER, BEFORE = range(3)


@dataclass
class Allocation:
    name: str
    memory: torch.Tensor
    """Bytes: a band, the tensor, and a band."""
    start: int
    end: int
    poison: int
    tensor: torch.Tensor
    writable: bool = True
    saved: torch.Tensor | None = None
    """Of an input: `memory` before the call."""

    def fill(self, values: torch.Tensor) -> None:
        assign(self.tensor, values)
        self.saved = self.memory.clone()

    def is_untouched(self) -> bool:
        """A quick look, which spares most blocks the closer ones."""
        if self.saved is not None:
            return torch.equal(self.memory, self.saved)
        bands = torch.cat([self.memory[: self.start], self.memory[self.end :]])
        return bool(bands.eq_(self.poison).all())

    def overrun(self) -> str:
        """Where something was written that is no element of the tensor."""
        size = self.tensor.element_size()
        if len(after := (self.memory[self.end :] != self.poison).nonzero()):
            return f"up to {elements(int(after[-1]) // size + 1)} past the end of {self.name}"
        if len(before := (self.memory[: self.start] != self.poison).nonzero()):
            return f"up to {elements((self.start - 1 - int(before[0])) // size + 1)} before the start of {self.name}"
        if self.saved is not None and self.end - self.start > self.tensor.numel() * size:
            differs = self._differences()
            differs.as_strided(self.tensor.shape, self.tensor.stride()).zero_()
            if differs.any():
                return f"into the gaps between the elements of {self.name}"
        return ""

    def changes(self) -> int:
        """How many elements were changed that may not be."""
        if self.writable or self.saved is None or torch.equal(self.memory, self.saved):
            return 0
        return int(self._differences().sum())

    def _differences(self) -> torch.Tensor:
        assert self.saved is not None
        return (self.memory != self.saved)[self.start : self.end].view(-1, self.tensor.element_size()).any(1)


class Arena(DispatchMode):
    """The memory of one call. As a mode, it also holds what the kernel allocates through torch."""

    def __init__(self, bands: Poison, fresh: Poison, fence: Fence) -> None:
        super().__init__()
        self._bands, self._fresh, self._fence = bands, fresh, fence
        self.blocks: list[Allocation] = []
        self._allocated = 0

    def place(self, values: torch.Tensor, device: torch.device, name: str, writable: bool, offset: int) -> Allocation:
        """An input, with the strides of `values`, that lies `offset` elements behind an aligned address.

        The mode must not be active.
        """
        block = self._block(name, values, device, offset, variant=len(self.blocks) % 2)
        block.writable = writable
        block.fill(values)
        return block

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if device := device_of_users_operator(op, args, kwargs):
            with self:
                return below_modes(op, device, args, kwargs)
        name = str(op_name(op)).partition("::")[2]
        result = op(*args, **kwargs)
        if name not in EMPTY | _FILLED or "out" in kwargs or not _is_plain(result):
            return result
        self._allocated += result.nbytes
        if self._allocated > _MOST_GUARDED:
            if name in EMPTY:
                result.untyped_storage().fill_(self._fresh.byte(result.dtype))
            return result
        shown = f"{str(result.dtype).removeprefix('torch.')}{list(result.shape)}"
        block = self._block(f"a {shown} that it allocated", result, result.device, 0, 2 + len(self.blocks) % 2)
        if name in EMPTY:
            block.memory[block.start : block.end] = self._fresh.byte(result.dtype)
        else:
            assign(block.tensor, result)
        return block.tensor

    def _block(self, name: str, like: torch.Tensor, device: torch.device, offset: int, variant: int) -> Allocation:
        size = like.element_size()
        lead, length = offset * size, span(like.shape, like.stride()) * size
        # Wide enough for a whole row too many, and for a broadcast tensor that is read as if it were dense.
        reaches = [like.numel() * size - length, *(2 * size * stride for stride in like.stride())]
        band = _rounded(min(max(_BAND, *reaches), _WIDEST_BAND), 512)
        body = _rounded(lead + length, ALIGNMENT)
        if device.type == "cpu":
            memory = _between_fences(_rounded(body + 2 * band, mmap.PAGESIZE))
            first = {Fence.NONE: band, Fence.AFTER: len(memory) - body, Fence.BEFORE: 0}[self._fence]
        else:
            memory, first = torch.empty(body + 2 * band, dtype=torch.uint8, device=device), band
        memory.fill_(poison := self._bands.byte(like.dtype, variant))
        # A storage of its own, so that the tensor is no view and has the offset that it would have had.
        storage = memory.untyped_storage()[first : first + lead + length]
        tensor = torch.empty(0, dtype=like.dtype, device=device)
        tensor.set_(storage, offset if length else 0, like.shape, like.stride())
        self.blocks.append(block := Allocation(name, memory, first + lead, first + lead + length, poison, tensor))
        return block


def device_of_users_operator(op: Any, args: Any, kwargs: Any) -> torch.device | None:
    """None for torch's own. A user's calls others inside, where a mode does not see unless it is entered again."""
    space, _, name = str(op_name(op)).partition("::")
    if not name or space in ("aten", "prim", "prims", "profiler"):
        return None
    devices = [x.device for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    return max(devices, key=lambda device: device.type != "cpu", default=None)


def _is_plain(value: Any) -> bool:
    if type(value) is not torch.Tensor or value.layout != torch.strided or value.is_quantized or value.is_nested:
        return False
    # An empty tensor is made to be resized, and pinned memory must stay pinned.
    return bool(value.numel()) and (value.is_cuda or (value.is_cpu and not value.is_pinned()))


def _between_fences(size: int) -> torch.Tensor:
    page = mmap.PAGESIZE
    pages = mmap.mmap(-1, size + 2 * page, access=mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY)
    memory = torch.frombuffer(pages, dtype=torch.uint8, offset=page, count=size)
    if not all(map(_forbid, (memory.data_ptr() - page, memory.data_ptr() + size))):
        raise OSError("a guard page could not be made")
    return memory


def _forbid(address: int) -> bool:
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        return bool(_system.VirtualProtect(*page, _PAGE_NOACCESS, ctypes.byref(ctypes.c_ulong())))
    return not _system.mprotect(*page, 0)


def _rounded(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def elements(count: int) -> str:
    return f"{count:,} element{'s' * (count != 1)}"
