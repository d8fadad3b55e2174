"""Our own formulas for elementwise operations, reductions and scans."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from layer_tests.fix.rules.base import require, rewrites

Dims = int | list[int] | None


def _dims(x: Tensor, dim: Dims) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim or range(x.dim()))


@rewrites("div", "multiplied by the reciprocal")
def _div(x: Tensor, other: Any) -> Tensor:
    require(isinstance(other, int | float) and other and x.is_floating_point())
    return x * (1 / other)


@rewrites("softplus", "written with the plain softplus")
def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    require(beta != 1 or threshold != 20)
    scaled = x * beta
    smooth = torch.nn.functional.softplus(scaled) * (1 / beta)
    # From 20 on, the two branches are the same float32.
    return smooth if threshold >= 20 else torch.where(scaled > threshold, x, smooth.where(scaled <= 20, x))


@rewrites("add", "written as a logical or")
def _add(x: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
    require(torch.result_type(x, other) == torch.bool)
    return x | (other & bool(alpha))


@rewrites("add", "its factor is applied apart")
def _add_scaled(x: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
    require(not isinstance(alpha, int | float))
    return x + other * alpha


@rewrites("gt", "written as the mirrored comparison")
def _gt(x: Tensor, other: Any) -> Tensor:
    """On some CPUs, OpenVINO has NaN greater than any number, but never less."""
    require(x.is_floating_point())
    return -x < -other


@rewrites("ge", "written as the mirrored comparison")
def _ge(x: Tensor, other: Any) -> Tensor:
    require(x.is_floating_point())
    return -x <= -other


@rewrites("exp2", "written as a power")
def _exp2(x: Tensor) -> Tensor:
    return torch.pow(2.0, x)


@rewrites("trunc", "written with floor and ceil")
def _trunc(x: Tensor) -> Tensor:
    return torch.where(x < 0, x.ceil(), x.floor())


@rewrites("signbit", "written as comparisons")
def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else x < 0


@rewrites("copysign", "written as comparisons")
def _copysign(x: Tensor, other: Any) -> Tensor:
    negative = _signbit(other) if isinstance(other, Tensor) else torch.tensor(math.copysign(1, other) < 0)
    return torch.where(negative, -x.abs(), x.abs())


@rewrites("fmax", "written as comparisons")
def _fmax(x: Tensor, other: Tensor) -> Tensor:
    return torch.where(other.isnan() | (x > other), x, other)


@rewrites("fmin", "written as comparisons")
def _fmin(x: Tensor, other: Tensor) -> Tensor:
    return torch.where(other.isnan() | (x < other), x, other)


@rewrites("round", "scaled, rounded and scaled back")
def _round(x: Tensor, *, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return (x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale


@rewrites("logaddexp", "written so that infinities do not cancel")
def _logaddexp(x: Tensor, other: Tensor) -> Tensor:
    larger = torch.where(x > other, x, other)
    return torch.where(x == other, x + math.log(2), larger + (-(x - other).abs()).exp().log1p())


def _extreme(x: Tensor, dim: Dims, keepdim: bool, sign: int) -> Tensor:
    """OpenVINO starts from the largest finite number, and passes over NaN."""
    require(x.is_floating_point())
    if not x.dim():
        return x.clone()
    dims = _dims(x, dim)
    found = x.amax(dims, keepdim) if sign > 0 else x.amin(dims, keepdim)
    none_finite = (x != -sign * math.inf).float().sum(dims, keepdim) == 0
    found = found.masked_fill(none_finite, -sign * math.inf)
    return found.masked_fill(x.isnan().float().sum(dims, keepdim) > 0, math.nan)


@rewrites("amax", "NaN and infinity are passed on apart")
def _amax(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _extreme(x, dim, keepdim, 1)


@rewrites("amin", "NaN and infinity are passed on apart")
def _amin(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _extreme(x, dim, keepdim, -1)


def _overall(sign: int, x: Tensor, *others: Any) -> Tensor:
    require(not others)
    return _extreme(x, None, False, sign)


rewrites("max", "NaN and infinity are passed on apart")(functools.partial(_overall, 1))
rewrites("min", "NaN and infinity are passed on apart")(functools.partial(_overall, -1))


def _of_truths(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """OpenVINO orders only numbers."""
    require({each.dtype for each in args if isinstance(each, Tensor)} == {torch.bool})
    found = function(*(each.float() if isinstance(each, Tensor) else each for each in args), **kwargs)
    if isinstance(found, Tensor):
        return found > 0
    return tuple(each > 0 if each.is_floating_point() else each for each in found)


for _name in ("max", "min", "amax", "amin", "aminmax", "maximum", "minimum", "cummax", "cummin"):
    rewrites(_name, "computed on numbers in place of booleans")(functools.partial(_of_truths, getattr(torch, _name)))


def _first_extreme(x: Tensor, dim: int | None, keepdim: bool, sign: int) -> Tensor:
    require(x.dim() and (dim is not None or not keepdim))
    x, dim = (x.reshape(-1), 0) if dim is None else (x, dim % x.dim())
    size = x.shape[dim]
    places = torch.arange(size).reshape(-1, *[1] * (x.dim() - 1 - dim))
    found = x >= x.amax(dim, keepdim=True) if sign > 0 else x <= x.amin(dim, keepdim=True)
    # A NaN comes before all, and where OpenVINO finds no extreme all are infinite, so the first one is it.
    return torch.where(x != x, places - size, places.masked_fill(~found, size)).amin(dim, keepdim) % size


@rewrites("argmax", "written as the first place of the maximum")
def _argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _first_extreme(x, dim, keepdim, 1)


@rewrites("argmin", "written as the first place of the minimum")
def _argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _first_extreme(x, dim, keepdim, -1)


@rewrites("any", "written as a count")
def _any(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    require(x.dim() and dim != [] and x.dtype != torch.uint8)
    return (x != 0).int().sum(_dims(x, dim), keepdim) > 0


@rewrites("all", "written as a count")
def _all(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return ~_any(x == 0, dim, keepdim)


@rewrites("var_mean", "written as a mean of squares")
def _var_mean(x: Tensor, *args: Any, correction: float | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    # The overloads are (unbiased), (dim, unbiased, keepdim), and (dim) with the keywords.
    dim, unbiased, keepdim = _padded((None, *args) if args and type(args[0]) is bool else args, keepdim)
    values = x if x.dim() else x.reshape(1)
    dims = _dims(values, dim)
    count = torch.scalar_tensor(math.prod(values.shape[each] for each in dims), dtype=x.dtype)
    mean = values.mean(dims, keepdim=True)
    freedom = (count - (int(unbiased) if correction is None else correction)).clamp(min=0)
    variance = ((values - mean) ** 2).sum(dims, keepdim) / freedom
    shape = variance.shape if x.dim() else ()
    return variance.reshape(shape), mean.reshape(shape)


def _padded(args: tuple[Any, ...], keepdim: bool) -> tuple[Any, ...]:
    return (*args, *(None, True, keepdim)[len(args) :])


@rewrites("std_mean", "written as a mean of squares")
def _std_mean(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, mean = _var_mean(*args, **kwargs)
    return variance.sqrt(), mean


rewrites("var", "written as a mean of squares")(lambda *args, **kwargs: _var_mean(*args, **kwargs)[0])
rewrites("std", "written as a mean of squares")(lambda *args, **kwargs: _std_mean(*args, **kwargs)[0])


def _norm(x: Tensor, p: float) -> Tensor:
    """Over the last dimension."""
    if p == 0:
        return (x != 0).to(x.dtype).sum(-1)
    if math.isinf(p):
        return x.abs().amax(-1) if p > 0 else x.abs().amin(-1)
    return x.abs().sum(-1) if p == 1 else (x.abs() ** p).sum(-1) ** (1 / p)


@rewrites("cdist _cdist_forward", "written as the norm of all differences")
def _cdist(x: Tensor, other: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    return _norm(x.unsqueeze(-2) - other.unsqueeze(-3), p)


@rewrites("pdist _pdist_forward", "written as the norm of all differences")
def _pdist(x: Tensor, p: float = 2) -> Tensor:
    rows = torch.arange(x.shape[0])
    return _cdist(x, x, p).flatten().masked_select((rows[:, None] < rows).flatten())


@rewrites("addbmm", "written as a sum of products")
def _addbmm(x: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = (batch1 @ batch2).sum(0) * alpha
    return product + x * beta if beta else product


@rewrites("vdot", "written as a sum of products")
def _vdot(x: Tensor, other: Tensor) -> Tensor:
    require(not x.is_complex())
    return (x * other).sum()


@rewrites("linalg_solve", "written with the inverse")
def _solve(x: Tensor, other: Tensor, *, left: bool = True) -> Tensor:
    inverse = torch.linalg.inv(x)
    if other.dim() == 1 or other.shape == x.shape[:-1]:
        return (inverse @ other.unsqueeze(-1)).squeeze(-1)
    return inverse @ other if left else other @ inverse


def _prefixes(x: Tensor, dim: int, filler: float) -> Tensor:
    """With a new last dimension that holds all elements up to each one. It takes the square of the length."""
    places = torch.arange(x.shape[dim])
    return torch.where(places[:, None] >= places, x.movedim(dim, -1).unsqueeze(-2), filler)


@rewrites("cumprod", "written as a product over each prefix")
def _cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    x = x.to(dtype or x.dtype)
    return _prefixes(x, dim, 1).prod(-1).movedim(-1, dim) if x.dim() else x.clone()


@rewrites("logcumsumexp", "written as a logsumexp over each prefix")
def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    return _prefixes(x, dim, -math.inf).logsumexp(-1).movedim(-1, dim) if x.dim() else x.clone()


@rewrites("cummax", "written as a maximum over each prefix")
def _cummax(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    require(x.is_floating_point())
    if not x.dim():
        return x.clone(), torch.zeros_like(x, dtype=torch.long)
    prefixes = _prefixes(x, dim, -math.inf)
    values = prefixes.amax(-1, keepdim=True)
    indices = ((prefixes == values) * torch.arange(x.shape[dim])).amax(-1)
    return values.squeeze(-1).movedim(-1, dim), indices.movedim(-1, dim)


@rewrites("cummin", "written as a maximum over each prefix")
def _cummin(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    require(x.is_floating_point())
    values, indices = _cummax(-x, dim)
    return -values, indices


def _middle(x: Tensor, dim: int | None, keepdim: bool, skip_nan: bool) -> Any:
    if dim is None:
        return _middle(x.reshape(-1), 0, False, skip_nan)[0]
    if not x.dim():
        return x.clone(), torch.zeros_like(x, dtype=torch.long)
    is_nan = x != x
    order = (x.masked_fill(is_nan, math.inf) if x.is_floating_point() else x).sort(dim=dim, stable=True).indices
    numbers = (~is_nan).long().sum(dim, keepdim=True)
    index = order.gather(dim, (numbers - 1).clamp(min=0) // 2)
    if not skip_nan:
        index = torch.where(numbers < x.shape[dim], is_nan.float().argmax(dim, keepdim=True), index)
    value = x.gather(dim, index)
    return (value, index) if keepdim else (value.squeeze(dim), index.squeeze(dim))


@rewrites("median", "taken from a sort")
def _median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _middle(x, dim, keepdim, skip_nan=False)


@rewrites("nanmedian", "taken from a sort")
def _nanmedian(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _middle(x, dim, keepdim, skip_nan=True)
