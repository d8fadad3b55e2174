"""Every operation under `check_kernel`: sizes, layouts, special values, guard bands, streams and gradients.

A check starts a worker, so the host runs one of each kind, and a GPU runs them all.
"""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import custom_ops
from custom_ops import _native
from custom_ops._table import ACTIVATIONS

CALLS = {
    **{each.name: (each.name, {}) for each in ACTIVATIONS},
    "gelu_tanh": ("gelu", {"approximate": "tanh"}),
}


def on_devices(names, emulated, slow=False):
    """Parametrizes `name` and the fixture `device`. Only the emulation can be `slow`."""
    rows = [
        pytest.param(emulated, "emulated", marks=[pytest.mark.slow] * slow),
        *[pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in names],
    ]
    return pytest.mark.parametrize(("name", "device"), rows, indirect=["device"])


@pytest.fixture
def check(device, assert_kernel_matches):
    library = _native.kernels.__file__

    def check(kernel, reference, *inputs, may_refuse=(), **options):
        def in_the_worker(*arguments):
            if device != _native.DEVICE:
                _native.kernels, _native.DEVICE = _native.import_library(library), device
            return kernel(*arguments)

        report = assert_kernel_matches(in_the_worker, reference, *inputs, **options)
        # A refusal is no failure to `check_kernel`, but ours promise to take whatever torch does.
        assert not {case: why for case, why in report.refused.items() if not any(each in why for each in may_refuse)}
        assert len(report.passed) > 30

    return check


def both(name):
    function, keywords = CALLS[name]
    return partial(getattr(custom_ops, function), **keywords), partial(getattr(F, function), **keywords)


@on_devices(CALLS, emulated="gelu")
def test_an_activation_and_its_gradient(check, device, name):
    check(*both(name), torch.randn(1000, device=device, requires_grad=True))


@on_devices(CALLS, emulated="softplus", slow=True)
def test_an_activation_with_a_bias(check, device, name):
    ours, torchs = both(name)
    x, bias = (torch.randn(shape, dtype=torch.float16, device=device, requires_grad=True) for shape in [(9, 64), 64])
    check(lambda x, bias: ours(x, add=bias), lambda x, bias: torchs(x + bias), x, bias)


@on_devices(CALLS, emulated="mish", slow=True)
def test_an_activation_with_a_residual_into_a_given_tensor(check, device, name):
    function, keywords = CALLS[name]
    write, torchs = partial(getattr(custom_ops, f"{function}_"), **keywords), both(name)[1]
    tensors = [torch.randn(1000, dtype=torch.bfloat16, device=device) for _ in range(3)]
    check(lambda out, x, y: write(out, x, add=y), lambda out, x, y: out.copy_(torchs(x + y)), *tensors, writes=0)


def overridden(x, y):
    with custom_ops.use_custom_ops():
        return F.silu(x + y).add_(1)


# name: (ours, torch's own, the inputs' shapes, the words of what it may refuse)
OTHERS = {
    "vector_add": (custom_ops.vector_add, torch.add, [1000, 1000], ["contiguous", "matching shapes"]),
    "fill": (partial(custom_ops.fill, value=1.5), partial(torch.fill, value=1.5), [(9, 64)], []),
    "fill_ with a tensor": (custom_ops.fill_, lambda x, value: x.fill_(value), [(9, 64), ()], []),
    "arange_": (
        lambda out: custom_ops.arange_(out, 5, 5 + out.numel(), 1),
        lambda out: out.copy_(torch.arange(5, 5 + out.numel()).view(out.shape)),
        [(9, 64)],
        [],
    ),
    "use_custom_ops": (overridden, lambda x, y: F.silu(x + y).add_(1), [(9, 64), (9, 64)], []),
}


@on_devices(OTHERS, emulated="arange_")
def test_the_other_operations(check, device, name):
    ours, torchs, shapes, may_refuse = OTHERS[name]
    check(ours, torchs, *(torch.randn(shape, device=device) for shape in shapes), may_refuse=may_refuse)


def turned(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def rotary(query, key, cos, sin):
    if not (query.shape == key.shape == cos.shape == sin.shape and query.shape[-1] % 2 == 0):
        raise ValueError("the four must have one shape, of even width")
    return turned(query, cos, sin), turned(key, cos, sin)


def rms_norm(x, weight):
    """On a GPU, torch's own turns all of a row with an infinity into NaN. Its formula and its CPU kernel do not."""
    if weight.shape != x.shape[-1:]:
        raise ValueError("the weight must have the shape of a row")
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + torch.finfo(torch.float32).eps).rsqrt() * weight).to(x.dtype)


def with_residual(x, y, weight):
    total = x + y.expand_as(x)
    return rms_norm(total, weight), total


# name: (ours, torch's own, the inputs' shapes)
FUSED = {
    "rms_norm": (lambda x, w: custom_ops.rms_norm(x, x.shape[-1:], w), rms_norm, [(9, 64), 64]),
    "layer_norm": (
        *[lambda x, w, b, of=of: of.layer_norm(x, x.shape[-1:], w, b) for of in (custom_ops, F)],
        [(9, 64), 64, 64],
    ),
    "residual": (lambda x, y, w: custom_ops.rms_norm(x, x.shape[-1:], w, add=y), with_residual, [(9, 64), (9, 64), 64]),
    "softmax": (lambda x: custom_ops.softmax(x, -1), lambda x: x.softmax(-1), [(9, 64)]),
    "softmax of columns": (lambda x: custom_ops.softmax(x, 0), lambda x: x.softmax(0), [(9, 64)]),
    "mul": (lambda x, y: custom_ops.silu(x, mul=y), lambda x, y: F.silu(x) * y, [(9, 64), (9, 64)]),
    "rope": (custom_ops.rope, rotary, [(9, 64)] * 4),
}


def fused_inputs(name, dtype, device):
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in FUSED[name][2]]


@on_devices(FUSED, emulated="layer_norm", slow=True)
def test_a_fused_operation_and_its_gradients(check, device, name):
    for dtype in (torch.float32, torch.bfloat16) if device == "cuda" else (torch.float32,):
        check(*FUSED[name][:2], *fused_inputs(name, dtype, device))
