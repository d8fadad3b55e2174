"""`use_custom_ops()`: which of torch's calls reach our kernels, and that nobody could tell."""

import math
import re
import warnings
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from custom_ops import _native, use_custom_ops

aten = torch.ops.aten


def assign(x, value):
    x[:, 2:] = value
    return x


# Each takes two float32 tensors of shape (4, 6), and may write to them.
SERVED = {
    "relu": [
        lambda x, y: torch.relu(x),
        lambda x, y: torch.nn.ReLU(inplace=True)(x),
        lambda x, y: x.t().relu(),
    ],
    "leaky_relu": [
        lambda x, y: F.leaky_relu(x),
        lambda x, y: F.leaky_relu_(x[:, ::2], 0.3),
        lambda x, y: aten.leaky_relu.out(x, 2, out=y),
        lambda x, y: F.leaky_relu(x.log() * math.inf, 0.0),
    ],
    "celu": [
        lambda x, y: torch.celu(x, 2.0),
        lambda x, y: torch.celu_(x),
        lambda x, y: F.celu(x.half(), 0.5),
        lambda x, y: F.celu_(x.bfloat16(), 5.4),
    ],
    "elu": [
        lambda x, y: F.elu(x, 0.5),
        lambda x, y: F.elu_(x.half()),
        lambda x, y: F.selu(x),
        lambda x, y: aten.elu.out(x, 2, 3, out=y),
    ],
    "gelu": [
        lambda x, y: F.gelu(x.t()),
        lambda x, y: aten.gelu_(x, approximate="tanh"),
        lambda x, y: aten.gelu.out(x, out=x.new_empty(0)),
    ],
    "silu": [
        lambda x, y: F.silu(x),
        lambda x, y: F.silu(x, inplace=True),
        lambda x, y: aten.silu.out(x[:, ::2], out=y[:, 3:]),
    ],
    "mish": [lambda x, y: F.mish(x), lambda x, y: F.mish(x, inplace=True), lambda x, y: aten.mish.out(x, out=y)],
    "softplus": [lambda x, y: F.softplus(x, 2, 1), lambda x, y: aten.softplus.out(x, out=y)],
    "relu_backward": [lambda x, y: aten.threshold_backward(x.t(), y.view(6, 4), 0)],
    "leaky_relu_backward": [lambda x, y: aten.leaky_relu_backward(x.t(), y.view(6, 4), 0.2, True)],
    "elu_backward": [
        lambda x, y: aten.elu_backward(x.t(), 0.5, 2, 3, False, y.view(6, 4)),
        lambda x, y: aten.elu_backward(x[0], 0.5, 2, 3, True, y),
    ],
    "gelu_backward": [lambda x, y: aten.gelu_backward(x.t(), y.view(6, 4), approximate="tanh")],
    "silu_backward": [lambda x, y: aten.silu_backward(x.t(), y.view(6, 4))],
    "mish_backward": [lambda x, y: aten.mish_backward(x.t(), y.view(6, 4))],
    "softplus_backward": [lambda x, y: aten.softplus_backward(x.t(), y.view(6, 4), 2, 1)],
    "layer_norm": [
        lambda x, y: F.layer_norm(x, [6], y[0], y[1]),
        lambda x, y: F.layer_norm(x.t().half(), [4]),
        lambda x, y: F.layer_norm(x, [4, 6], bias=y),
    ],
    "softmax": [
        lambda x, y: x.softmax(-1),
        lambda x, y: F.softmax(x.t().bfloat16(), 1),
        lambda x, y: x[0, 0].softmax(0),
    ],
    "softmax_backward": [lambda x, y: aten._softmax_backward_data(x.t(), y.view(6, 4), 1, x.dtype)],
    "add": [
        lambda x, y: x + y,
        lambda x, y: x.add_(y, alpha=2),
        lambda x, y: x + 1,
        lambda x, y: 1.5 + x,
        lambda x, y: x + y[0],
        lambda x, y: x[:, :1] + y[:1],
        lambda x, y: x.t() + y.view(6, 4),
        lambda x, y: x[:, ::2] + y[:, 3:],
        lambda x, y: torch.add(x, y, out=x.new_empty(0)),
    ],
    "fill": [
        lambda x, y: torch.fill(x, 9),
        lambda x, y: torch.fill(x, y[0, 0]),
        lambda x, y: aten.fill.Scalar_out(x, 9, out=y),
        lambda x, y: aten.fill.Tensor_out(x, x[0, 0], out=y),
        lambda x, y: x.fill_(9),
        lambda x, y: x.fill_(y[0, 0]),
        lambda x, y: x.fill_(torch.tensor(3)),
        lambda x, y: assign(x, -math.inf),
        lambda x, y: assign(x, y[0, 0]),
        lambda x, y: assign(x > 0, True),
        lambda x, y: assign(x > 0, y[0, 0] > 0),
        lambda x, y: torch.full_like(x, 2, dtype=torch.int64),
    ],
    "arange": [
        lambda x, y: torch.arange(5, device=x.device),
        lambda x, y: torch.arange(1, 5, dtype=torch.int8, device=x.device),
        lambda x, y: torch.arange(1, -1, -0.25, dtype=torch.float64, device=x.device),
        lambda x, y: torch.arange(24, out=x),
        lambda x, y: torch.arange(0, 12, 2, out=x[1]),
    ],
}
HANDED_BACK = {
    "relu": [lambda x, y: x.double().relu(), lambda x, y: x.int().relu_()],
    "leaky_relu": [lambda x, y: F.leaky_relu(x.double())],
    "celu": [lambda x, y: F.celu(x.double())],
    "elu": [lambda x, y: aten.elu(x, 1, 1, -2)],
    "gelu": [lambda x, y: F.gelu(x.double())],
    "relu_backward": [lambda x, y: aten.threshold_backward(x, y, 0.5)],
    "silu_backward": [lambda x, y: aten.silu_backward(x.double(), y.double())],
    "add": [
        lambda x, y: x.double() + 1,
        lambda x, y: x.int() + 1,
        lambda x, y: x + y.half(),
        lambda x, y: x + 1j,
        lambda x, y: torch.add(x, y, out=y.double()),
    ],
    "layer_norm": [lambda x, y: F.layer_norm(x.double(), [6]), lambda x, y: F.layer_norm(x[:0], [6])],
    "softmax": [lambda x, y: x.softmax(0), lambda x, y: x.double().softmax(1)],
    "fill": [lambda x, y: x.cfloat().fill_(1j), lambda x, y: x[0].expand(3, 6).fill_(1)],
}
WRONG = [
    lambda x, y: x + y.t(),
    lambda x, y: x[0].add_(y),
    lambda x, y: x[0].expand(4, 6).add_(y),
    lambda x, y: x.view(-1)[1:].add_(x.view(-1)[:-1]),
    lambda x, y: torch.add(x, y, alpha=True),
    lambda x, y: torch.add(x, y, out=y.int()),
    lambda x, y: x[0].expand(4, 6).relu_(),
    lambda x, y: F.celu(x, 0),
    lambda x, y: F.celu(x.int()),
    lambda x, y: F.gelu(x, approximate="erf"),
    lambda x, y: F.softplus(x, 1e300),
    lambda x, y: F.elu(x, 1e300),
    lambda x, y: F.silu(x.int()),
    lambda x, y: aten.mish.out(x[None], out=x),
    lambda x, y: aten.silu_backward(x, y.t()),
    lambda x, y: aten.leaky_relu_backward(x, y, -1, True),
    lambda x, y: aten.elu_backward(x, -1, 1, 1, True, y),
    lambda x, y: F.layer_norm(x, [4]),
    lambda x, y: F.layer_norm(x, [6], y),
    lambda x, y: x.int().softmax(1),
    lambda x, y: x.fill_(y[0]),
    lambda x, y: x.char().fill_(300),
    lambda x, y: x.fill_(1j),
    lambda x, y: torch.arange(0, 5, 0, out=x),
    lambda x, y: torch.arange(0, 5, -1, out=x),
    lambda x, y: torch.arange(0, math.nan, out=x),
    lambda x, y: torch.arange(2, dtype=torch.bool, device=x.device),
]


