"""Every activation of the table against float64, forward and backward, and with `add=`."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import custom_ops
from custom_ops._table import ACTIVATIONS

NARROW = [torch.float16, torch.bfloat16]
FLOATS = [*NARROW, torch.float32]


def elu(x, alpha=1.0):
    return torch.where(x > 0, x, alpha * torch.expm1(x.clamp_max(0)))


def softplus(x, beta=1.0, threshold=20.0):
    z = x * beta
    smooth = torch.where(z > 0, z + (-z.clamp_min(0)).exp().log1p(), z.clamp_max(0).exp().log1p())
    return torch.where(z > threshold, x, smooth / beta)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return x * torch.erfc(-x / math.sqrt(2)) / 2


# For float64. Some of torch's own cancel below zero, even there.
EXACT = {
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "celu": F.celu,
    "elu": elu,
    "gelu": gelu,
    "silu": F.silu,
    "mish": lambda x: x * torch.tanh(softplus(x, threshold=40)),
    "softplus": softplus,
}
CALLS = [
    *[(name, {}) for name in EXACT],
    ("leaky_relu", {"negative_slope": -0.3}),
    *[("celu", {"alpha": alpha}) for alpha in (0.7, 5.6, -0.5)],
    *[("elu", {"alpha": alpha}) for alpha in (0.3, 1.67, -2.0, 0.0)],
    ("gelu", {"approximate": "tanh"}),
    *[("softplus", {"beta": beta, "threshold": top}) for beta, top in [(2, 5), (0.25, 20), (-1, 20), (1, 500)]],
    ("softplus", {"beta": 0.7, "threshold": -1.0}),
]
every_call = pytest.mark.parametrize(("name", "keywords"), CALLS, ids=[f"{name}{each or ''}" for name, each in CALLS])
every_dtype = pytest.mark.parametrize("dtype", FLOATS, ids=str)


def test_every_row_of_the_table_is_tested():
    assert list(EXACT) == [each.name for each in ACTIVATIONS]


def finite_values(dtype, device):
    """All those of a 16-bit type. Of float32, one bit pattern in 8191, and many where the functions bend."""
    if dtype in NARROW:
        x = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    else:
        spread = torch.arange(-(2**31), 2**31, 8191, device=device).int().view(dtype)
        x = torch.cat([spread, torch.linspace(-12, 12, 100_001, device=device)])
    return x[x.isfinite()]


def derivative(function):
    def of(x):
        return torch.autograd.grad(function(x).sum(), x, create_graph=True, materialize_grads=True)[0]

    return of


def worst_error(got, function, x, forgiving):
    """In spacings of `got`'s dtype. If `forgiving`, a step of x in float32 may explain an error too."""
    x = x.detach().double().requires_grad_()
    exact, info = function(x).detach(), torch.finfo(got.dtype)
    unit = torch.exp2(exact.abs().clamp_min(info.tiny).log2().floor()) * info.eps
    if forgiving:
        unit += (derivative(function)(x) * x).detach().abs().nan_to_num(0, 0) * 2**-23
    if got.dtype == torch.float32:
        unit.clamp_min_(2**-140)  # x * exp(x) rests on a subnormal below 2^-119
    overflows = exact.to(got.dtype).isinf()
    assert torch.equal(got[overflows], exact.to(got.dtype)[overflows])
    return ((got.double() - exact).abs() / unit)[~overflows].max().item()


@every_dtype
@every_call
def test_forward_on_all_finite_values(device, name, keywords, dtype, record_property):
    x = finite_values(dtype, device)
    got = getattr(custom_ops, name)(x, **keywords)
    error = worst_error(got, partial(EXACT[name], **keywords), x, forgiving=dtype not in NARROW)
    record_property("ulps", error)
    assert error <= (1 if dtype in NARROW else 6)


@every_dtype
@every_call
def test_backward_on_all_finite_values(device, name, keywords, dtype, record_property):
    x = finite_values(dtype, device).requires_grad_()
    (got,) = torch.autograd.grad(getattr(custom_ops, name)(x, **keywords), x, torch.full_like(x, -0.5))
    # autograd's derivative of expm1 is its result plus 1, which cancels.
    exact = derivative(partial(F.elu if name == "elu" else EXACT[name], **keywords))
    error = worst_error(got, lambda x: -0.5 * exact(x), x, forgiving=True)
    record_property("ulps", error)
    assert error <= (1 if dtype in NARROW else 6)


@every_dtype
@every_call
def test_infinities_nans_and_zeros_are_torchs(device, name, keywords, dtype):
    x = torch.tensor([math.inf, -math.inf, math.nan, 0.0, -0.0], dtype=dtype, device=device)
    if dtype in NARROW:
        every = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
        x = torch.cat([x, every[every.isnan()]])
    x.requires_grad_()
    got, expected = getattr(custom_ops, name)(x, **keywords), getattr(F, name)(x.double(), **keywords).to(dtype)
    torch.testing.assert_close(got, expected, equal_nan=True)
    # torch's kernels for the CPU and for the GPU give these two other zeros. Ours follow the latter.
    if device == "cuda" or not (name == "relu" or (name, keywords) == ("elu", {"alpha": -2.0})):
        assert torch.equal(got[3:5].signbit(), expected[3:5].signbit())
    gradients = [torch.autograd.grad(each, x, torch.ones_like(x))[0] for each in (got, expected)]
    if device == "cpu" and name in ("celu", "elu"):  # at a NaN, torch's kernels for the CPU disagree with each other
        gradients = [each[~x.isnan()] for each in gradients]
    torch.testing.assert_close(*gradients, equal_nan=True)


