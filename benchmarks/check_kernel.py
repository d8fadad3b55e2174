"""The time of `check_kernel` on small kernels, beside that of one `check` in the same process.

python benchmarks/check_kernel.py [cpu | cuda]
"""

import sys
import time

import torch
import torch.nn.functional as F

import layer_tests

KERNELS = {
    "silu": (lambda x: x * x.sigmoid(), F.silu, [(1024,)]),
    "softmax": (lambda x: x.log_softmax(1).exp(), lambda x: x.softmax(1), [(16, 64)]),
    "matmul": (lambda a, b: (b.T @ a.T).T, torch.mm, [(32, 32), (32, 32)]),
}


def main(device: str = "cpu") -> None:
    start = time.perf_counter()
    layer_tests.check(torch.nn.ReLU(), (torch.ones(4),)).raise_for_status()
    print(f"a first check of ReLU on OpenVINO, with the worker's start: {time.perf_counter() - start:.1f} s")
    torch.manual_seed(0)
    for name, (kernel, reference, shapes) in KERNELS.items():
        inputs = [torch.randn(shape, device=device) for shape in shapes]
        start = time.perf_counter()
        report = layer_tests.check_kernel(kernel, reference, inputs)
        print(f"{name}: {time.perf_counter() - start:.1f} s. {report}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
