"""The operators of the norms, softmax and rope. Their derivatives save what those of csrc/row_calls.h do."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from custom_ops._operators import define, derive, derive_through, operator

NORMS = {"rms_norm": False, "layer_norm": True}
"""Whether each subtracts the mean."""
RMS_EPS = torch.finfo(torch.float32).eps


def _fake_norm(
    centered: bool,
    src: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float | None,
    add: Tensor | None,
    weight_offset: float,
) -> tuple[Tensor, ...]:
    statistics = src.new_empty(1 + centered, math.prod(src.shape[: -len(shape)]), dtype=torch.float32)
    return src.new_empty(src.shape), src.new_empty(0 if add is None else src.shape), statistics


def _fake_norm_backward(grad: Tensor, of_sum: Tensor | None, x: Tensor, dims: int, *others: Any) -> tuple[Tensor, ...]:
    shapes = x.shape, x.shape[-dims:], x.shape[-dims:]
    return tuple(x.new_empty(shape if wanted else 0) for shape, wanted in zip(shapes, others[-3:], strict=True))


def _setup_norm(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    src, shape, weight, _, eps, add, ctx.weight_offset = inputs
    _, total, statistics = output
    ctx.dims, ctx.eps = len(shape), RMS_EPS if eps is None else eps
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(statistics, *([total] if add is None else []))
    ctx.save_for_backward(src if add is None else total, weight, statistics)


def _norm_gradients(
    name: str, ctx: Any, needed: tuple[bool, ...], grad: Tensor | None, of_sum: Tensor | None, _: None
) -> tuple[Tensor | None, ...]:
    of_x, of_weight, of_bias = of_sum, None, None
    if grad is not None:
        x, weight, statistics = ctx.saved_tensors
        wanted = needed[0] or needed[5], needed[2], needed[3]
        of_x, of_weight, of_bias = operator(f"{name}_backward")(
            grad, of_sum, x, ctx.dims, weight, statistics, ctx.eps, ctx.weight_offset, *wanted
        )
    by_input = of_x, None, of_weight, of_bias, None, of_x, None
    return tuple(each if need else None for each, need in zip(by_input, needed, strict=True))


def _norm_backward_in_steps(
    centered: bool,
    grad: Tensor,
    of_sum: Tensor | None,
    x: Tensor,
    dims: int,
    weight: Tensor | None,
    statistics: Tensor,
    eps: float,
    weight_offset: float,
    *wanted: bool,
) -> tuple[Tensor, ...]:
    """The statistics depend on x, so they are computed again."""
    mean = partial(torch.mean, dim=tuple(range(-dims, 0)), keepdim=True)
    grad, normalized = grad.float(), x.float()
    if centered:
        normalized = normalized - mean(normalized)
    rstd = (mean(normalized * normalized) + eps).rsqrt()
    normalized = normalized * rstd
    weighted = grad if weight is None else grad * (weight.float() + weight_offset)
    of_x = rstd * (weighted - normalized * mean(weighted * normalized) - (mean(weighted) if centered else 0))
    columns = [each.sum_to_size(x.shape[-dims:]) for each in (grad * normalized, grad.clone())]
    results = zip([of_x if of_sum is None else of_x + of_sum, *columns], wanted, strict=True)
    return tuple(each.to(x.dtype).contiguous() if want else x.new_empty(0) for each, want in results)


for _name, _centered in NORMS.items():
    define(
        _name,
        "(Tensor src, int[] normalized_shape, Tensor? weight, Tensor? bias, float? eps, Tensor? add, "
        "float weight_offset) -> (Tensor result, Tensor sum, Tensor statistics)",
        partial(_fake_norm, _centered),
    )
    define(
        f"{_name}_backward",
        "(Tensor grad, Tensor? grad_of_sum, Tensor x, int dims, Tensor? weight, Tensor statistics, float eps, "
        "float weight_offset, bool of_x, bool of_weight, bool of_bias) -> (Tensor, Tensor, Tensor)",
        _fake_norm_backward,
    )
    derive(_name, partial(_norm_gradients, _name), _setup_norm)
    derive_through(f"{_name}_backward", partial(_norm_backward_in_steps, _centered))


def _setup_softmax(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.dim = inputs[1]
    ctx.save_for_backward(output)


def _softmax_gradients(ctx: Any, needed: tuple[bool, ...], grad: Tensor) -> tuple[Tensor | None, ...]:
    return operator("softmax_backward")(grad, *ctx.saved_tensors, ctx.dim), None


def _softmax_backward_in_steps(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    grad, wide = grad.float(), result.float()
    return (wide * (grad - (grad * wide).sum(dim, keepdim=True))).to(result.dtype).contiguous()


define("softmax", "(Tensor src, int dim) -> Tensor", lambda src, dim: src.new_empty(src.shape))
define("softmax_backward", "(Tensor grad, Tensor result, int dim) -> Tensor", lambda grad, y, dim: y.new_empty(y.shape))
derive("softmax", _softmax_gradients, _setup_softmax)
derive_through("softmax_backward", _softmax_backward_in_steps)


def _fake_rope(query: Tensor, key: Tensor, *others: Any) -> tuple[Tensor, ...]:
    alike = torch.empty_like(query), torch.empty_like(key)
    return tuple(each if each.stride(-1) == 1 else each.new_empty(each.shape) for each in alike)


def _setup_rope(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    query, key, cos, sin, ctx.transposed = inputs
    ctx.save_for_backward(cos, sin, *([query, key] if cos.requires_grad or sin.requires_grad else []))


def _rope_gradients(ctx: Any, needed: tuple[bool, ...], *grads: Tensor) -> tuple[Tensor | None, ...]:
    cos, sin, *sources = ctx.saved_tensors
    of_sources = operator("rope")(*grads, cos, sin, not ctx.transposed)
    if not sources:
        return *of_sources, None, None, None

    def summed(angles: Tensor, terms: list[Tensor]) -> Tensor:
        met = angles.unsqueeze(1) if (angles.dim(), terms[0].dim()) == (3, 4) else angles
        return (terms[0].sum_to_size(met.shape) + terms[1].sum_to_size(met.shape)).reshape(angles.shape)

    def quarter_turn(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.cat([-second, first], -1)

    pairs = list(zip(grads, sources, strict=True) if ctx.transposed else zip(sources, grads, strict=True))
    of_cos = summed(cos, [x.float() * grad for x, grad in pairs])
    of_sin = summed(sin, [quarter_turn(x.float()) * grad for x, grad in pairs])
    return *of_sources, of_cos.to(cos.dtype), of_sin.to(sin.dtype), None


define(
    "rope", "(Tensor query, Tensor key, Tensor cos, Tensor sin, bool transposed=False) -> (Tensor, Tensor)", _fake_rope
)
derive("rope", _rope_gradients, _setup_rope)