def test_the_measure_of_error_sees_a_wrong_tail():
    x = torch.linspace(-6, -5, 100)
    assert worst_error(gelu(x.double()).float(), gelu, x, forgiving=True) <= 0.5
    assert worst_error(gelu(x.double()).float() * 1.0001, gelu, x, forgiving=True) > 6


ADDED = {
    "residual": lambda new: (new(6, 40, 64), new(6, 40, 64)),
    "bias": lambda new: (new(6, 40, 64), new(64)),
    "bias of odd length": lambda new: (new(6, 40, 77), new(77)),
    "bias of channels": lambda new: (new(3, 5, 7, 7), new(5, 1, 1)),
    "bias of last channels": lambda new: (new(2, 6, 6, 16).permute(0, 3, 1, 2), new(16, 1, 1)),
    "one number": lambda new: (new(1001), new(())),
    "transposed residual": lambda new: (new(72, 136), new(136, 72).t()),
    "odd transposed residual": lambda new: (new(71, 133), new(133, 71).t()),
    "every third": lambda new: (new(9, 300)[:, ::3], new(101)[1:]),
    "empty": lambda new: (new(0, 8), new(8)),
}


@every_dtype
@every_call
def test_add_is_the_activation_of_torchs_sum(device, name, keywords, dtype, assert_same_bits):
    function = partial(getattr(custom_ops, name), **keywords)
    for make in ADDED.values():
        src, add = make(lambda *shape: torch.randn(*shape, dtype=dtype, device=device))
        expected = function(src + add)
        assert_same_bits(function(src, add=add), expected)
        assert_same_bits(
            getattr(custom_ops, f"{name}_")(torch.empty_like(expected), src, add=add, **keywords), expected
        )
        inputs, grad = (src.requires_grad_(), add.requires_grad_()), torch.randn_like(expected)
        got, expected = (torch.autograd.grad(y, inputs, grad) for y in (function(src, add=add), function(src + add)))
        assert_same_bits(got[0], expected[0])
        torch.testing.assert_close(got[1], expected[1])


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@every_call
def test_add_on_all_values(device, name, keywords, dtype, assert_same_bits):
    function = partial(getattr(custom_ops, name), **keywords)
    src = torch.arange(-(2**15), 2**15, device=device).short().view(dtype).requires_grad_()
    for add in (src.detach().roll(700), src.detach()[torch.randperm(2**16)]):
        fused, apart = function(src, add=add), function(src + add)
        assert_same_bits(fused.detach(), apart.detach())
        assert_same_bits(*(torch.autograd.grad(each, src, torch.ones_like(src))[0] for each in (fused, apart)))


@pytest.mark.parametrize("layout", ADDED)
def test_add_takes_one_launch_each_way(emulated, layout):
    src, add = ADDED[layout](torch.randn)
    y = custom_ops.gelu(src.requires_grad_(), add=add)
    assert (emulated.launches, emulated.bytes_stored) == (min(1, y.numel()), y.nbytes)
    y.backward(torch.ones_like(y))
    assert emulated.bytes_stored == 2 * y.nbytes


def test_add_may_be_the_output_and_is_read_at_each_run(device):
    src, total = torch.randn(2, 100, device=device)
    with custom_ops.prepare_silu(total, src, add=total) as prepared:
        for _ in range(3):
            expected = F.silu(src + total)
            torch.testing.assert_close(prepared.run(), expected)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda x: x.new_ones(3), ValueError, "add has shape"),
        (lambda x: x.new_ones(2, 4, 8), ValueError, "add has shape"),
        (lambda x: x.half(), TypeError, "matching dtypes"),
        (lambda x: 1.0, TypeError, "add must be a tensor"),
        (lambda x: x.to_sparse(), ValueError, "dense"),
    ],
)
@pytest.mark.parametrize("grad", [False, True])
def test_a_bad_add_is_refused(device, make, error, words, grad):
    src, out = torch.ones(4, 8, device=device, requires_grad=grad), torch.zeros(4, 8, device=device)
    add = make(src.detach())
    for call in (partial(custom_ops.gelu, src), partial(custom_ops.gelu_, out, src)):
        with pytest.raises(error, match=words):
            call(add=add)
    assert out.eq(0).all()


def test_an_add_that_the_output_would_overwrite_is_refused(device):
    x = torch.ones(4, 8, device=device)
    with pytest.raises(ValueError, match="partly overlaps"):
        custom_ops.relu_(x, x, add=x[0])


@pytest.mark.gpu
def test_an_add_on_the_cpu_is_refused(cuda):
    for add in (torch.ones(4), torch.tensor(1.0)):
        with pytest.raises(ValueError, match="CUDA tensors"):
            custom_ops.relu(torch.ones(4, device=cuda), add=add)


def test_bad_parameters_are_refused(device):
    x = torch.ones(4, device=device)
    for call, error, words in [
        (lambda: custom_ops.gelu(x, "erf"), ValueError, "approximate must be none or tanh, not 'erf'"),
        (lambda: torch.ops.custom_ops.gelu(x, "erf"), ValueError, "approximate must be none or tanh, not 'erf'"),
        (lambda: custom_ops.prepare_gelu(x, x, "erf"), ValueError, "approximate must be none or tanh, not 'erf'"),
        (lambda: custom_ops.gelu(x, True), TypeError, "approximate must be a string"),
        (lambda: custom_ops.softplus(x, threshold=None), TypeError, "threshold must be a real number"),
        (lambda: custom_ops.softplus(x, 1e300), RuntimeError, "overflow"),
        (lambda: custom_ops.elu(x, 1e300), RuntimeError, "overflow"),
        (lambda: custom_ops.leaky_relu(x, 1e300), RuntimeError, "overflow"),
    ]:
        with pytest.raises(error, match=words):
            call()
