"""The norms, softmax and rope. Each goes straight to the compiled module, as the functions of _api.py do."""

from collections.abc import Sequence
from typing import Any, overload

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from custom_ops import _native
from custom_ops._dispatch import BACKEND, allocate, integer, number, optional, tensor

_USER = int(_native.Caller.USER)

Shape = int | Sequence[int]


@overload
def rms_norm(
    src: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None = None,
    eps: float | None = None,
    backend: str = BACKEND,
    *,
    add: None = None,
    weight_offset: float = 0.0,
) -> Tensor: ...
@overload
def rms_norm(
    src: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None = None,
    eps: float | None = None,
    backend: str = BACKEND,
    *,
    add: Tensor,
    weight_offset: float = 0.0,
) -> tuple[Tensor, Tensor]: ...
def rms_norm(
    src: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None = None,
    eps: float | None = None,
    backend: str = BACKEND,
    *,
    add: Tensor | None = None,
    weight_offset: float = 0.0,
) -> Tensor | tuple[Tensor, Tensor]:
    """`torch.nn.functional.rms_norm`. With `add`, it normalizes `src + add`, and returns the result and that sum.

    `weight_offset` is added to the weight in float32. Gemma's is 1.
    """
    if backend == BACKEND and not is_dynamo_compiling():
        result = _native.kernels.rms_norm(_USER, src, normalized_shape, weight, None, eps, add, weight_offset)
        if result is not None:
            return result
    eps = eps if eps is None else number(eps, "eps")
    return _norm("rms_norm", backend, src, normalized_shape, weight, None, eps, add, weight_offset)


@overload
def layer_norm(
    src: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    backend: str = BACKEND,
    *,
    add: None = None,
) -> Tensor: ...
@overload
def layer_norm(
    src: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    backend: str = BACKEND,
    *,
    add: Tensor,
) -> tuple[Tensor, Tensor]: ...
def layer_norm(
    src: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    backend: str = BACKEND,
    *,
    add: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """`torch.nn.functional.layer_norm`. With `add`, it normalizes `src + add`, and returns the result and that sum."""
    if backend == BACKEND and not is_dynamo_compiling():
        result = _native.kernels.layer_norm(_USER, src, normalized_shape, weight, bias, eps, add, 0.0)
        if result is not None:
            return result
    return _norm("layer_norm", backend, src, normalized_shape, weight, bias, number(eps, "eps"), add, 0.0)


def _norm(name: str, backend: str, src: Any, shape: Any, *others: Any) -> Tensor | tuple[Tensor, Tensor]:
    weight, bias, eps, add, weight_offset = others
    sizes = [integer(each, "normalized_shape") for each in (shape if isinstance(shape, (tuple, list)) else [shape])]
    result, total, _ = allocate(
        name,
        backend,
        tensor(src, "src"),
        sizes,
        optional(weight, "weight"),
        optional(bias, "bias"),
        eps,
        optional(add, "add"),
        number(weight_offset, "weight_offset"),
    )
    return result if add is None else (result, total)


def softmax(src: Tensor, dim: int, backend: str = BACKEND) -> Tensor:
    """`torch.softmax(src, dim)`."""
    if backend == BACKEND and not is_dynamo_compiling():
        result = _native.kernels.softmax(_USER, src, dim)
        if result is not None:
            return result
    return allocate("softmax", backend, tensor(src, "src"), integer(dim, "dim"))


def rope(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, backend: str = BACKEND) -> tuple[Tensor, Tensor]:
    """The rotary position embedding of both: `x * cos + cat([-second_half, first_half], -1) * sin`.

    `cos` and `sin` broadcast to each. Where the query has four dimensions and they have three, they are taken as
    (batch, position, width), and the query and the key as (batch, head, position, width).
    """
    if backend == BACKEND and not is_dynamo_compiling():
        result = _native.kernels.rope(_USER, query, key, cos, sin, False)
        if result is not None:
            return result
    return allocate("rope", backend, tensor(query, "query"), tensor(key, "key"), tensor(cos, "cos"), tensor(sin, "sin"))
