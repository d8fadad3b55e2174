"""Runs in the module's own dtypes, with some values moved a little. They show what each output element depends on."""

import math
from dataclasses import replace
from typing import Any

import torch

from layer_tests.engine.reference.eager import Fresh, Where, by_place, minus, outputs_under
from layer_tests.engine.reference.noise import Noise
from layer_tests.engine.reference.rounding import HALVES, in_parts, narrowed_to
from layer_tests.support.torch_private import DispatchMode, op_name

_NUDGE = 2.0**-9
_SAMPLE = 1 << 14
_CAST_RUNS = 8
# These hand on what they are given, up to rounding. Any other operation may be approximated.
_EXACT = {
    *("add", "sub", "rsub", "mul", "div", "neg", "abs", "sqrt", "rsqrt", "reciprocal", "addcmul", "addcdiv", "lerp"),
    *("relu", "leaky_relu", "hardtanh", "clamp", "clamp_min", "clamp_max", "where", "masked_fill", "dropout"),
    *("max", "min", "amax", "amin", "maximum", "minimum", "topk", "sort", "max_pool2d_with_indices"),
    *("clone", "copy", "_to_copy", "_unsafe_view", "cat", "stack", "repeat", "flip", "roll", "tril", "triu"),
    *("index", "index_select", "index_put", "gather", "scatter", "constant_pad_nd", "pixel_shuffle"),
    *("reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d"),
    *("full", "full_like", "ones", "ones_like", "new_full", "new_ones", "fill", "scalar_tensor"),
    *("arange", "linspace", "logspace", "eye"),
    *("native_layer_norm", "native_group_norm", "native_batch_norm", "_native_batch_norm_legit"),
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_linear1d", "upsample_bilinear2d", "upsample_bicubic2d"),
}
_SUMS = {"sum", "mean", "avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"}
# As a share of a sum, each of its terms can lose this much of what an approximation may.
_OF_A_TERM = 2e-5


def find_signal(fresh: Fresh) -> dict[Where, torch.Tensor]:
    """The size of each element without any constant offset: 0.7 for `softplus(0) + 3000`.

    The inputs, and each result that a device may approximate, move by a small share. An offset does not.
    """

    offsets: list[list[float | None]] = []

    def run(seed: int, sign: int) -> dict[Where, torch.Tensor]:
        mode, workload = _Nudging(seed, sign), fresh()
        offsets[:] = offsets or [list(map(_offset_of_input, call.tensors)) for call in workload.calls]
        pairs = zip(workload.calls, offsets, strict=True)
        calls = tuple(call.with_tensors(map(mode.nudged_input, call.tensors, own)) for call, own in pairs)
        return by_place(outputs_under(lambda: replace(workload, calls=calls), mode))

    up, found = run(0, 1), dict[Where, torch.Tensor]()
    for seed, sign in ((0, -1), (1, 1), (2, -1)):
        for where, tensor in run(seed, sign).items():
            if where in up and (moved := minus(tensor, up[where])) is not None:
                moved.abs_().div_(2 * _NUDGE)
                found[where] = torch.maximum(found.get(where, moved), moved, out=moved)
    return found


def find_recast(fresh: Fresh) -> dict[Where, torch.Tensor]:
    """How far each element can move if casts to 16 bits round to the other neighbour, or are left out.

    OpenVINO does both. An element that hangs on one cast value moves equally far in each run, and gets little more than
    that. One that sums many moves by chance, and gets a wide margin.
    """
    plain, moves = by_place(outputs_under(fresh, _Recasting(0, 0))), dict[Where, list[torch.Tensor]]()
    for seed, sign in [(0, 1), (0, -1), *((seed, None) for seed in range(_CAST_RUNS))]:
        for where, tensor in by_place(outputs_under(fresh, _Recasting(seed, sign))).items():
            if where in plain and (moved := minus(tensor, plain[where])) is not None:
                largest, total, squares = moves.setdefault(where, [torch.zeros_like(moved) for _ in range(3)])
                torch.maximum(largest, moved.abs_(), out=largest)
                if sign is None:
                    total.add_(moved, alpha=1 / _CAST_RUNS)
                    squares.addcmul_(moved, moved, value=1 / _CAST_RUNS)
    return {
        where: 1.5 * largest + 8 * (squares - mean.square()).clamp(min=0).sqrt()
        for where, (largest, mean, squares) in moves.items()
    }


class _Nudging(DispatchMode):
    def __init__(self, seed: int, sign: int) -> None:
        super().__init__()
        self._noise, self._share = Noise(0x51ED270B + seed), sign * _NUDGE

    def nudged_input(self, tensor: torch.Tensor, offset: float | None) -> torch.Tensor:
        return tensor if offset is None else self._nudged(tensor.clone(), offset=offset)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = op(*args, **(kwargs or {})), str(op_name(op)).removeprefix("aten::").rstrip("_")
        if op_name(op) is None or op.is_view or torch.Tag.inplace_view in op.tags or name in _EXACT:
            return result
        for tensor in filter(_can_nudge, result if isinstance(result, tuple | list) else [result]):
            if name in _SUMS:
                self._nudged(tensor, share=min(1.0, _OF_A_TERM * args[0].numel() / tensor.numel()))
            elif name == "addmm":
                self._nudged(tensor, offset=args[0])
            elif name == "convolution" and args[2] is not None:
                self._nudged(tensor, offset=args[2].view(-1, *[1] * (tensor.dim() - 2)))
            else:
                # An approximation is off by a share of the usual result, even where its own is tiny.
                self._nudged(tensor, least=float(_sample(tensor).abs().median().nan_to_num()))
        return result

    def _nudged(self, tensor: torch.Tensor, offset: Any = 0.0, least: float = 0.0, share: float = 1.0) -> torch.Tensor:
        offsets = torch.as_tensor(offset, dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
        for part, constant in zip(in_parts(tensor, tensor), in_parts(offsets, tensor), strict=True):
            noise = self._noise.fill(part.new_empty(part.shape, dtype=torch.float32), -1, 1)
            size = (part - constant).abs().nan_to_num_(0.0, 0.0).add_(least).mul_(part != 0)
            part.addcmul_(size, noise.add_(noise.sign(), alpha=0.5).to(part), value=self._share * share)
        return tensor


class _Recasting(DispatchMode):
    """Each value that is cast to 16 bits lands a step further from zero (1), nearer (-1), or either at random."""

    def __init__(self, seed: int, sign: int | None) -> None:
        super().__init__()
        self._noise, self._sign = Noise(seed), sign

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if self._sign == 0 or narrowed_to(op, args, kwargs or {}) not in HALVES or bool((result == args[0]).all()):
            return result
        coins = self._noise.fill(result.new_empty(result.shape, dtype=torch.float32), 0, 1)
        outward = coins < {1: 1.0, -1: 0.0, None: 0.5}[self._sign]
        moved = result.nextafter(torch.where(outward, result * math.inf, 0.0))
        return moved.where(moved.isfinite() & result.isfinite() & (args[0] != 0), result)


def _offset_of_input(tensor: torch.Tensor) -> float | None:
    """An input can have an offset too. Whole numbers may be labels or a mask, and are not moved."""
    if not _can_nudge(tensor) or torch.equal(sample := _sample(tensor), sample.round()):
        return None
    return float(sample.median())


def _can_nudge(value: Any) -> bool:
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested
    return is_dense and value.dtype in (torch.float32, torch.float64, *HALVES) and value.numel() > 0


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    """Of its finite elements that are not zero."""
    values = tensor.flatten()[:: tensor.numel() // _SAMPLE | 1].double()
    return values[values.isfinite() & (values != 0)]
