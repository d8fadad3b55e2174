"""Our own formulas for layers of networks."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from layer_tests.fix.rules.base import require, rewrites

_BILINEAR, _NEAREST = 0, 1
_ZEROS, _REFLECTION = 0, 2
_MEAN, _MAX = 1, 2


def _each(values: Sequence[int] | int, count: int) -> list[int]:
    values = [values] if isinstance(values, int) else list(values)
    return values * count if len(values) == 1 else values


def _windows(x: Tensor, dim: int, kernel: int, stride: int, padding: int, dilation: int, ceil: bool) -> Tensor:
    """For each window along a dimension, the places of its elements. They may be outside the input."""
    room = x.shape[dim] + 2 * padding - dilation * (kernel - 1) - 1
    count = (room + (stride - 1) * ceil) // stride + 1
    if ceil:
        # A window must begin before the padding at the end.
        count = torch.sym_min(count, (x.shape[dim] + padding - 1) // stride + 1)
    return torch.arange(count)[:, None] * stride - padding + torch.arange(kernel) * dilation


def _gathered(x: Tensor, dim: int, places: Tensor, filler: float) -> Tensor:
    """`dim` counts from the end, and is replaced by the two dimensions of `places`."""
    inside = ((places >= 0) & (places < x.shape[dim])).flatten()
    taken = x.index_select(dim, places.flatten() * inside)
    return torch.where(inside.reshape(-1, *[1] * (-dim - 1)), taken, filler).unflatten(dim, places.shape)


def _avg_pool(
    dims: int,
    x: Tensor,
    kernel_size: list[int],
    stride: Sequence[int] = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    settings = zip(*(_each(each, dims) for each in (kernel_size, stride or kernel_size, padding)), strict=True)
    divisor: Any = 1
    for dim, (kernel, step, pad) in enumerate(settings, -dims):
        places, edge = _windows(x, dim, kernel, step, pad, 1, ceil_mode), pad * count_include_pad
        counted = ((places >= -edge) & (places < x.shape[dim] + edge)).to(x.dtype).sum(-1)
        divisor = divisor * counted.reshape(-1, *[1] * (-dim - 1))
        x = _gathered(x, dim, places, 0).sum(dim)
    return x.div(divisor_override or divisor, rounding_mode=None if x.is_floating_point() else "trunc")


def _max_pool(
    dims: int,
    x: Tensor,
    kernel_size: list[int],
    stride: Sequence[int] = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Tensor:
    require(x.is_floating_point())
    settings = zip(*(_each(e, dims) for e in (kernel_size, stride or kernel_size, padding, dilation)), strict=True)
    for dim, (kernel, step, pad, gap) in enumerate(settings, -dims):
        x = _gathered(x, dim, _windows(x, dim, kernel, step, pad, gap, ceil_mode), -math.inf).amax(dim)
    return x


for _dims in (1, 2, 3):
    rewrites(f"avg_pool{_dims}d", "written as sums over windows")(functools.partial(_avg_pool, _dims))
    rewrites(f"max_pool{_dims}d", "written as maxima over windows")(functools.partial(_max_pool, _dims))


@rewrites("max_unpool2d max_unpool3d", "written as a scatter")
def _max_unpool(x: Tensor, indices: Tensor, output_size: list[int], *unused: Any) -> Tensor:
    dims = len(output_size)
    zeros = x.new_zeros((*x.shape[:-dims], math.prod(output_size)))
    return zeros.scatter(-1, indices.flatten(-dims), x.flatten(-dims)).unflatten(-1, output_size)


@rewrites("bilinear", "written as two products")
def _bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    mixed = F.linear(input2, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    result = (mixed * input1.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias


@rewrites("pad", "written as slices that are joined")
def _circular_pad(x: Tensor, pad: list[int], mode: str = "constant", value: float | None = None) -> Tensor:
    require(mode == "circular")
    for number, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        size = x.shape[-1 - number]
        require(before >= 0 and after >= 0)
        x = x.index_select(-1 - number, (torch.arange(size + before + after) + size - before) % size)
    return x


@rewrites("grid_sampler grid_sampler_2d grid_sampler_3d", "written as gathers")
def _grid_sampler(x: Tensor, grid: Tensor, interpolation: int, padding: int, align_corners: bool) -> Tensor:
    require(interpolation in (_BILINEAR, _NEAREST))
    corners = []
    for axis, size in enumerate(x.shape[2:]):
        unit = (grid[..., -1 - axis].flatten(1) + 1) / 2
        if padding == _REFLECTION:
            unit = 1 - (unit.abs() % 2 - 1).abs()
        at = unit * (size - 1) if align_corners else unit * size - 0.5
        if padding != _ZEROS:
            at = torch.minimum(at.clamp(min=0), torch.scalar_tensor(size - 1, dtype=at.dtype))
        low = at.floor() if interpolation == _BILINEAR else at.round()
        near: list[Any] = [(low, low + 1 - at), (low + 1, at - low)] if interpolation == _BILINEAR else [(low, 1)]
        inside = [(place >= 0) & (place < size) for place, _ in near]
        corners.append([((p * i).long(), weight * i, size) for (p, weight), i in zip(near, inside, strict=True)])
    total: Any = 0
    for corner in itertools.product(*corners):
        place = functools.reduce(lambda outer, each: outer * each[2] + each[0], corner[1:], corner[0][0])
        taken = x.flatten(2).gather(2, place.unsqueeze(1).expand(-1, x.shape[1], -1))
        total = total + taken * functools.reduce(torch.mul, (weight for _, weight, _ in corner)).unsqueeze(1)
    return total.reshape(*x.shape[:2], *grid.shape[1:-1])


@rewrites("embedding_renorm_", "written with a mask")
def _embedding_renorm(x: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    used = x.new_zeros(x.shape[0]).scatter(0, indices.reshape(-1).long(), 1.0).unsqueeze(1) > 0
    norms = torch.linalg.vector_norm(x, norm_type, dim=1, keepdim=True)
    return x.copy_(torch.where(used & (norms > max_norm), x * (max_norm / (norms + 1e-7)), x))


@rewrites("embedding_bag", "written as a lookup and a scatter")
def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, ...]:
    places = torch.arange(indices.shape[0])
    bags = (places[:, None] >= offsets).long().sum(1) - 1
    count = offsets.shape[0] - include_last_offset
    if padding_idx is not None:
        bags = bags.masked_fill(indices == padding_idx, count)
    rows = F.embedding(indices, weight)
    rows = rows if per_sample_weights is None else rows * per_sample_weights.unsqueeze(1)
    # One more bag takes the padding.
    sums = weight.new_zeros(count + 1, weight.shape[1])
    sizes = torch.zeros(count + 1, dtype=torch.long).scatter_add(0, bags, torch.ones_like(bags))[:-1]
    spread = bags.unsqueeze(1).expand(rows.shape)
    if mode == _MAX:
        result = sums.scatter_reduce(0, spread, rows, "amax", include_self=False)[:-1]
    else:
        result = sums.scatter_add(0, spread, rows)[:-1]
    # The other three results serve only the gradient.
    return result / sizes.clamp(min=1).unsqueeze(1) if mode == _MEAN else result, bags, sizes, sizes


@rewrites("linalg_solve_triangular", "written as a product with the inverse, which is built from blocks")
def _solve_triangular(
    x: Tensor, other: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Each round joins the inverses of two blocks on the diagonal. Sixteen are enough for any real matrix."""
    require(x.is_floating_point())
    columns = torch.arange(x.shape[-1])
    rows = columns[:, None]
    diagonal, inside = rows == columns, rows < columns if upper else rows > columns
    inverse = diagonal.to(x.dtype) if unitriangular else torch.where(diagonal, x.reciprocal(), 0.0)
    for size in (1 << level for level in range(16)):
        between = inside & (rows // size != columns // size) & (rows // (2 * size) == columns // (2 * size))
        inverse = inverse - inverse @ torch.where(between, x, 0.0) @ inverse
    # An inverse loses more digits than substitution does, and solving again for what is left wins them back.
    matrix = torch.where(inside, x, diagonal.to(x.dtype) if unitriangular else torch.where(diagonal, x, 0.0))
    first = inverse @ other if left else other @ inverse
    return first + (inverse @ (other - matrix @ first) if left else (other - first @ matrix) @ inverse)
