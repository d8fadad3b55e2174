"""Ways to run a module that show how much of its result is rounding, or chance."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch

from layer_tests.core.torch_private import DispatchMode, op_name, tree_leaves, tree_map, written_arguments

_WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
# These add up many terms, in an order that each implementation chooses.
_REDUCTIONS = (
    *("sum", "nansum", "mean", "prod", "var", "std", "var_mean", "std_mean", "norm", "linalg_vector_norm", "trace"),
    *("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
)
_PRODUCTS = ("dot", "vdot", "mv", "mm", "bmm", "addmm", "addmv", "addbmm", "baddbmm")
_ACCUMULATING = (
    *_REDUCTIONS,
    *_PRODUCTS,
    *("cumsum", "cumprod", "convolution", "_embedding_bag", "_embedding_bag_forward_only"),
    *("native_layer_norm", "native_group_norm", "native_batch_norm", "_native_batch_norm_legit"),
)
_PART = 1 << 17
_UNINITIALISED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")


def widen(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return _WIDER.get(value, value)
    return value.to(_WIDER[value.dtype]) if isinstance(value, torch.Tensor) and value.dtype in _WIDER else value


class InFloat64(DispatchMode):
    """Every operation computes in float64, whatever dtypes the module names."""

    saw_uninitialised = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.aten.view.dtype:
            raise NotImplementedError("the module reads the bits of a tensor")
        if op_name(op) is None or op.is_view:
            return op(*args, **kwargs)
        self.saw_uninitialised |= str(op_name(op)).removeprefix("aten::") in _UNINITIALISED
        written = {id(tensor) for tensor in written_arguments(op, args, kwargs)}
        args, kwargs = tree_map(lambda value: value if id(value) in written else widen(value), (args, kwargs))
        return self.compute(op, args, kwargs, written)

    def compute(self, op: Any, args: Any, kwargs: Any, written: set[int]) -> Any:
        return op(*args, **kwargs)


class RoundingAtRandom(InFloat64):
    """As a device of this dtype might compute: each operand that it cannot hold is rounded up or down at random."""

    def __init__(self, dtype: torch.dtype, seed: int) -> None:
        super().__init__()
        self._dtype = dtype
        self.longest_sum = 0
        # Far from the seeds that people choose: noise drawn from the inputs' own stream would follow their signs.
        self._generator = torch.Generator().manual_seed(0x9E3779B9 + seed)

    def compute(self, op: Any, args: Any, kwargs: Any, written: set[int]) -> Any:
        accumulates = str(op_name(op)).removeprefix("aten::") in _ACCUMULATING

        def operand(value: Any) -> Any:
            if not _is_double(value):
                return value
            return value.copy_(self._rounded(value)) if id(value) in written else self._rounded(value)

        args, kwargs = tree_map(operand, (args, kwargs))
        if not accumulates or written:
            return op(*args, **kwargs)
        # Exact terms still give an inexact sum, whose error grows with the square root of their number. It is
        # relative to the terms where they cancel, and to the result where they do not.
        terms = _terms(op, args, kwargs)
        self.longest_sum = max(self.longest_sum, terms)
        eps, growth = torch.finfo(torch.float32).eps, math.sqrt(terms)
        args = [self._perturbed(value, eps * max(1.0, growth / 8)) if _is_double(value) else value for value in args]
        return tree_map(lambda x: self._perturbed(x, eps * growth / 2) if _is_double(x) else x, op(*args, **kwargs))

    def _rounded(self, tensor: torch.Tensor) -> torch.Tensor:
        if all(torch.equal(part.to(self._dtype).double(), part) for part in _parts(tensor, tensor)):
            return tensor
        result = torch.empty_like(tensor)
        for part, into in zip(_parts(tensor, tensor), _parts(result, tensor), strict=True):
            rounded = self._perturbed(part, torch.finfo(self._dtype).eps / 2).to(self._dtype)
            torch.where((part.to(self._dtype) != part) & (rounded.abs() < math.inf), rounded.double(), part, out=into)
        return result

    def _perturbed(self, tensor: torch.Tensor, size: float) -> torch.Tensor:
        result = torch.empty_like(tensor)
        for part, into in zip(_parts(tensor, tensor), _parts(result, tensor), strict=True):
            noise = torch.empty_like(part, dtype=torch.float32, device="cpu")
            into.copy_(noise.uniform_(-size, size, generator=self._generator)).add_(1).mul_(part)
        return result


class FillingEmpty(DispatchMode):
    """Uninitialised memory holds `junk`. Left alone, it often holds the same in two runs."""

    def __init__(self, junk: int) -> None:
        super().__init__()
        self._junk = junk

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = str(op_name(op)).removeprefix("aten::")
        kept = args[0].numel() if name in ("resize_", "resize_as_") else 0
        result = op(*args, **(kwargs or {}))
        if name in _UNINITIALISED and result.layout == torch.strided and not result.is_quantized:
            result.fill_(self._junk)
        elif name in ("resize_", "resize_as_") and result.is_contiguous():
            result.view(-1)[kept:] = self._junk
        return result


@contextlib.contextmanager
def default_float64() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _parts(tensor: torch.Tensor, like: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Views that fit the cache, cut as suits the layout of `like`. Temporaries the size of a weight are slow."""
    if like.numel() <= _PART:
        return (tensor,)
    dim = max(range(like.dim()), key=lambda dim: (like.shape[dim] > 1, like.stride(dim)))
    return tensor.split(max(1, _PART * like.shape[dim] // like.numel()), dim)


def _is_double(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.float64 and value.layout == torch.strided


def _terms(op: Any, args: Any, kwargs: Any) -> int:
    """About how many terms go into one element of the result."""
    name, tensors = str(op_name(op)).removeprefix("aten::"), [x for x in args if isinstance(x, torch.Tensor)]
    if name in _REDUCTIONS:
        return tensors[0].numel() // max(1, tree_leaves(op(*args, **kwargs))[0].numel())
    if name in _PRODUCTS:
        return tensors[-2].shape[-1]
    return tensors[0].shape[args[1]] if name in ("cumsum", "cumprod") and tensors[0].dim() else 1
