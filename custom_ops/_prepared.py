"""Operations that are bound to their arguments and checked once, to be run often."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from custom_ops import _native
from custom_ops._dispatch import BACKEND, bounds, check_backend, fill_call, tensor, write


class PreparedOp:
    """What a `prepare_*` function returns. It keeps its tensors alive until it is destroyed."""

    def __init__(self, name: str, backend: str, out: Tensor, *arguments: Any) -> None:
        check_backend(backend)
        _native.call(f"{name}_", _native.Caller.CHECKER, tensor(out, "out"), *arguments)
        kernel = getattr(_native.kernels, f"{name}_")
        self._direct: Callable[[], Tensor | None] = partial(kernel, int(_native.Caller.USER), out, *arguments)
        self._dispatched: Callable[[], Tensor] = partial(write, name, backend, out, *arguments)

    def run(self) -> Tensor:
        """Runs on the current stream, with what the tensors hold now, and returns the output."""
        out = None if is_dynamo_compiling() else self._direct()
        return self._dispatched() if out is None else out

    def destroy(self) -> None:
        """Lets go of the tensors. Doing so twice is harmless."""
        self._direct = self._dispatched = _destroyed

    def __enter__(self) -> Self:
        if self._direct is _destroyed:
            _destroyed()
        return self

    def __exit__(self, *exception: object) -> None:
        self.destroy()


def _destroyed() -> Tensor:
    raise RuntimeError("this prepared operation has been destroyed")


def prepare_vector_add(out: Tensor, a: Tensor, b: Tensor, backend: str = BACKEND) -> PreparedOp:
    """Binds `vector_add_`."""
    return PreparedOp("vector_add", backend, out, tensor(a, "a"), tensor(b, "b"))


def prepare_fill(x: Tensor, value: float | Tensor, backend: str = BACKEND) -> PreparedOp:
    """Binds `fill_`. A tensor value is read at each run."""
    name, value = fill_call(value)
    return PreparedOp(name, backend, tensor(x, "x"), value)


def prepare_arange(out: Tensor, start: float, end: float, step: float, backend: str = BACKEND) -> PreparedOp:
    """Binds `arange_`."""
    return PreparedOp("arange", backend, out, *bounds(start, end, step))
