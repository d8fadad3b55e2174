"""The allocating and the `out` form of add, fill and arange.

Each goes straight to the compiled module, which returns None if the call has to take the way of `_dispatch`. That
is spelt out in every function, because one more Python call would add a twentieth to the cost of a small kernel.
"""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from custom_ops import _native
from custom_ops._dispatch import BACKEND, allocate, bounds, fill_call, tensor, write

_USER = int(_native.Caller.USER)


def vector_add(a: Tensor, b: Tensor, backend: str = BACKEND) -> Tensor:
    """`a + b`, for contiguous tensors of one shape and dtype."""
    if backend == BACKEND and not is_dynamo_compiling():
        result = _native.kernels.vector_add(_USER, a, b)
        if result is not None:
            return result
    return allocate("vector_add", backend, tensor(a, "a"), tensor(b, "b"))


def vector_add_(out: Tensor, a: Tensor, b: Tensor, backend: str = BACKEND) -> Tensor:
    """Writes `vector_add(a, b)` into `out`, which may be either of them, and returns it."""
    if backend == BACKEND and not is_dynamo_compiling():
        result = _native.kernels.vector_add_(_USER, out, a, b)
        if result is not None:
            return result
    return write("vector_add", backend, tensor(out, "out"), tensor(a, "a"), tensor(b, "b"))


def fill(x: Tensor, value: float | Tensor, backend: str = BACKEND) -> Tensor:
    """A new tensor like `x`, full of `value`: a number or a 0-d tensor."""
    if backend == BACKEND and not is_dynamo_compiling():
        kernel = _native.kernels.fill_from if type(value) is Tensor else _native.kernels.fill
        result = kernel(_USER, x, value)
        if result is not None:
            return result
    name, value = fill_call(value)
    return allocate(name, backend, tensor(x, "x"), value)


def fill_(x: Tensor, value: float | Tensor, backend: str = BACKEND) -> Tensor:
    """Fills `x` with `value`, a number or a 0-d tensor, and returns it."""
    if backend == BACKEND and not is_dynamo_compiling():
        kernel = _native.kernels.fill_from_ if type(value) is Tensor else _native.kernels.fill_
        result = kernel(_USER, x, value)
        if result is not None:
            return result
    name, value = fill_call(value)
    return write(name, backend, tensor(x, "x"), value)


def arange(start: float, end: float, step: float, dtype: torch.dtype | None = None, backend: str = BACKEND) -> Tensor:
    """`torch.arange(start, end, step, dtype=dtype)` on the current GPU."""
    if backend == BACKEND and not is_dynamo_compiling():
        result = _native.kernels.arange(_USER, start, end, step, dtype)
        if result is not None:
            return result
    if not (dtype is None or isinstance(dtype, torch.dtype)):
        raise TypeError(f"dtype must be a torch.dtype, not {dtype!r}")
    return allocate("arange", backend, *bounds(start, end, step), dtype)


def arange_(out: Tensor, start: float, end: float, step: float, backend: str = BACKEND) -> Tensor:
    """Writes the range into `out`, which must have just as many elements, and returns it."""
    if backend == BACKEND and not is_dynamo_compiling():
        result = _native.kernels.arange_(_USER, out, start, end, step)
        if result is not None:
            return result
    return write("arange", backend, tensor(out, "out"), *bounds(start, end, step))
