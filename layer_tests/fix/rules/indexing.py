"""Our own formulas for operations that move elements. PyTorch's use strides, which OpenVINO does not have."""

from typing import Any

import torch
from torch import Tensor

from layer_tests.fix.rules.base import require, rewrites


@rewrites("diagonal diagonal_copy", "written as a strided slice")
def _diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = x.movedim((dim1, dim2), (-2, -1))
    x = x[..., offset:] if offset >= 0 else x[..., -offset:, :]
    rows, columns = x.shape[-2:]
    return x.flatten(-2).index_select(-1, torch.arange(torch.sym_min(rows, columns)) * (columns + 1))


@rewrites("diagonal_scatter", "written with a mask")
def _diagonal_scatter(x: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = x.movedim((dim1, dim2), (-2, -1))
    rows, columns = torch.arange(x.shape[-2])[:, None], torch.arange(x.shape[-1])
    padded = torch.nn.functional.pad(src, (max(-offset, 0), x.shape[-2]))[..., : x.shape[-2]]
    return torch.where(columns - rows == offset, padded.unsqueeze(-1), x).movedim((-2, -1), (dim1, dim2))


@rewrites("unfold unfold_copy", "written as a gather")
def _unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    if not x.dim():
        return x.reshape(1)[:size]
    dim = dimension % x.dim()
    count = (x.shape[dim] - size) // step + 1
    places = (torch.arange(count)[:, None] * step + torch.arange(size)).flatten()
    return x.index_select(dim, places).unflatten(dim, (count, size)).movedim(dim + 1, -1)


@rewrites("expand expand_copy broadcast_to repeat tile", "left out, since it changes nothing")
def _expand(x: Tensor, size: list[int], *, implicit: bool = False) -> Tensor:
    require(not size)
    return x


@rewrites("expand_as", "left out, since it changes nothing")
def _expand_as(x: Tensor, other: Tensor) -> Tensor:
    require(not other.dim())
    return x


@rewrites("squeeze squeeze_copy", "written as a reshape")
def _squeeze(x: Tensor, *dim: Any) -> Tensor:
    return x.reshape(x.squeeze(*dim).shape)


@rewrites("put", "written as a scatter")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    places = torch.where(index < 0, index + x.numel(), index).reshape(-1)
    scatter = torch.scatter_add if accumulate else torch.scatter
    return scatter(x.reshape(-1), 0, places, source.reshape(-1)).reshape(x.shape)


@rewrites("index_reduce", "written as a scatter")
def _index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **options: bool) -> Tensor:
    target, source = torch.atleast_1d(x, source)
    places = index.reshape([-1 if each == dim % source.dim() else 1 for each in range(source.dim())])
    return target.scatter_reduce(dim, places.long().expand(source.shape), source, reduce, **options).reshape(x.shape)


@rewrites("index_fill", "written with a mask")
def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    target = torch.atleast_1d(x)
    places = torch.where(index < 0, index + target.shape[dim], index).reshape(-1, 1)
    chosen = (places == torch.arange(target.shape[dim])).int().sum(0) > 0
    shape = [-1 if each == dim % target.dim() else 1 for each in range(target.dim())]
    return target.masked_fill(chosen.reshape(shape), value).reshape(x.shape)


@rewrites("masked_select", "selected from flat tensors")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(torch.atleast_1d(x), torch.atleast_1d(mask))
    return x.reshape(-1).masked_select(mask.reshape(-1))


@rewrites("_unique2", "selected from the sorted values")
def _unique(x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False) -> Any:
    require(not (return_inverse or return_counts))
    values = x.reshape(-1).sort().values
    first = (values != values.roll(1)) | (torch.arange(values.shape[0]) == 0)
    return values.masked_select(first), *(torch.empty(0, dtype=torch.int64) for _ in range(2))


@rewrites("repeat_interleave", "written with a running sum")
def _repeat_interleave(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    """The other overloads are made of this one."""
    places = torch.arange(repeats.sum().item())
    return (places[:, None] >= repeats.cumsum(0)).sum(1).to(repeats.dtype)


@rewrites("kron", "written as a product that broadcasts")
def _kron(x: Tensor, other: Tensor) -> Tensor:
    rank = max(x.dim(), other.dim())
    x, other = (each[(None,) * (rank - each.dim())] for each in (x, other))
    product = x[(slice(None), None) * rank] * other[(None, slice(None)) * rank]
    return product.reshape([outer * inner for outer, inner in zip(x.shape, other.shape, strict=True)])


@rewrites("arange", "counted in integers, and then scaled")
def _arange(*bounds: Any, dtype: torch.dtype | None = None, **unused: Any) -> Tensor:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    require(isinstance(start, int | float) and isinstance(step, int | float))
    whole = not any(isinstance(each, float | torch.SymFloat) for each in (start, end, step))
    dtype = dtype or (torch.long if whole and not torch.as_tensor(end).is_floating_point() else torch.float32)
    require(dtype == torch.uint8 or whole)
    count = -((start - end) // step)
    values = torch.arange(count, dtype=torch.long) * step + start
    return (values & 255 if dtype == torch.uint8 else values).to(dtype)
