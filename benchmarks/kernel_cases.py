"""What benchmarks/kernel_speed.py times: each case's tensors, and how each contender computes it."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import custom_ops

SIZES = (1001 * 1024, 4093 * 1024, 65521 * 1024)
SIDE = 8192
STEP = 2**-10  # keeps the longest range inside float16

Call = Callable[..., Tensor]

# name: (ours, torch's own)
ACTIVATIONS: dict[str, tuple[Call, Call]] = {
    **{name: (getattr(custom_ops, name), getattr(F, name)) for name in ("relu", "leaky_relu", "celu", "elu", "gelu")},
    "gelu tanh": (partial(custom_ops.gelu, approximate="tanh"), partial(F.gelu, approximate="tanh")),
    **{name: (getattr(custom_ops, name), getattr(F, name)) for name in ("silu", "mish", "softplus")},
}


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    dtype: torch.dtype
    elements: int
    streams: float  # how many tensors of that many elements have to be read or written
    make: Callable[[], tuple[Tensor, ...]]
    ours: Call
    eager: Call
    flag_gems: Call | None
    compiled: Call | None  # what torch.compile is given
    block: Callable[[], AbstractContextManager[Any]] = nullcontext  # what `ours` runs inside
    backward: bool = False  # whether the last tensor is the result's gradient, and the backward pass is timed too

    @property
    def moved_bytes(self) -> int:
        return int(self.streams * self.elements * self.dtype.itemsize)


def gems(module: str) -> Any:
    return importlib.import_module(f"flag_gems.{module}")


def contiguous_cases(dtype: torch.dtype, size: int) -> Iterator[Case]:
    def case(name: str, tensors: int, streams: int, ours: Call, eager: Call, flag_gems: Call) -> Case:
        def make() -> tuple[Tensor, ...]:
            return tuple(torch.randn(size, dtype=dtype, device="cuda") for _ in range(tensors))

        return Case("contiguous", name, dtype, size, streams, make, ours, eager, flag_gems, eager)

    yield case("relu", 1, 2, custom_ops.relu, lambda x: F.relu(x), lambda x: gems("ops.relu").relu(x))
    yield case(
        "leaky_relu",
        1,
        2,
        custom_ops.leaky_relu,
        lambda x: F.leaky_relu(x),
        lambda x: gems("experimental_ops.leaky_relu").leaky_relu(x),
    )
    yield case("celu", 1, 2, custom_ops.celu, lambda x: F.celu(x), lambda x: gems("ops.celu").celu(x))
    yield case("add", 2, 3, custom_ops.vector_add, lambda a, b: a + b, lambda a, b: gems("ops.add").add(a, b))
    yield case(
        "fill",
        1,
        1,
        lambda x: custom_ops.fill_(x, 1.5),
        lambda x: x.fill_(1.5),
        lambda x: gems("ops.fill").fill_scalar_(x, 1.5),
    )
    yield case(
        "arange",
        0,
        1,
        lambda: custom_ops.arange(0, size * STEP, STEP, dtype),
        lambda: torch.arange(0, size * STEP, STEP, dtype=dtype, device="cuda"),
        lambda: gems("ops.arange").arange_start(0, size * STEP, STEP, dtype=dtype),
    )


def square_case(group: str, name: str, dtype: torch.dtype, streams: int, ours: Call, eager: Call, *shapes: int) -> Case:
    """Each of `shapes` is a tensor's number of dimensions: 2 for a square matrix, 1 for a bias."""

    def make() -> tuple[Tensor, ...]:
        return tuple(torch.randn([SIDE] * rank, dtype=dtype, device="cuda") for rank in shapes)

    return Case(group, name, dtype, SIDE * SIDE, streams, make, ours, eager, None, lambda *tensors: eager(*tensors))


def activation_cases(dtype: torch.dtype) -> Iterator[Case]:
    for name, (ours, eager) in list(ACTIVATIONS.items())[3:]:  # the first three are among the contiguous cases
        yield square_case("activation", name, dtype, 2, ours, eager, 2)


def fused_case(name: str, added: str, dtype: torch.dtype) -> Case:
    ours, eager = ACTIVATIONS[name]
    rank = {"bias": 1, "residual": 2}[added]
    calls = (lambda a, b: ours(a, add=b), lambda a, b: eager(a + b))
    return square_case("with add=", f"{name}, {added}", dtype, 1 + rank, *calls, 2, rank)


def training_cases(dtype: torch.dtype) -> Iterator[Case]:
    for name, (ours, eager) in ACTIVATIONS.items():
        case = replace(square_case("forward and backward", name, dtype, 5, ours, eager, 2, 2), backward=True)
        yield case
        if name in ("relu", "leaky_relu", "celu", "gelu"):
            yield replace(case, name=f"{name}, under use_custom_ops", ours=eager, block=custom_ops.use_custom_ops)


def gelu_layout_cases(dtype: torch.dtype) -> Iterator[Case]:
    """The newer activations share their kernels for the rare layouts."""
    for case in layout_cases(dtype):
        if case.name in ("transposed", "sliced rows", "sliced rows, misaligned"):
            yield replace(
                case,
                name=f"gelu, {case.name}",
                ours=custom_ops.gelu_,
                eager=lambda out, src: torch.ops.aten.gelu.out(src, out=out),
                flag_gems=None,
                compiled=lambda out, src: out.copy_(F.gelu(src)),
            )


