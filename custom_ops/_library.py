"""`torch.ops.custom_ops`: the operations as autograd, torch.compile and torch.export see them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from custom_ops import _native
from custom_ops._table import ACTIVATIONS, Activation

_library = torch.library.Library("custom_ops", "DEF")


def _operator(name: str) -> Any:
    return getattr(torch.ops.custom_ops, name).default


def _kernel(name: str, *arguments: Any) -> Tensor | None:
    result = _native.call(name, _native.Caller.DISPATCHER, *_native.with_defaults(_operator(name), arguments))
    if result is None:
        raise RuntimeError(f"torch.ops.custom_ops.{name} takes only real numbers, and has no derivative when it writes")
    return None if name.endswith("_") else result


def _define(name: str, schema: str, fake: Callable[..., Tensor | None]) -> None:
    _library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    # For every device, so that a CPU tensor gets our error and not the dispatcher's.
    _library.impl(name, partial(_kernel, name), "CompositeExplicitAutograd")
    torch.library.register_fake(f"custom_ops::{name}", fake, lib=_library)


def _write_negated(name: str, out: Tensor, *arguments: Any) -> None:
    """For views such as `z.conj().imag`. torch's own fallback for them expects a writing operator to return `out`."""
    sources = [each.resolve_neg() if isinstance(each, Tensor) else each for each in arguments]
    resolved = out.resolve_neg()
    _operator(name)(resolved, *sources)
    if resolved is not out:
        out.copy_(resolved)


def _define_forms(name: str, parameters: str, fake: Callable[..., Tensor], after_out: str | None = None) -> None:
    """Defines an allocating operator, and its form that writes into `out`."""
    _define(name, f"({parameters}) -> Tensor", fake)
    _define(f"{name}_", f"(Tensor(a!) out, {after_out or parameters}) -> ()", lambda *arguments: None)
    _library.impl(f"{name}_", partial(_write_negated, f"{name}_"), "Negative")


def _derive(name: str, backward: Callable[..., Any], setup: Callable[..., None] = lambda *arguments: None) -> None:
    _native.register_derivative(_library, _operator(name), backward, setup)


def _like_first(first: Tensor, *others: Any) -> Tensor:
    return torch.empty_like(first)


def _define_activation(activation: Activation) -> None:
    name, backward_name = activation.name, f"{activation.name}_backward"
    own = [
        f'str {each}="{default}"' if isinstance(default, str) else f"float {each}={default}"
        for each, default in activation.defaults.items()
    ]
    parameters = ", ".join(["Tensor src", *own, "Tensor? add=None"])
    _define_forms(name, parameters, _like_first)
    _define(backward_name, f"(Tensor grad, {parameters}) -> Tensor", lambda grad, src, *others: torch.empty_like(src))

    def gradients(needed: tuple[bool, ...], gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        """Of src, the parameters and add. The engine sums the last to the shape of a bias."""
        return gradient, *[None] * len(own), gradient if needed[-1] else None

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        src, *ctx.parameters, add = inputs
        ctx.save_for_backward(*((output, None) if activation.keeps_result(*ctx.parameters) else (src, add)))

    def backward(ctx: Any, needed: tuple[bool, ...], grad: Tensor) -> tuple[Tensor | None, ...]:
        src, add = ctx.saved_tensors
        return gradients(needed, _operator(backward_name)(grad, src, *ctx.parameters, add))

    def setup_second(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        grad, src, *ctx.parameters, add = inputs
        ctx.save_for_backward(grad, src, add)

    def backward_second(ctx: Any, needed: tuple[bool, ...], outer: Tensor) -> tuple[Tensor | None, ...]:
        grad, src, add = ctx.saved_tensors
        of_src = None
        if needed[1] or needed[-1]:
            of_src = _second_derivative(activation, ctx.parameters, src if add is None else src + add, grad, outer)
        return _operator(backward_name)(outer, src, *ctx.parameters, add), *gradients(needed, of_src)

    _derive(name, backward, setup)
    _derive(backward_name, backward_second, setup_second)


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

_define_forms("vector_add", "Tensor a, Tensor b", _like_first)
_derive("vector_add", lambda ctx, needed, grad: (grad, grad))

_define_forms("fill", "Tensor x, Scalar value", _like_first, "Scalar value")
_derive("fill", lambda ctx, needed, grad: (torch.zeros_like(grad), None))

_define_forms("fill_from", "Tensor x, Tensor value", _like_first, "Tensor value")
_derive("fill_from", lambda ctx, needed, grad: (torch.zeros_like(grad), grad.sum()))

_RANGE = "Scalar start, Scalar end, Scalar step"
_define_forms("arange", f"{_RANGE}, ScalarType? dtype=None", _fake_arange, _RANGE)
