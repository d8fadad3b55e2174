"""Ways to run a module that show how much of its result is rounding, or chance."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch

from layer_tests.torch_private import DispatchMode, op_name, tree_leaves, tree_map, written_arguments

_WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
# These add up many terms, in an order that each implementation chooses.
_ACCUMULATING = (
    *("sum", "nansum", "mean", "cumsum", "dot", "vdot", "mv", "mm", "bmm", "addmm", "addmv", "addbmm", "baddbmm"),
    *("convolution", "trace", "var", "std", "var_mean", "std_mean", "avg_pool2d", "avg_pool3d"),
    *("native_layer_norm", "native_group_norm", "native_batch_norm", "_native_batch_norm_legit"),
    *("_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "_embedding_bag", "_embedding_bag_forward_only"),
)
_UNINITIALISED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")


def widen(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return _WIDER.get(value, value)
    return value.to(_WIDER[value.dtype]) if isinstance(value, torch.Tensor) and value.dtype in _WIDER else value


class InFloat64(DispatchMode):
    """Every operation computes in float64, whatever dtypes the module names."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.aten.view.dtype:
            raise NotImplementedError("the module reads the bits of a tensor")
        if op_name(op) is None or op.is_view:
            return op(*args, **kwargs)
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
        self._generator = torch.Generator().manual_seed(seed)

    def compute(self, op: Any, args: Any, kwargs: Any, written: set[int]) -> Any:
        accumulates = str(op_name(op)).removeprefix("aten::") in _ACCUMULATING

        def operand(value: Any) -> Any:
            if not (isinstance(value, torch.Tensor) and value.dtype == torch.float64 and value.layout == torch.strided):
                return value
            return value.copy_(self._rounded(value)) if id(value) in written else self._rounded(value)

        args, kwargs = tree_map(operand, (args, kwargs))
        if accumulates and not written:
            # Exact terms still give an inexact sum. Its error grows with the square root of their number.
            first = next(leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor))
            size = torch.finfo(torch.float32).eps * max(1.0, math.sqrt(_terms(op, first, args, kwargs)) / 8)
            args = [self._shaken(value, size) if _is_double(value) else value for value in args]
        return op(*args, **kwargs)

    def _rounded(self, tensor: torch.Tensor) -> torch.Tensor:
        inexact = tensor.to(self._dtype).double() != tensor
        if not bool(inexact.any()):
            return tensor
        rounded = self._shaken(tensor, torch.finfo(self._dtype).eps / 2).to(self._dtype).double()
        return torch.where(inexact & rounded.isfinite(), rounded, tensor)

    def _shaken(self, tensor: torch.Tensor, size: float) -> torch.Tensor:
        noise = torch.empty_like(tensor, dtype=torch.float32).uniform_(-size, size, generator=self._generator)
        return torch.where(tensor.isfinite(), torch.addcmul(tensor, tensor, noise), tensor)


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


def _is_double(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.float64


def _terms(op: Any, first: torch.Tensor, args: Any, kwargs: Any) -> int:
    """About how many terms go into one element of the result."""
    if op_name(op) in ("aten::sum", "aten::nansum", "aten::mean"):
        return first.numel() // max(1, op(*args, **kwargs).numel())
    if op_name(op) == "aten::cumsum" and first.dim():
        return first.shape[args[1]]
    last = [value for value in args if isinstance(value, torch.Tensor)][-1]
    is_product = str(op_name(op)).endswith(("mm", "mv", "dot")) and last.dim() > 0
    return last.shape[-min(2, last.dim())] if is_product else 1
