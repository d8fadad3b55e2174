"""The time that `check_kernel` takes on Liger-Kernel, with gradients: `python -m benchmarks.check_liger [NAME ...]`.

It needs a GPU and liger-kernel. Each check has an empty Triton cache. Beside its time stands that of one call of the
kernel, forward and backward, from another empty cache. The first check also waits for the worker to import Liger.
"""

import argparse
import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from unittest.mock import patch

import torch
import torch.nn.functional as F
from liger_kernel.transformers import functional as liger

from layer_tests import check_kernel

EPS, GROUPS = 1e-6, 4


@dataclass(frozen=True)
class Operation:
    kernel: Callable[..., torch.Tensor]
    reference: Callable[..., torch.Tensor]
    shapes: list[tuple[int, ...]]
    writes: tuple[int | str, ...] = ()
    """What Liger reuses on purpose."""
    has_targets: bool = False

    def inputs(self) -> list[torch.Tensor]:
        torch.manual_seed(0)
        floats = [torch.randn(shape, device="cuda", requires_grad=True) for shape in self.shapes]
        return floats + [torch.randint(floats[0].shape[1], floats[0].shape[:1], device="cuda")] * self.has_targets


OPERATIONS = {
    "rms_norm": Operation(
        lambda x, weight: liger.liger_rms_norm(x, weight, EPS),
        lambda x, weight: F.rms_norm(x, x.shape[-1:], weight, EPS),
        [(64, 512), (512,)],
        ("grad_output",),
    ),
    "layer_norm": Operation(
        lambda x, weight, bias: liger.liger_layer_norm(x, weight, bias, EPS),
        lambda x, weight, bias: F.layer_norm(x, x.shape[-1:], weight, bias, EPS),
        [(64, 512), (512,), (512,)],
    ),
    "group_norm": Operation(
        lambda x, weight, bias: liger.liger_group_norm(x, weight, bias, x.shape[1], GROUPS, EPS),
        lambda x, weight, bias: F.group_norm(x, GROUPS, weight, bias, EPS),
        [(8, 32, 64), (32,), (32,)],
    ),
    "softmax": Operation(liger.liger_softmax, lambda x: x.softmax(-1), [(64, 512)]),
    "swiglu": Operation(liger.liger_swiglu, lambda a, b: F.silu(a) * b.view_as(a), [(64, 512)] * 2, (0, 1)),
    "cross_entropy": Operation(liger.liger_cross_entropy, F.cross_entropy, [(64, 512)], (0,), has_targets=True),
}


@contextlib.contextmanager
def cold_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, TRITON_CACHE_DIR=cache):
        yield


def check(name: str) -> None:
    operation = OPERATIONS[name]
    inputs, start = operation.inputs(), time.perf_counter()
    with cold_cache():
        operation.kernel(*(each.clone() for each in inputs)).square().sum().backward()
        torch.cuda.synchronize()
    called = time.perf_counter()
    with cold_cache():
        report = check_kernel(operation.kernel, operation.reference, inputs, writes=operation.writes)
    print(f"{name}: a call takes {called - start:.1f} s, and the check {time.perf_counter() - called:.1f} s.")
    print(report, end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.check_liger", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(OPERATIONS)}")
    options = parser.parse_args()
    if unknown := set(options.names) - OPERATIONS.keys():
        parser.error(f"there is no operation {min(unknown)!r}")
    for name in options.names or OPERATIONS:
        check(name)


if __name__ == "__main__":
    main()
