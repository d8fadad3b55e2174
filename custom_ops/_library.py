"""The operators of the activations, add, fill and arange."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from custom_ops import _native
from custom_ops._operators import define, define_forms, derive, derive_through, operator
from custom_ops._table import ACTIVATIONS, Activation


def _like_first(first: Tensor, *others: Any) -> Tensor:
    return torch.empty_like(first)


def _define_activation(activation: Activation) -> None:
    name, backward_name = activation.name, f"{activation.name}_backward"
    own = [
        f'str {each}="{default}"' if isinstance(default, str) else f"float {each}={default}"
        for each, default in activation.defaults.items()
    ]
    gated_name = f"{name}_gated_backward"
    shared = ", ".join(["Tensor src", *own, "Tensor? add=None"])
    define_forms(name, f"{shared}, Tensor? mul=None", _like_first)
    define(backward_name, f"(Tensor grad, {shared}) -> Tensor", lambda grad, src, *others: torch.empty_like(src))
    define(
        gated_name,
        f"(Tensor grad, {shared}, Tensor? mul=None) -> (Tensor, Tensor)",
        lambda grad, src, *others: (torch.empty_like(src), torch.empty_like(src)),
    )

    def gradients(add_is_needed: bool, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        """Of src, the parameters and add. The engine sums the last to the shape of a bias."""
        return gradient, *[None] * len(own), gradient if add_is_needed else None

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        src, *ctx.parameters, add, mul = inputs
        keeps_result = mul is None and activation.keeps_result(*ctx.parameters)
        ctx.save_for_backward(*((output, None) if keeps_result else (src, add)), mul)

    def backward(ctx: Any, needed: tuple[bool, ...], grad: Tensor) -> tuple[Tensor | None, ...]:
        src, add, mul = ctx.saved_tensors
        if mul is None:
            return *gradients(needed[-2], operator(backward_name)(grad, src, *ctx.parameters, add)), None
        of_src, of_mul = operator(gated_name)(grad, src, *ctx.parameters, add, mul)
        return *gradients(needed[-2], of_src), of_mul

    def gated_backward_in_steps(grad: Tensor, src: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
        *arguments, mul = others
        return operator(backward_name)(grad * mul, src, *arguments), operator(name)(src, *arguments) * grad

    def setup_second(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        grad, src, *ctx.parameters, add = inputs
        ctx.save_for_backward(grad, src, add)

    def backward_second(ctx: Any, needed: tuple[bool, ...], outer: Tensor) -> tuple[Tensor | None, ...]:
        grad, src, add = ctx.saved_tensors
        of_src = None
        if needed[1] or needed[-1]:
            of_src = _second_derivative(activation, ctx.parameters, src if add is None else src + add, grad, outer)
        return operator(backward_name)(outer, src, *ctx.parameters, add), *gradients(needed[-1], of_src)

    derive(name, backward, setup)
    derive(backward_name, backward_second, setup_second)
    derive_through(gated_name, gated_backward_in_steps)


def _second_derivative(activation: Activation, parameters: list[Any], x: Tensor, grad: Tensor, outer: Tensor) -> Tensor:
    """`outer * grad * f''(x)`, from torch's own function."""
    function = getattr(torch.nn.functional, activation.like or activation.name, None)
    if function is None:
        raise NotImplementedError(f"custom_ops.{activation.name} has no second derivative")
    function = partial(function, **dict(zip(activation.parameters, parameters, strict=True)))
    return _pull_back(lambda x: _pull_back(function, x, grad.expand_as(x)), x, outer)


def _pull_back(function: Callable[[Tensor], Tensor], x: Tensor, grad: Tensor) -> Tensor:
    # torch.func refuses to run under saved-tensor hooks, and torch.autograd cannot see into torch.func's tensors.
    if _native.is_transformed(x):
        return torch.func.vjp(function, x)[1](grad)[0]
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        x = x.view_as(x) if x.requires_grad else x.detach().requires_grad_()  # a node that `grad` cannot depend on
        return torch.autograd.grad(function(x), x, grad, create_graph=create_graph, materialize_grads=True)[0]


def _fake_arange(start: float, end: float, step: float, dtype: torch.dtype | None = None) -> Tensor:
    like = torch.arange(start, end, step, dtype=dtype, device="meta")
    return torch.empty(like.shape, dtype=like.dtype, device=_native.DEVICE)


for _activation in ACTIVATIONS:
    _define_activation(_activation)

define_forms("vector_add", "Tensor a, Tensor b", _like_first)
derive("vector_add", lambda ctx, needed, grad: (grad, grad))

define_forms("fill", "Tensor x, Scalar value", _like_first, "Scalar value")
derive("fill", lambda ctx, needed, grad: (torch.zeros_like(grad), None))

define_forms("fill_from", "Tensor x, Tensor value", _like_first, "Tensor value")
derive("fill_from", lambda ctx, needed, grad: (torch.zeros_like(grad), grad.sum()))

_RANGE = "Scalar start, Scalar end, Scalar step"
define_forms("arange", f"{_RANGE}, ScalarType? dtype=None", _fake_arange, _RANGE)
