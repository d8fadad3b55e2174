"""Times the norms, softmax, `mul=` and rope beside their peers: `python -m benchmarks.kernel_rows`.

Liger is timed if liger-kernel is installed. Times are by the host's clock, so they include each peer's Python.
"""

import argparse
import importlib.util
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import custom_ops
from benchmarks.kernel_report import markdown
from benchmarks.kernel_speed import Replay, medians

ROWS, WIDTH = 16384, 4096
WIDTHS = (128, 197, 256, 512, 1000, 2048, 4097, 8192, 16384, 32768, 50257, 65536, 131072)
HEAD = 128
EPS = 1e-6

Call = Callable[..., Any]
Shapes = list[tuple[int, ...]]


@dataclass(frozen=True)
class Operation:
    name: str
    shapes: Callable[[int, int], Shapes]
    ours: Call
    eager: Call
    liger: Callable[..., Any]
    """Takes liger_kernel.transformers.functional first."""
    passes: tuple[float, float]
    """How many tensors of rows × width have to be moved: forward, and with the backward pass."""
    constants: int = 0
    """How many of the last inputs need no gradient."""


def turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]


def heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2)


OPERATIONS = [
    Operation(
        "rms_norm",
        lambda rows, width: [(rows, width), (width,)],
        lambda x, weight: custom_ops.rms_norm(x, weight.shape, weight, EPS),
        lambda x, weight: F.rms_norm(x, weight.shape, weight, EPS),
        lambda liger, x, weight: liger.liger_rms_norm(x, weight, EPS),
        (2, 5),
    ),
    Operation(
        "layer_norm",
        lambda rows, width: [(rows, width), (width,), (width,)],
        lambda x, weight, bias: custom_ops.layer_norm(x, weight.shape, weight, bias, EPS),
        lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias, EPS),
        lambda liger, x, weight, bias: liger.liger_layer_norm(x, weight, bias, EPS),
        (2, 5),
    ),
    Operation(
        "softmax",
        lambda rows, width: [(rows, width)],
        lambda x: custom_ops.softmax(x, -1),
        lambda x: torch.softmax(x, -1),
        lambda liger, x: liger.liger_softmax(x),
        (2, 5),
    ),
    Operation(
        "silu with mul=",
        lambda rows, width: [(rows, width)] * 2,
        lambda x, y: custom_ops.silu(x, mul=y),
        lambda x, y: F.silu(x) * y,
        lambda liger, x, y: liger.liger_swiglu(x, y),
        (3, 8),
    ),
    Operation(
        "gelu tanh with mul=",
        lambda rows, width: [(rows, width)] * 2,
        lambda x, y: custom_ops.gelu(x, "tanh", mul=y),
        lambda x, y: F.gelu(x, approximate="tanh") * y,
        lambda liger, x, y: liger.liger_geglu(x, y),
        (3, 8),
    ),
    Operation(
        "rms_norm with add=",
        lambda rows, width: [(rows, width), (rows, width), (width,)],
        lambda x, y, weight: custom_ops.rms_norm(x, weight.shape, weight, EPS, add=y),
        lambda x, y, weight: (F.rms_norm(total := x + y, weight.shape, weight, EPS), total),
        lambda liger, x, y, weight: liger.liger_fused_add_rms_norm(x, y, weight, EPS),
        (4, 8),
    ),
    Operation(
        "rope",
        lambda rows, width: (
            [(8, rows // 8, width // HEAD // share, HEAD) for share in (1, 4)] + [(1, rows // 8, HEAD)] * 2
        ),
        lambda q, k, cos, sin: custom_ops.rope(heads(q), heads(k), cos, sin),
        lambda q, k, cos, sin: (turned(heads(q), cos, sin), turned(heads(k), cos, sin)),
        lambda liger, q, k, cos, sin: liger.liger_rope(heads(q), heads(k), cos, sin),
        (2.5, 5),
        constants=2,
    ),
]


def operands(operation: Operation, rows: int, width: int, dtype: torch.dtype) -> list[Tensor]:
    torch.manual_seed(0)
    tensors = [torch.randn(shape, device="cuda", dtype=dtype) for shape in operation.shapes(rows, width)]
    if operation.constants:  # the angles of a real model, whose halves are equal, as Liger assumes
        angles = tensors[-1][..., : HEAD // 2].repeat(1, 1, 2)
        tensors[-2:] = angles.cos(), angles.sin()
    return tensors


def as_list(result: Any) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)


def prepared(operation: Operation, call: Call, tensors: list[Tensor], backward: bool) -> Callable[[], list[Tensor]]:
    """On tensors of its own, since Liger writes into some."""
    tensors = [each.clone() for each in tensors]
    if not backward:
        return lambda: call(*tensors)
    torch.manual_seed(1)
    grads = [torch.randn_like(each) for each in as_list(operation.ours(*tensors))]
    leaves = [each.requires_grad_() for each in tensors[: len(tensors) - operation.constants]]
    return lambda: torch.autograd.grad(call(*tensors), leaves, grads)


def by_the_host(call: Callable[[], Any], count: int) -> float:
    call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / count


def timed(calls: dict[str, Callable[[], Any]], count: int, rounds: int) -> dict[str, float]:
    expected = as_list(calls["eager"]())
    for name in calls.keys() - {"eager", "copy"}:
        for got, each in zip(as_list(calls[name]()), expected, strict=True):
            if not (got - each).float().norm() <= 0.02 * each.float().norm():
                sys.exit(f"{name} differs from eager on a result of shape {tuple(each.shape)}")
    return medians({name: partial(by_the_host, call, count) for name, call in calls.items()}, rounds)


def beside_peers(peers: list[str], dtype: torch.dtype) -> str:
    lines = []
    source, target = torch.randn(2, ROWS, WIDTH, device="cuda", dtype=dtype)
    for backward in (False, True):
        for operation in OPERATIONS:
            contenders = {"custom_ops": operation.ours, "eager": operation.eager}
            if "torch.compile" in peers:
                contenders["torch.compile"] = torch.compile(operation.eager, dynamic=False, fullgraph=True)
            if "Liger" in peers:
                contenders["Liger"] = partial(
                    operation.liger, importlib.import_module("liger_kernel.transformers.functional")
                )
            tensors = operands(operation, ROWS, WIDTH, dtype)
            calls = {name: prepared(operation, call, tensors, backward) for name, call in contenders.items()}
            times = timed({**calls, "copy": lambda: target.copy_(source)}, 50, 7)
            limit, ours = times.pop("copy") / 2 * operation.passes[backward], times.pop("custom_ops")
            name = operation.name + ", with backward" * backward
            figures = [f"{each:.1f}" for each in (ours, *(times[peer] for peer in ("eager", *peers)))]
            lines.append([name, *figures, f"{min(times.values()) / ours:.2f}", f"{limit / ours:.0%}"])
    return markdown([f"{ROWS} × {WIDTH}", "custom_ops, µs", "eager", *peers, "× best peer", "of the limit"], lines)


def in_a_graph(operation: Operation, call: Call, tensors: list[Tensor], backward: bool) -> Callable[[], float]:
    grad = torch.randn_like(tensors[0])

    def both(*tensors: Tensor) -> Any:
        leaves = [each.detach().requires_grad_() for each in tensors]
        return torch.autograd.grad(call(*leaves), leaves, grad)

    return Replay(both if backward else call, [tuple(tensors)], 1 << 27).microseconds


def over_widths(dtype: torch.dtype, elements: int, graph: bool) -> str:
    """Our speed as a multiple of eager's: forward, and with the backward pass."""
    lines, count = [], 12 if elements > 1 else 100
    for width in WIDTHS:
        cells = []
        for operation in OPERATIONS[:3]:
            tensors = operands(operation, max(1, elements // width), width, dtype)
            sides = {"custom_ops": operation.ours, "eager": operation.eager}
            ratios = []
            for backward in (False, True):
                if graph:
                    times = medians(
                        {name: in_a_graph(operation, call, tensors, backward) for name, call in sides.items()}, 3
                    )
                else:
                    times = timed(
                        {name: prepared(operation, call, tensors, backward) for name, call in sides.items()}, count, 5
                    )
                ratios.append(f"{times['eager'] / times['custom_ops']:.2f}")
            cells.append("; ".join(ratios))
        lines.append([str(width), *cells])
    title = f"{elements >> 20} Mi elements" if elements > 1 else "one row"
    return markdown([title + ", in a CUDA graph" * graph, *(each.name for each in OPERATIONS[:3])], lines)


def main() -> None:
    known = ["torch.compile", "Liger"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernel_rows", description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=known, default=known, help="beside eager")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--only", choices=["peers", "widths"], help="only the first table, or only the others")
    options = parser.parse_args()
    try:
        custom_ops.load()
    except custom_ops.UnavailableError as error:
        parser.error(str(error))
    if "Liger" in options.peers and importlib.util.find_spec("liger_kernel") is None:
        print("Liger is left out: pip install liger-kernel", file=sys.stderr)
        options.peers = [peer for peer in options.peers if peer != "Liger"]

    dtype = getattr(torch, options.dtype)
    # Waking autograd's thread can take longer than a kernel, and a model pays for that once in a whole step.
    torch.autograd.set_multithreading_enabled(False)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {options.dtype}\n")
    if options.only != "widths":
        print(beside_peers(options.peers, dtype), flush=True)
    if options.only != "peers":
        for elements, graph in [(ROWS * WIDTH, False), (1 << 20, True), (1, False), (1, True)]:
            print(over_widths(dtype, elements, graph), flush=True)


if __name__ == "__main__":
    main()
