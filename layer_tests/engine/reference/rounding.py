"""Ways to run a module that show how much of its result is rounding, or chance."""

import math
import weakref
from typing import Any

import torch

from layer_tests.engine.reference.noise import Noise
from layer_tests.support.torch_private import DispatchMode, op_name, tree_leaves, tree_map, written_arguments

HALVES = (torch.float16, torch.bfloat16)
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
# Devices compute these from terms that are larger than the result's tails, such as exp(x) - 1 or 1 + erf(x).
_APPROXIMATED = {
    *("gelu", "elu", "celu", "softplus", "mish", "silu", "sigmoid", "tanh", "erf", "erfc", "expm1", "log1p"),
    *("log_sigmoid_forward", "_log_softmax", "sin", "cos", "sinh", "asinh", "atanh", "log", "hardswish", "hardsigmoid"),
    *("gelu_backward", "elu_backward", "softplus_backward", "mish_backward", "silu_backward"),
}
# The results of these jump where a float crosses a step.
_STEPPING = {
    *("round", "floor", "ceil", "trunc", "frac", "sign", "sgn", "signbit", "floor_divide", "remainder", "fmod"),
    *("gt", "ge", "lt", "le", "eq", "ne", "heaviside", "threshold", "hardshrink", "bucketize", "searchsorted", "histc"),
}
_PART, _GPU_PART = 1 << 17, 1 << 24
_UNINITIALISED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")


