"""PyTorch's decompositions, and a function recorded as the aten operations that it calls."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

Function = Callable[..., Any]

_NAMESPACES = {"special": torch.special, "linalg": torch.linalg, "fft": torch.fft}


def decomposition(operator: Any) -> Any:
    """The one that is written in Python, or None."""
    from torch._decomp import decomposition_table

    return decomposition_table.get(operator)


def is_composite(operator: Any) -> bool:
    """It only calls other operators, and `record` sees those."""
    return bool(operator._can_decompose())


def overloads(family: str) -> list[Any]:
    """Of an operator such as aten.add."""
    namespace, name = family.split(".")
    packet = getattr(getattr(torch.ops, namespace), name, None)
    return [getattr(packet, overload) for overload in packet.overloads()] if packet else []


def record(function: Function, arguments: Sequence[Any], table: Mapping[Any, Function], symbolic: bool) -> Any:
    """A `torch.fx.GraphModule`. No value of a tensor can get into it, and with `symbolic` no size needs to."""
    from torch.fx.experimental import _config
    from torch.fx.experimental.proxy_tensor import make_fx

    mode: Any = "symbolic" if symbolic else "fake"
    # Two sizes that are equal in the example need not always be.
    with _config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
        return make_fx(function, {**_primitives(), **table}, mode, _allow_non_fake_inputs=True)(*arguments)


def public_name(name: str) -> str | None:
    """The built-in function that calls the aten operator of this name. Only these let the tracer follow sizes."""
    prefix, _, rest = name.partition("_")
    if prefix in _NAMESPACES and hasattr(_NAMESPACES[prefix], rest):
        return f"torch.{prefix}.{rest}"
    if hasattr(torch._C._VariableFunctions, name):
        same = getattr(torch, name, None) is getattr(torch._C._VariableFunctions, name)
        return f"torch.{name}" if same else f"torch._VF.{name}"
    if hasattr(torch._C._nn, name):
        same = getattr(torch.nn.functional, name, None) is getattr(torch._C._nn, name)
        return f"torch.nn.functional.{name}" if same else f"torch._C._nn.{name}"
    return None


@functools.cache
def _primitives() -> dict[Any, Function]:
    """Decompositions end in `prims` operations, which no converter knows."""
    import torch._prims

    found = (getattr(torch._prims, name) for name in dir(torch._prims))
    table = {each: each.impl_aten for each in found if hasattr(each, "impl_aten") and hasattr(each, "_schema")}
    prims = torch.ops.prims
    return table | {
        prims.convert_element_type.default: lambda x, dtype: x.to(dtype),
        prims.iota.default: lambda length, *, start, step, dtype, **_: torch.arange(length, dtype=dtype) * step + start,
    }