def numbered(table):
    return [pytest.param(name, call, id=f"{name}-{i}") for name in table for i, call in enumerate(table[name])]


def both_ways(call, device):
    """Checks that the call has the same result and effects with our kernels as without, and returns their usage."""
    theirs = list(torch.randn(2, 4, 6, device=device))
    theirs, ours = ([tensor.clone() for tensor in theirs] for _ in range(2))
    expected = call(*theirs)
    with use_custom_ops() as used:
        got = call(*ours)
    torch.testing.assert_close([got, *ours], [expected, *theirs], equal_nan=True, check_stride=True)
    assert [(got is each, each._version) for each in ours] == [(expected is each, each._version) for each in theirs]
    return used


@pytest.mark.parametrize(("name", "call"), numbered(SERVED))
def test_served(device, name, call):
    used = both_ways(call, device)
    assert (used.launches, used.fallbacks) == ({name: 1}, {})


@pytest.mark.gpu
def test_rms_norm_is_served(cuda):
    for call in (lambda x, y: F.rms_norm(x, [6], y[0], 1e-6), lambda x, y: F.rms_norm(x.t(), [6, 4])):
        used = both_ways(call, cuda)
        assert (used.launches, used.fallbacks) == ({"rms_norm": 1}, {})


@pytest.mark.parametrize(("name", "call"), numbered(HANDED_BACK))
def test_handed_back(device, name, call):
    used = both_ways(call, device)
    assert (used.launches, used.fallbacks) == ({}, {name: 1})