def layout_cases(dtype: torch.dtype) -> Iterator[Case]:
    new = partial(torch.randn, dtype=dtype, device="cuda")
    n, image = SIDE, (16, 3, 1024, 1365)

    def relu(name: str, make_src: Callable[[], Tensor], make_out: Callable[[], Tensor] | None = None) -> Case:
        def make() -> tuple[Tensor, ...]:
            src = make_src()
            return make_out() if make_out else new(src.shape), src

        src = make_src()
        return Case(
            "layout",
            name,
            dtype,
            src.numel(),
            1 if 0 in src.stride() else 2,
            make,
            custom_ops.relu_,
            lambda out, src: torch.clamp_min(src, 0, out=out),  # relu's kernel; its own `out` form makes a copy
            lambda out, src: gems("ops.relu").relu_forward(src, out0=out),
            lambda out, src: out.copy_(F.relu(src)),
        )

    def fill(name: str, make_out: Callable[[], Tensor]) -> Case:
        plain = next(case for case in contiguous_cases(dtype, make_out().numel()) if case.name == "fill")
        return replace(plain, group="layout", name=name, make=lambda: (make_out(),))

    yield relu("transposed", lambda: new(n, n).t())
    yield relu("transposed, odd sides", lambda: new(n - 1, n + 1).t())
    yield relu("permuted", lambda: new(256, 512, 512).permute(2, 0, 1))
    yield relu("from channels-last", lambda: new(64, 128, 128, 64).permute(0, 3, 1, 2))
    yield relu("to channels-last", lambda: new(64, 64, 128, 128).permute(0, 2, 3, 1))
    yield relu("from channels-last, 16 channels", lambda: new(64, 256, 256, 16).permute(0, 3, 1, 2))
    yield relu("from channels-last, 3 channels", lambda: new(image).contiguous(memory_format=torch.channels_last))
    yield relu("sliced rows", lambda: new(n, n + 64)[:, :n])
    yield relu("sliced rows, misaligned", lambda: new(n, n + 3)[:, 1 : n + 1])
    yield relu("every second column", lambda: new(n, 2 * n)[:, ::2])
    yield relu("every third column", lambda: new(n, 3 * n)[:, ::3])
    yield relu("offset by one", lambda: new(n * n + 1)[1:])
    yield relu("offset by one and three", lambda: new(n * n + 1)[1:], lambda: new(n * n + 3)[3:])
    yield relu("broadcast row", lambda: new(n).expand(n, n))
    yield relu("broadcast column", lambda: new(n, 1).expand(n, n))
    yield fill("fill of sliced rows", lambda: new(n, n + 64)[:, 64:])
    yield fill("fill of misaligned rows", lambda: new(n, n + 3)[:, 1 : n + 1])


def chain_case(dtype: torch.dtype, size: int) -> Case:
    """Ours between torch's own kernels, each reading what the one before wrote, as in a model."""
    return replace(
        next(contiguous_cases(dtype, size)),
        group="chain",
        name="neg, relu, add, neg",
        streams=9,
        ours=lambda x: -custom_ops.vector_add(custom_ops.relu(-x), x),
        eager=lambda x: -(F.relu(-x) + x),
        flag_gems=None,
        compiled=None,  # it would fuse the four into one
    )


def all_cases() -> Iterator[Case]:
    dtypes = (torch.float16, torch.float32)
    for size in SIZES:
        for dtype in dtypes:
            yield from contiguous_cases(dtype, size)
    for dtype in dtypes:
        yield from layout_cases(dtype)
        yield from gelu_layout_cases(dtype)
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        yield from activation_cases(dtype)
    for name in ("relu", "celu", "gelu", "silu"):
        for added in ("residual", "bias"):
            yield fused_case(name, added, torch.float16)
    yield from training_cases(torch.float16)
    for size in SIZES:
        yield chain_case(torch.float16, size)


def host_calls() -> dict[str, tuple[Callable[[], Any], Callable[[], Any]]]:
    """Our call and eager's, on tensors so small that the host is what they wait for."""
    x, y, out = (torch.randn(1024, device="cuda") for _ in range(3))
    leaf = x.clone().requires_grad_()
    add, leaky_relu = custom_ops.prepare_vector_add(out, x, y), custom_ops.prepare_leaky_relu(out, x)
    return {
        "relu": (lambda: custom_ops.relu(x), lambda: torch.relu(x)),
        "leaky_relu": (lambda: custom_ops.leaky_relu(x), lambda: F.leaky_relu(x)),
        "celu": (lambda: custom_ops.celu(x), lambda: torch.celu(x)),
        "gelu": (lambda: custom_ops.gelu(x), lambda: F.gelu(x)),
        "gelu, forward and backward": (
            lambda: torch.autograd.grad(custom_ops.gelu(leaf), leaf, y),
            lambda: torch.autograd.grad(F.gelu(leaf), leaf, y),
        ),
        "add": (lambda: custom_ops.vector_add(x, y), lambda: x + y),
        "fill": (lambda: custom_ops.fill(x, 1.5), lambda: torch.full_like(x, 1.5)),
        "arange": (lambda: custom_ops.arange(0, 1024, 1), lambda: torch.arange(0, 1024, 1, device=x.device)),
        "fill_, beside Tensor.fill_": (lambda: custom_ops.fill_(out, 1.5), lambda: out.fill_(1.5)),
        "prepared leaky_relu": (lambda: leaky_relu.run(), lambda: F.leaky_relu(x)),
        "prepared add": (lambda: add.run(), lambda: x + y),
        "prepared add, beside add(out=)": (lambda: add.run(), lambda: torch.add(x, y, out=out)),
    }
