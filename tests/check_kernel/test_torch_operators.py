"""Torch's own operators are sound, so each must pass as a kernel."""

import pytest
import torch
import torch.nn.functional as F

from layer_tests import check_kernel

OPERATORS = {
    "add": (torch.ops.aten.add.Tensor, [(8, 64), (64,)]),
    "gelu": (F.gelu, [(256,)]),
    "cumsum": (lambda x: x.cumsum(0), [(256,)]),
    "sum": (torch.sum, [(8, 64)]),
    "max": (lambda x: x.max(1), [(8, 64)]),
    "sort": (torch.sort, [(256,)]),
    "softmax": (lambda x: x.softmax(1), [(8, 64)]),
    "layer_norm": (lambda x, weight: F.layer_norm(x, weight.shape, weight), [(8, 64), (64,)]),
    "linear": (F.linear, [(8, 32), (16, 32), (16,)]),
    "conv1d": (F.conv1d, [(2, 4, 32), (8, 4, 3)]),
}
QUICK = {("add", "float16"), ("gelu", "float32")}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=[pytest.mark.slow] * ((name, dtype) not in QUICK))
        for name in OPERATORS
        for dtype in ("float32", "float16")
    ],
)
def test_it_passes(name, dtype, device):
    """In float32, with its gradients."""
    (operator, shapes), generator = OPERATORS[name], torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).to(device, getattr(torch, dtype)) for shape in shapes]
    report = check_kernel(operator, operator, [x.requires_grad_(dtype == "float32") for x in inputs])
    report.raise_for_status()
    assert len(report.passed) > 40
    assert not report.refused