@pytest.mark.parametrize("call", WRONG, ids=range(len(WRONG)))
def test_errors_are_torchs(device, call):
    x, y = torch.randn(2, 4, 6, device=device)
    with pytest.raises(RuntimeError) as expected:
        call(x, y)
    with use_custom_ops(), pytest.raises(expected.type, match=re.escape(str(expected.value))):
        call(x, y)


def test_resizing_an_output_warns_once(device):
    x = torch.ones(6, device=device)
    for call in (lambda out: torch.add(x, x, out=out), lambda out: torch.arange(6, out=out)):
        out = torch.ones(1, device=device)
        with use_custom_ops(), pytest.warns(UserWarning, match="resized") as caught:
            call(out)
        assert (len(caught), out.shape) == (1, (6,))


def test_nests_survives_an_exception_and_ends(device):
    x = torch.randn(8, device=device)
    with warnings.catch_warnings(action="error"), pytest.raises(KeyError), use_custom_ops() as outer:
        x.relu()
        with pytest.raises(KeyError), use_custom_ops() as inner:
            F.celu(x)
            assert inner.launches == {"celu": 1}
            raise KeyError
        x.relu()
        raise KeyError
    counts = _native.kernels.override_counts()
    x.relu() + x.double()
    assert _native.kernels.override_counts() == counts
    with use_custom_ops() as later:
        x + x
    assert (outer.launches, inner.launches, later.launches) == ({"relu": 2, "celu": 1}, {"celu": 1}, {"add": 1})


@pytest.mark.parametrize("inplace", [False, True])
def test_a_model_trains_the_same(device, inplace):
    names = ["CELU", "LeakyReLU", "ReLU", "ELU", "SELU", "SiLU", "Mish"]
    layers = [*[getattr(torch.nn, name)(inplace=inplace) for name in names], torch.nn.GELU(), torch.nn.Softplus()]
    models = torch.nn.ModuleList(torch.nn.Sequential(torch.nn.Linear(8, 8), layer) for layer in layers).to(device)
    x = torch.randn(4, 8, device=device)

    def gradients():
        return torch.autograd.grad(sum((model(x) + x).square().sum() for model in models), list(models.parameters()))

    with use_custom_ops() as used:
        got = gradients()
    served = {"relu", "leaky_relu", "elu", "gelu", "silu", "mish", "softplus"}
    assert {"celu", "add", *served, *[f"{name}_backward" for name in served]} <= set(used.launches)
    torch.testing.assert_close(got, gradients())


