"""Values as Python source that needs only torch."""

import base64
import dataclasses
import math
import textwrap
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

SPELT_OUT = 64
"""Tensors with more elements than this are packed."""


class Unwritable(Exception):
    """There is no source for this."""


def stand_in(like: torch.Tensor) -> torch.Tensor:
    """Random values that one short expression gives back."""
    generator = torch.Generator().manual_seed(like.numel())
    return torch.randn(like.shape, generator=generator, dtype=torch.float32).to(like.dtype)


def wants_stand_in(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.is_floating_point() and tensor.numel() > SPELT_OUT


def tensor_source(tensor: torch.Tensor) -> str:
    tensor, shape = tensor.detach().cpu().resolve_conj().resolve_neg(), list(tensor.shape)
    if tensor.is_quantized or tensor.is_nested:
        raise Unwritable("a quantised or nested tensor")
    if tensor.layout != torch.strided:
        return f"{tensor_source(tensor.to_dense())}.to_sparse(layout={tensor.layout})"
    dtype = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
    if not tensor.numel():
        return f"torch.zeros({shape}{dtype})"
    if not tensor.is_contiguous():
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, tensor.stride(), strict=True))
        return f"{tensor_source(tensor.as_strided((span,), (1,)))}.as_strided({shape}, {list(tensor.stride())})"
    if tensor.numel() <= SPELT_OUT:
        return f"torch.tensor({_elements(tensor.tolist(), tensor.element_size() > 4)}{dtype})"
    if wants_stand_in(tensor) and torch.equal(tensor, stand_in(tensor)):
        cast = f".to({tensor.dtype})" if dtype else ""
        return f"torch.randn({shape}, generator=torch.Generator().manual_seed({tensor.numel()})){cast}"
    data = packed(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return f"torch.frombuffer({data}, dtype={tensor.dtype}).reshape({shape})"


def packed(data: bytes) -> str:
    """A call of the script's `unpack`."""
    text = base64.b64encode(zlib.compress(data)).decode()
    lines = "".join(f'"{text[start : start + 104]}"\n' for start in range(0, len(text), 104))
    return f"unpack(\n{textwrap.indent(lines, ' ' * 12)}        )"


def value_source(value: Any, name_of: Callable[[torch.Tensor], str]) -> str:
    """Where it can be, this is TorchScript too."""

    def inner(item: Any) -> str:
        return value_source(item, name_of)

    match value:
        case torch.Tensor():
            return name_of(value)
        case np.generic():
            return inner(value.item())
        case float():
            return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
        case complex():
            return f"complex({inner(value.real)}, {inner(value.imag)})"
        case str():
            return str.__repr__(value)
        case bool() | None | torch.dtype() | torch.layout() | torch.memory_format():
            return repr(value)
        case int():
            return int.__repr__(value)
        case torch.device():
            return f"torch.device({str(value)!r})"
        case tuple():
            return f"({', '.join(map(inner, value))}{',' if len(value) == 1 else ''})"
        case list():
            return f"[{', '.join(map(inner, value))}]"
        case dict():
            return f"{{{', '.join(f'{inner(key)}: {inner(item)}' for key, item in value.items())}}}"
        case slice():
            return f"slice({inner(value.start)}, {inner(value.stop)}, {inner(value.step)})"
        case _ if value is ...:
            return "..."
        case _ if dataclasses.is_dataclass(value) and type(value).__module__.startswith("torch."):
            fields = (f"{field.name}={inner(getattr(value, field.name))}" for field in dataclasses.fields(value))
            return f"{type(value).__module__}.{type(value).__qualname__}({', '.join(fields)})"
    raise Unwritable(f"a value of type {type(value).__name__}")


def arguments_source(args: Any, kwargs: dict[str, Any], name_of: Callable[[torch.Tensor], str]) -> str:
    if not all(name.isidentifier() for name in kwargs):
        raise Unwritable("a keyword that is no name")
    keywords = (f"{name}={value_source(value, name_of)}" for name, value in kwargs.items())
    return ", ".join([*(value_source(value, name_of) for value in args), *keywords])


def _elements(values: Any, wide: bool) -> str:
    if isinstance(values, list):
        return f"[{', '.join(_elements(value, wide) for value in values)}]"
    if isinstance(values, float) and math.isfinite(values) and not wide:
        return str(np.float32(values))  # The shortest digits that give it back.
    return value_source(values, tensor_source)
