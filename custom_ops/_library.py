"""`torch.ops.custom_ops`: the operations as autograd, torch.compile and torch.export see them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from custom_ops import _native

aten = torch.ops.aten
_library = torch.library.Library("custom_ops", "DEF")


def _kernel(name: str, defaults: list[Any], *arguments: Any) -> Tensor | None:
    # The dispatcher leaves out trailing arguments that equal their defaults.
    result = _native.call(name, _native.Caller.DISPATCHER, *arguments, *defaults[len(arguments) :])
    if result is None:
        raise RuntimeError(f"torch.ops.custom_ops.{name} takes only real numbers, and has no derivative when it writes")
    return None if name.endswith("_") else result


def _define(name: str, parameters: str, fake: Callable[..., Tensor], parameters_after_out: str | None = None) -> None:
    """Defines an allocating operator, and its form that writes into `out`."""
    schemas: dict[str, tuple[str, Callable[..., Tensor | None]]] = {
        name: (f"({parameters}) -> Tensor", fake),
        f"{name}_": (f"(Tensor(a!) out, {parameters_after_out or parameters}) -> ()", lambda *arguments: None),
    }
    for op, (schema, fake_kernel) in schemas.items():
        _library.define(op + schema, tags=[torch.Tag.pt2_compliant_tag])
        defaults = _native.schema_defaults(op + schema)
        # For every device, so that a CPU tensor gets our error and not the dispatcher's.
        _library.impl(op, partial(_kernel, op, defaults), "CompositeExplicitAutograd")
        torch.library.register_fake(f"custom_ops::{op}", fake_kernel, lib=_library)


def _derive(name: str, backward: Callable[..., Any], setup: Callable[..., None] | None = None) -> None:
    torch.library.register_autograd(f"custom_ops::{name}", backward, setup_context=setup, lib=_library)


def _like_first(first: Tensor, *others: Any) -> Tensor:
    return torch.empty_like(first)


def _define_activation(name: str, parameter: str, derivative: Callable[[Tensor, Tensor, float], Tensor]) -> None:
    def setup(ctx: Any, inputs: tuple[Tensor, float], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.parameter = inputs[1]

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return derivative(grad, ctx.saved_tensors[0], ctx.parameter), None

    _define(name, f"Tensor src, float {parameter}", _like_first)
    _derive(name, backward, setup)


def _leaky_relu_backward(grad: Tensor, src: Tensor, slope: float) -> Tensor:
    return aten.leaky_relu_backward(grad, src, slope, False)


def _relu_backward(grad: Tensor, src: Tensor, slope: float) -> Tensor:
    return aten.threshold_backward(grad, src, 0) if slope == 0 else _leaky_relu_backward(grad, src, slope)


def _celu_backward(grad: Tensor, src: Tensor, alpha: float) -> Tensor:
    return aten.elu_backward(grad, alpha, 1, 1 / alpha, False, src)


def _fake_arange(start: float, end: float, step: float, dtype: torch.dtype | None = None) -> Tensor:
    like = torch.arange(start, end, step, dtype=dtype, device="meta")
    return torch.empty(like.shape, dtype=like.dtype, device=_native.DEVICE)


_define_activation("relu", "negative_slope=0.0", _relu_backward)
_define_activation("leaky_relu", "negative_slope=0.01", _leaky_relu_backward)
_define_activation("celu", "alpha=1.0", _celu_backward)

_define("vector_add", "Tensor a, Tensor b", _like_first)
_derive("vector_add", lambda ctx, grad: (grad, grad))

_define("fill", "Tensor x, Scalar value", _like_first, "Scalar value")
_derive("fill", lambda ctx, grad: (torch.zeros_like(grad), None))

_define("fill_from", "Tensor x, Tensor value", _like_first, "Tensor value")
_derive("fill_from", lambda ctx, grad: (torch.zeros_like(grad), grad.sum()))

_RANGE = "Scalar start, Scalar end, Scalar step"
_define("arange", f"{_RANGE}, ScalarType? dtype=None", _fake_arange, _RANGE)