@pytest.mark.parametrize("inside", ["forward", "backward", "both"])
@pytest.mark.parametrize(
    ("name", "device"),
    [
        *[(name, "emulated") for name in ("layer_norm", "softmax")],  # the CPU has no fused rms_norm
        *[pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in ("layer_norm", "softmax", "rms_norm")],
    ],
    indirect=["device"],
)
def test_either_pass_of_a_row_operation_goes_with_torchs_other(device, name, inside):
    x, weight, bias = inputs = [torch.randn(each, device=device, requires_grad=True) for each in [(3, 5, 40), 40, 40]]
    forward = {
        "layer_norm": lambda: F.layer_norm(x, [40], weight, bias),
        "rms_norm": lambda: F.rms_norm(x, [40], weight, 1e-6),
        "softmax": lambda: x.softmax(-1),
    }[name]
    expected = forward()
    with use_custom_ops() if inside != "backward" else nullcontext():
        got = forward()
    with use_custom_ops() if inside != "forward" else nullcontext() as used:
        gradients = torch.autograd.grad(got.sin().sum(), inputs, materialize_grads=True)
    assert used is None or used.launches[f"{name}_backward"] == 1
    torch.testing.assert_close(gradients, torch.autograd.grad(expected.sin().sum(), inputs, materialize_grads=True))


@settings(max_examples=500, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(shape=st.lists(st.sampled_from([1, 2, 3]), max_size=5), data=st.data())
def test_a_new_tensor_has_the_strides_that_torch_gives_it(device, shape, data):
    def laid_out(shape):
        dims = list(range(len(shape)))
        order = data.draw(st.sampled_from([dims, dims[:1] + dims[2:] + dims[1:2]]) | st.permutations(dims))
        return torch.empty_permuted(shape, order, device=device).normal_()

    smaller = [data.draw(st.sampled_from([size, size, 1])) for size in shape[data.draw(st.integers(0, 2)) :]]
    a, b, c = laid_out(shape), laid_out(shape), laid_out(smaller)

    def results():
        return [a + b, a + c, c + a, a + 1, a.relu(), F.gelu(a), aten.silu_backward(a, b)]

    with use_custom_ops():
        got = results()
    assert [each.stride() for each in got] == [each.stride() for each in results()]


@pytest.mark.gpu
def test_cpu_tensors_are_left_alone(cuda):
    with use_custom_ops() as used:
        assert (torch.arange(3.0).relu() + 1).tolist() == [1, 2, 3]
    assert (used.launches, used.fallbacks) == ({}, {})


@pytest.fixture(scope="module")
def op_db():
    pytest.importorskip("expecttest", reason="PyTorch's sample database needs expecttest")
    # The import would forbid setting backend flags in every later test of this process.
    with getattr(torch.backends, "__allow_nonbracketed_mutation")():
        from torch.testing._internal.common_methods_invocations import op_db

    return {op.name: op for op in op_db if not op.variant_test_name}


OPINFOS = [
    *[f"nn.functional.{name}" for name in ("relu", "leaky_relu", "celu", "elu", "gelu", "silu", "mish", "softplus")],
    *["add", "fill", "arange", "full", "softmax", "nn.functional.layer_norm"],
]


@pytest.mark.parametrize("name", OPINFOS)
def test_pytorchs_own_samples(device, op_db, name):
    op = op_db[name]
    dtypes = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.bool]
    for dtype in (dtype for dtype in dtypes if dtype in op.supported_dtypes(device)):
        launches = 0
        for sample in op.reference_inputs(device, dtype):
            expected = op(sample.input, *sample.args, **sample.kwargs)
            if (name, device) == ("add", "cpu") and dtype in dtypes[:2]:
                # Our add is torch's CUDA one, which keeps alpha in float32. Its CPU one rounds alpha to 16 bits.
                operands = [torch.as_tensor(each).float() for each in (sample.input, *sample.args)]
                expected.copy_(op(*operands, **sample.kwargs))
            with use_custom_ops() as used:
                got = op(sample.input, *sample.args, **sample.kwargs)
            launches += used.launches.total()
            torch.testing.assert_close(got, expected, equal_nan=True, check_stride=True)
        assert launches > 0 or dtype not in dtypes[:3]


def test_pytorchs_own_error_inputs(device, op_db):
    ops = [op_db[name] for name in OPINFOS if op_db[name].error_inputs_func]
    errors = [(op, error) for op in ops for error in op.error_inputs(device)]
    assert errors
    for op, error in errors:
        sample = error.sample_input
        with use_custom_ops(), pytest.raises(error.error_type, match=error.error_regex):
            op(sample.input, *sample.args, **sample.kwargs)
