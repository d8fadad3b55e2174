"""Under `torch.autocast`, each operator gives the dtypes that torch's own steps would.

Which of aten's operators run in float32 differs between releases of torch, so its dispatcher is asked.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from custom_ops import _library, _native  # noqa: F401  (importing _library defines its operators)
from custom_ops._operators import library, operator
from custom_ops._row_library import NORMS
from custom_ops._table import ACTIVATIONS


def _wide(tensor: Tensor | None) -> Any:
    return tensor.float() if tensor is not None and tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _is_one_step(widens: bool, src: Tensor, *others: Tensor | None) -> bool:
    """Whether no cast is needed, or the shapes are wrong, which the kernel then says."""
    given = [each for each in others if each is not None]
    if any(each.dim() > src.dim() for each in given):
        return True
    return all(each.dtype == src.dtype for each in given) and not (widens and src.dtype != torch.float32)


def _activation(op: Any, widens: bool, src: Tensor, *others: Any) -> Tensor:
    *parameters, add, mul = others
    if _is_one_step(widens, src, add, mul):
        return op(src, *others)
    x = src if add is None else (src + add).expand_as(src)
    result = op(_wide(x) if widens else x, *parameters)
    return result if mul is None else (result * mul).expand_as(src)


def _norm(op: Any, widens: bool, src: Tensor, *others: Any) -> tuple[Tensor, ...]:
    shape, weight, bias, eps, add, weight_offset = others
    if _is_one_step(widens, src, weight, bias, add):
        return op(src, *others)
    x = src if add is None else (src + add).expand_as(src).contiguous()
    result, nothing, statistics = op(_wide(x), shape, _wide(weight), _wide(bias), eps, None, weight_offset)
    return result if widens else result.to(x.dtype), nothing if add is None else x, statistics


def _softmax(op: Any, widens: bool, src: Tensor, dim: int) -> Tensor:
    return op(_wide(src) if widens else src, dim)


def _promoting(op: Any, widens: bool, *arguments: Any) -> Any:
    dtype = reduce(torch.promote_types, [each.dtype for each in arguments if isinstance(each, Tensor)])
    return op(*(each.to(dtype) if isinstance(each, Tensor) else each for each in arguments))


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys([each.name for each in ACTIVATIONS], _activation),
    **dict.fromkeys(NORMS, _norm),
    "softmax": _softmax,
    "rope": _promoting,
    "vector_add": _promoting,
}


def _kernel(name: str, device: str, widens: bool, *arguments: Any) -> Any:
    with _native.without_autocast(device):
        return _RULES[name](operator(name), widens, *_native.with_defaults(operator(name), arguments))


def register(device: str) -> None:
    for name in _RULES:
        widens = _native.has_autocast_rule("softmax.int" if name == "softmax" else name, device)
        library.impl(name, partial(_kernel, name, device, widens), _native.autocast_key(device))


register("cuda")
