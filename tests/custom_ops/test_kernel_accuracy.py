"""Bit for bit where torch is exact, and in units of the last place against float64 where it rounds."""

import math

import pytest
import torch

import custom_ops

NARROW = [torch.float16, torch.bfloat16]
FLOATS = [*NARROW, torch.float32]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
ALPHAS = [1.0, 0.5, 0.7, 2.0, 2.6, 5.4, 5.6, 1e-3, 1e3, 1e-17, 1e17, 1e-30, 1e30, -1.0, -0.3]
SLOPES = [0.01, 0.2, 1.0, 3.7, -0.5, 1e-8]


def values(dtype, device):
    """Every 16-bit value; of float32, one bit pattern in 8191, and the special ones."""
    if dtype in NARROW:
        return torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    spread = torch.arange(-(2**31), 2**31, 8191, device=device).int().view(dtype)
    return torch.cat([spread, torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, -1e-45], device=device)])


def worst_ulps(got, exact):
    """The largest error, in spacings of `got`'s dtype at the exact value. NaN and infinities must be in place."""
    rounded = exact.to(got.dtype)
    finite = rounded.isfinite()
    assert torch.equal(got.isnan(), exact.isnan())
    assert torch.equal(got[rounded.isinf()], rounded[rounded.isinf()])
    info = torch.finfo(got.dtype)
    spacing = torch.exp2(exact.abs().clamp_min(info.tiny).log2().floor()) * info.eps
    return ((got.double() - exact).abs() / spacing).where(finite, 0).max().item()


def exact_celu(x, alpha):
    x = x.double()
    return torch.where(x > 0, x, alpha * torch.expm1(x / alpha))


def test_the_measure_of_error_sees_one_step():
    exact = torch.tensor([1.5, -3e-6, 0.0], dtype=torch.float64).half().double()
    assert worst_ulps(exact.half(), exact) == 0
    for index in range(3):
        got = exact.half()
        got.view(torch.int16)[index] += 2
        assert worst_ulps(got, exact) == 2


@pytest.mark.parametrize("alpha", ALPHAS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_celu(device, dtype, alpha):
    x = values(dtype, device)
    assert worst_ulps(custom_ops.celu(x, alpha), exact_celu(x, alpha)) <= (1 if dtype in NARROW else 4)


@pytest.mark.gpu
@pytest.mark.parametrize("alpha", [1.0, 0.7, 5.6])
def test_celu_of_every_negative_float32(cuda, alpha):
    for first in range(-(2**31), 0, 2**26):
        x = torch.arange(first, first + 2**26, device=cuda).int().view(torch.float32)
        assert worst_ulps(custom_ops.celu(x, alpha), exact_celu(x, alpha)) <= 4


@pytest.mark.parametrize("slope", SLOPES)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_leaky_relu(device, dtype, slope, assert_same_bits):
    x = values(dtype, device)
    got = custom_ops.leaky_relu(x, slope)
    assert worst_ulps(got, torch.where(x > 0, x.double(), x.double() * slope)) <= (1 if dtype in NARROW else 4)
    assert_same_bits(custom_ops.relu(x, slope), got)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_zero_keeps_its_sign(device, dtype, assert_same_bits):
    zeros = torch.tensor([0.0, -0.0], dtype=dtype, device=device)
    assert_same_bits(custom_ops.celu(zeros), zeros)
    assert_same_bits(custom_ops.leaky_relu(zeros), zeros)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_relu_is_torchs(device, dtype, assert_same_bits):
    x = values(dtype, device)
    expected = torch.relu(x)
    if device == "cpu":
        expected += 0.0  # of -0, torch makes 0 on a GPU, and -0 on a CPU
    assert_same_bits(custom_ops.relu(x), expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_add_is_torchs(device, dtype, assert_same_bits):
    a = values(dtype, device)
    for b in (a, -a, a.roll(1), a.roll(700), a[torch.randperm(len(a))]):
        assert_same_bits(custom_ops.vector_add(a, b), a + b)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_scaled_add_and_add_of_a_number_are_torchs(cuda, dtype, assert_same_bits):
    a, b = torch.randn(2, 100_000, dtype=dtype, device=cuda)
    calls = [
        lambda: torch.add(a, b, alpha=0.3),
        lambda: a + 0.1,
        lambda: a + 70_001,
        lambda: torch.add(a, 0.1, alpha=0.3),
        lambda: torch.add(torch.tensor(0.1), a, alpha=0.3),
        lambda: a + torch.tensor(0.1, dtype=torch.float64),
    ]
    for call in calls:
        with custom_ops.use_custom_ops() as used:
            got = call()
        assert used.launches == {"add": 1}
        assert_same_bits(got, call())


UNUSUAL = [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS, *FLOATS, torch.float64, *UNUSUAL], ids=str)
def test_fill_is_torchs(device, dtype):
    numbers = [0, 1, True, -1, 0.1, 9.9, -0.0, 127, 2**31, 2**63 - 1, 2**64 - 1, 1e30, -math.inf, math.nan]
    for value in [*numbers, torch.tensor(3.5), torch.tensor(7, device=device), torch.tensor(True, device=device)]:
        x = torch.empty(77, dtype=dtype, device=device)
        try:
            expected = torch.empty_like(x).fill_(value)
        except RuntimeError:
            with pytest.raises(RuntimeError, match="overflow"):
                custom_ops.fill(x, value)
        else:
            assert torch.equal(custom_ops.fill(x, value).view(torch.uint8), expected.view(torch.uint8)), value


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_arange_is_torchs(device, dtype, assert_same_bits):
    ranges = [(0, 1, 1), (5, 5, 1), (0, 100, 7), (100, -100, -3), (0, 70_000, 1), (0.5, 9.5, 2), (-3.7, 20, 1.5)]
    if dtype == torch.int64:
        ranges += [(2**62, 2**62 + 100, 3), (-(2**40), 2**40, 2**31 + 1)]
    for bounds in ranges:
        assert_same_bits(custom_ops.arange(*bounds, dtype), torch.arange(*bounds, dtype=dtype, device=device))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64], ids=str)
def test_real_arange_is_rounded_from_float64(device, dtype, assert_same_bits):
    for start, end, step in [(0, 1, 0.1), (-1, 1, 0.1), (1, -1, -0.003), (0, 70_000, 1), (2**24, 2**24 + 99, 1)]:
        length = len(torch.arange(start, end, step, dtype=dtype, device=device))
        exact = start + step * torch.arange(length, dtype=torch.float64)
        assert_same_bits(custom_ops.arange(start, end, step, dtype), exact.to(dtype).to(device))
