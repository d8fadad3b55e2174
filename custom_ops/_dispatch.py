"""The way of a call that the compiled module declined: the first one, a bad one, or one that torch has to see."""

import numbers
from typing import Any

import torch
from torch import Tensor

from custom_ops import _autocast, _native  # noqa: F401  (importing _autocast defines the operators and their rules)

BACKEND = "nvidia"


def check_backend(backend: str) -> None:
    if backend != BACKEND:
        raise ValueError(f"unknown backend {backend!r}: the only one is {BACKEND!r}")


def tensor(value: Any, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    return value


def optional(value: Any, name: str) -> Tensor | None:
    return None if value is None else tensor(value, name)


def integer(value: Any, name: str) -> Any:
    # torch.jit.trace gives sizes as tensors.
    if isinstance(value, torch.SymInt) or (isinstance(value, Tensor) and torch.jit.is_tracing()):
        return int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} takes integers, not {type(value).__name__}")
    return int(value)


def number(value: Any, name: str) -> Any:
    """Makes a Python number of one of NumPy's, and refuses what is no real number."""
    if isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise TypeError(f"{name} must be a real number, not {type(value).__name__}")


def word(value: Any, name: str, words: tuple[str, ...]) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    if value not in words:
        raise ValueError(f"{name} must be {' or '.join(words)}, not {value!r}")
    return value


def bounds(start: Any, end: Any, step: Any) -> tuple[Any, Any, Any]:
    if number(step, "step") == 0:
        raise ValueError("step must be nonzero")
    return number(start, "start"), number(end, "end"), number(step, "step")


def fill_call(value: Any) -> tuple[str, Any]:
    """The operator that fills with this value, and the value as it takes it."""
    return ("fill_from", value) if isinstance(value, Tensor) else ("fill", number(value, "value"))


def allocate(name: str, backend: str, *arguments: Any) -> Any:
    check_backend(backend)
    return getattr(torch.ops.custom_ops, name)(*arguments)


def write(name: str, backend: str, out: Tensor, *arguments: Any) -> Tensor:
    check_backend(backend)
    tensors = [each for each in (out, *arguments) if isinstance(each, Tensor)]
    compiling = torch.compiler.is_compiling()
    differentiated = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    if not (differentiated or (compiling and _native.is_view(out))):
        getattr(torch.ops.custom_ops, f"{name}_")(out, *arguments)
        return out

    # Autograd cannot follow an operator that writes, and Inductor (2.11, 2.13) loses the symbolic offset of a view that
    # one writes to. Both can follow a copy of the allocating operator's result.
    if not compiling:
        _native.call(f"{name}_", _native.Caller.CHECKER, out, *arguments)
    if name == "arange":
        return out.copy_(allocate(name, backend, *arguments, out.dtype).view(out.shape))
    if name.startswith("fill"):
        return out.copy_(allocate(name, backend, out, *arguments))
    if tensors[1].dtype != out.dtype:
        raise TypeError(f"custom_ops needs matching dtypes, but got {out.dtype} and {tensors[1].dtype}")
    if differentiated:  # a source is saved for the backward pass, and may be `out` itself
        arguments = tuple(each.clone() if isinstance(each, Tensor) else each for each in arguments)
    return out.copy_(allocate(name, backend, *arguments))