def widen(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return _WIDER.get(value, value)
    return value.to(_WIDER[value.dtype]) if isinstance(value, torch.Tensor) and value.dtype in _WIDER else value


def narrowed_to(op: Any, args: Any, kwargs: Any) -> torch.dtype | None:
    """The dtype that this call casts a wider float to, if it is such a cast."""
    is_cast = op_name(op) == "aten::_to_copy" and args[0].dtype in (torch.float32, torch.float64)
    return kwargs.get("dtype") if is_cast else None


def has_steps(op: Any, args: Any, kwargs: Any, result: Any) -> bool:
    """Whether a small change of its floats can make this call's result jump."""
    name = str(op_name(op)).removeprefix("aten::").rstrip("_")
    if not any(isinstance(each, torch.Tensor) and each.is_floating_point() for each in args):
        return "quantize" in name
    # Casts, comparisons, indices and quantisation all turn floats into something else.
    results = result if isinstance(result, tuple) else (result,)
    discrete = any(isinstance(x, torch.Tensor) and not (x.is_floating_point() or x.is_complex()) for x in results)
    return discrete or name in _STEPPING or "quantize" in name or bool(kwargs.get("rounding_mode"))


class _WatchingSteps(DispatchMode):
    _stepped = False
    _indices: "weakref.ref[torch.Tensor] | None" = None

    @property
    def saw_steps(self) -> bool:
        return self._stepped or self._indices is not None

    def watch(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Every max pooling computes indices. They are a step only if the module still has them at the next call."""
        self._stepped |= self._indices is not None and self._indices() is not None
        self._indices = None
        if "max_pool" in str(op_name(op)) and isinstance(result, tuple):
            self._indices = weakref.ref(result[1])
        else:
            self._stepped = self._stepped or has_steps(op, args, kwargs, result)


class InFloat64(_WatchingSteps):
    """Every operation computes in float64, whatever dtypes the module names."""

    saw_uninitialised = False

    def __init__(self, keeps_casts: bool = False) -> None:
        """With `keeps_casts`, a cast to 16 bits still rounds, as a part of what the module means."""
        super().__init__()
        self._keeps_casts = keeps_casts

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.aten.view.dtype:
            raise NotImplementedError("the module reads the bits of a tensor")
        if op_name(op) is None or op.is_view:
            return op(*args, **kwargs)
        self.saw_uninitialised |= str(op_name(op)).removeprefix("aten::") in _UNINITIALISED
        if self._keeps_casts and narrowed_to(op, args, kwargs) in HALVES:
            return widen(op(args[0].float(), **kwargs))
        written = {id(tensor) for tensor in written_arguments(op, args, kwargs)}
        args, kwargs = tree_map(lambda value: value if id(value) in written else widen(value), (args, kwargs))
        result = self.compute(op, args, kwargs, written)
        self.watch(op, args, kwargs, result)
        return result

    def compute(self, op: Any, args: Any, kwargs: Any, written: set[int]) -> Any:
        if "quantize" not in str(op_name(op)):
            return op(*args, **kwargs)
        # Quantised kernels take only float32, but for the scales that they make their results with.
        return tree_map(widen, op(args[0].float() if _is_double(args[0]) else args[0], *args[1:], **kwargs))


class RoundingAtRandom(InFloat64):
    """As a device of this dtype might compute: each operand that it cannot hold is rounded up or down at random."""

    def __init__(self, dtype: torch.dtype, seed: int, gain: float = 1.0) -> None:
        """With a `gain`, every error is that many times as large. Two gains of opposite sign go opposite ways."""
        super().__init__()
        self._dtype, self._gain = dtype, gain
        self.longest_sum = 0
        # Far from the seeds that people choose: noise drawn from the inputs' own stream would follow their signs.
        self._noise = Noise(0x9E3779B9 + seed)

    def compute(self, op: Any, args: Any, kwargs: Any, written: set[int]) -> Any:
        accumulates = str(op_name(op)).removeprefix("aten::") in _ACCUMULATING

        def operand(value: Any) -> Any:
            if not _is_double(value):
                return value
            return value.copy_(self._rounded(value)) if id(value) in written else self._rounded(value)

        args, kwargs = tree_map(operand, (args, kwargs))
        if not accumulates or written:
            return self._approximated(op, super().compute(op, args, kwargs, written))
        # Exact terms still give an inexact sum, whose error grows with the square root of their number. It is
        # relative to the terms where they cancel, and to the result where they do not.
        terms = _terms(op, args, kwargs)
        self.longest_sum = max(self.longest_sum, terms)
        eps, growth = torch.finfo(torch.float32).eps, math.sqrt(terms)
        args = [self._perturbed(value, eps * max(1.0, growth / 8)) if _is_double(value) else value for value in args]
        return tree_map(lambda x: self._perturbed(x, eps * growth / 2) if _is_double(x) else x, op(*args, **kwargs))

    def _approximated(self, op: Any, result: Any) -> Any:
        name, first = str(op_name(op)), result[0] if isinstance(result, tuple) else result
        if name.removeprefix("aten::").rstrip("_") in _APPROXIMATED and _is_double(first) and first.numel():
            size = first.flatten()[:: first.numel() // _PART | 1].abs()
            typical = float(size[(size > 0) & (size < math.inf)].median().nan_to_num()) * torch.finfo(torch.float32).eps
            first += (self._perturbed(torch.ones_like(first), 1.0) - 1) * (first != 0) * 2 * min(typical, 1e-7)
        elif self._gain != 1 and name.startswith("quantized::") and getattr(first, "is_quantized", False):
            # Which of its elements lay at the edge between two levels cannot be seen from outside.
            steps = (self._perturbed(torch.ones(first.shape, dtype=torch.float64), 1.0) - 1).sign()
            moved = (first.dequantize() + first.q_scale() * steps).float()
            return torch.quantize_per_tensor(moved, first.q_scale(), first.q_zero_point(), first.dtype)
        return result

    def _rounded(self, tensor: torch.Tensor) -> torch.Tensor:
        if all(torch.equal(part.to(self._dtype).double(), part) for part in in_parts(tensor, tensor)):
            return tensor
        result = torch.empty_like(tensor)
        for part, into in zip(in_parts(tensor, tensor), in_parts(result, tensor), strict=True):
            rounded = self._perturbed(part, torch.finfo(self._dtype).eps / 2)
            rounded = rounded.to(self._dtype) if self._gain == 1 else rounded
            torch.where((part.to(self._dtype) != part) & (rounded.abs() < math.inf), rounded.double(), part, out=into)
        return result

    def _perturbed(self, tensor: torch.Tensor, size: float) -> torch.Tensor:
        result = torch.empty_like(tensor)
        for part, into in zip(in_parts(tensor, tensor), in_parts(result, tensor), strict=True):
            noise = self._noise.fill(torch.empty_like(part, dtype=torch.float32), -size, size)
            into.copy_(noise).mul_(self._gain).add_(1).mul_(part)
        return result


class FillingEmpty(_WatchingSteps):
    """Uninitialised memory holds `junk`. Left alone, it often holds the same in two runs."""

    def __init__(self, junk: int) -> None:
        super().__init__()
        self._junk = junk
        self.ops = set[str]()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = str(op_name(op)).removeprefix("aten::")
        kept = args[0].numel() if name in ("resize_", "resize_as_") else 0
        result = op(*args, **(kwargs or {}))
        self.watch(op, args, kwargs or {}, result)
        self.ops.add(str(op_name(op)))
        if name in _UNINITIALISED and result.layout == torch.strided and not result.is_quantized:
            result.fill_(self._junk)
        elif name in ("resize_", "resize_as_") and result.is_contiguous():
            result.view(-1)[kept:] = self._junk
        return result


def in_parts(tensor: torch.Tensor, like: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Views that fit the cache, cut as suits the layout of `like`. Temporaries the size of a weight are slow."""
    most = _PART if like.is_cpu else _GPU_PART
    if like.numel() <= most:
        return (tensor,)
    dim = max(range(like.dim()), key=lambda dim: (like.shape[dim] > 1, like.stride(dim)))
    return tensor.split(max(1, most * like.shape[dim] // like.numel()), dim)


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
