"""The norms and softmax against float64, forward and backward, at every kind of width and layout."""

import math

import pytest
import torch
import torch.nn.functional as F

import custom_ops

FLOATS = [torch.float16, torch.bfloat16, torch.float32]
every_dtype = pytest.mark.parametrize("dtype", FLOATS, ids=str)

# Functions of a library, a source, a weight and a bias.
CALLS = {
    "rms_norm": lambda of, x, weight, bias: of.rms_norm(x, x.shape[-1:], weight, 1e-6),
    "layer_norm": lambda of, x, weight, bias: of.layer_norm(x, x.shape[-1:], weight, bias),
    "softmax": lambda of, x, weight, bias: of.softmax(x, -1),
}
every_call = pytest.mark.parametrize("name", CALLS)
every_norm = pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])


def assert_rounded(got, exact, scale=0):
    """Half a step of the dtype, and 32 steps of float32 in the row's largest element, or in `scale` if that is more."""
    info = torch.finfo(got.dtype)
    largest = exact.abs().amax(-1, keepdim=True).clamp_min(scale)
    allowed = exact.abs().clamp_min(info.tiny) * info.eps / 2 + 2**-18 * largest
    assert got.shape == exact.shape
    error = float(((got.double() - exact).abs() / allowed).max().detach())
    assert error <= 1


def compare(name, x, weight, bias, grad):
    inputs = [each.detach().requires_grad_() for each in (x, weight, bias)]
    wide = [each.detach().double().requires_grad_() for each in inputs]
    got, exact = CALLS[name](custom_ops, *inputs), CALLS[name](F, *wide)
    assert got.dtype == x.dtype and got.is_contiguous()
    got.backward(grad)
    if name == "softmax":  # as torch's, the backward pass starts from the rounded result
        y = got.detach().double()
        assert_rounded(y.to(x.dtype), exact.detach())
        assert_rounded(inputs[0].grad, y * (grad - (y * grad).sum(-1, keepdim=True)), (y * grad).abs().amax(-1, True))
        return
    exact.backward(grad.double())
    # In a short row, terms of these sizes may all but cancel. The mean is rounded once, which rstd magnifies.
    mean = x.double().mean(-1, keepdim=True) * (name == "layer_norm")
    rstd = ((x - mean).square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    terms = weight.abs().max() * (1 + mean.abs() * rstd / 32)
    assert_rounded(got.detach(), exact.detach(), terms)
    scales = [terms * rstd * grad.abs().amax(-1, keepdim=True), *[(x.numel() / x.shape[-1]) ** 0.5] * 2]
    for ours, theirs, scale in zip(inputs, wide, scales, strict=True):
        if theirs.grad is not None:
            assert_rounded(ours.grad, theirs.grad, scale)


def operands(shape, dtype, device):
    return [torch.randn(each, device=device).to(dtype) for each in (shape, shape[-1], shape[-1], shape)]


# Teams within a warp, of several warps, at the limit of the registers, and on several chunks; whole vectors and not.
WIDTHS = [1, 2, 3, 8, 24, 31, 128, 197, 256, 1000, 1025, 4096, 5120, 8200, 12296, 32768, 50257, 2**18]


@every_dtype
@every_call
@pytest.mark.parametrize("width", WIDTHS)
def test_every_width(device, name, dtype, width):
    elements = 2**22 if device == "cuda" else 2**14
    for rows in (1, elements // width + 2):
        compare(name, *operands((rows, width), dtype, device))


LAYOUTS = {
    "sliced rows": lambda new: new(6, 5, 80)[..., 8:72],
    "misaligned": lambda new: new(6 * 5 * 64 + 1)[1:].view(6, 5, 64),
    "odd stride": lambda new: new(6, 5, 67)[..., :64],
    "sliced twice": lambda new: new(7, 9, 64)[1:, 2:7],
    "outer dimensions turned": lambda new: new(5, 6, 64).transpose(0, 1),
    "transposed": lambda new: new(6, 64, 5).transpose(1, 2),
    "every third": lambda new: new(6, 5, 192)[..., ::3],
    "repeated rows": lambda new: new(5, 64).expand(6, 5, 64),
    "repeated and stepped": lambda new: new(6, 1, 128)[..., ::2].expand(6, 5, 64),
    "far apart": lambda new: new(6, 5, 2**16)[..., :64],  # the emulator splits this over launches
}


@every_call
@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(device, name, dtype, layout):
    x, grad = (LAYOUTS[layout](lambda *shape: torch.randn(shape, device=device).to(dtype)) for _ in range(2))
    weight, bias = torch.randn(2, 129, device=device).to(dtype)
    compare(name, x, weight[:64], bias[:64].clone(), grad.contiguous())
    compare(name, x.contiguous(), weight[1::2], bias[:1].expand(64), grad)


@every_call
@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
@pytest.mark.parametrize("width", [5, 66, 77, 1025])
@pytest.mark.parametrize(("offset", "gap"), [(0, 0), (1, 0), (3, 2), (0, 3)])
def test_ragged_rows_ignore_what_lies_around_them(device, name, dtype, width, offset, gap):
    def among_nans(values):
        memory = values.new_full((offset + len(values) * (width + gap) + 8,), math.nan)
        return memory.as_strided(values.shape, (width + gap, 1), offset).copy_(values)

    x, weight, bias, grad = operands((41, width), dtype, device)
    compare(name, among_nans(x), among_nans(weight[None])[0], among_nans(bias[None])[0], among_nans(grad))


@every_norm
@pytest.mark.parametrize("width", [6, 77])
def test_ragged_columns_are_summed_over_many_rows(device, name, width):
    compare(name, *operands((2**20 // width if device == "cpu" else 2**18 + 3, width), torch.float32, device))


@every_call
def test_the_gradient_of_a_sum(device, name):
    x, weight, bias, _ = operands((9, 40), torch.float32, device)
    compare(name, x, weight, bias, torch.ones((), device=device).expand(9, 40))


@every_norm
def test_very_many_short_rows(device, name):
    compare(name, *operands((2**18 + 5 if device == "cpu" else 2**22 + 5, 4), torch.float32, device))


@pytest.mark.parametrize("shape", [(3, 4, 8), (4, 8), (8,)], ids=str)
@pytest.mark.parametrize(("weighted", "biased"), [(False, False), (True, False), (False, True), (True, True)])
def test_several_dimensions_and_absent_parameters(device, shape, weighted, biased):
    x = torch.randn(4, 3, 8, device=device).transpose(0, 1).requires_grad_()
    weight, bias = (torch.randn(shape, device=device, requires_grad=True) if on else None for on in (weighted, biased))
    inputs = [each for each in (x, weight, bias) if each is not None]

    def results(of):
        y = of.layer_norm(x, shape, weight, bias) * of.rms_norm(x, list(shape), weight)
        return y, torch.autograd.grad(y.sin().sum(), inputs)

    torch.testing.assert_close(results(custom_ops), results(F), rtol=1e-4, atol=1e-4)


@every_norm
@pytest.mark.parametrize("width", [64, 20_000])
@pytest.mark.parametrize("wanted", range(3))
def test_only_one_input_needs_a_gradient(device, name, width, wanted):
    *inputs, grad = operands((5, width), torch.float32, device)
    leaf = inputs[min(wanted, 1) if name == "rms_norm" else wanted].requires_grad_()
    got, expected = (torch.autograd.grad(CALLS[name](of, *inputs), leaf, grad) for of in (custom_ops, F))
    torch.testing.assert_close(got, expected)


@every_dtype
def test_rms_norms_default_eps_is_torchs(device, dtype):
    x = (torch.randn(4, 64, device=device) * 3e-4).to(dtype)
    torch.testing.assert_close(custom_ops.rms_norm(x, 64), F.rms_norm(x, (64,)))


def test_the_weights_offset_is_added_in_float32(device):
    x, weight, _, grad = operands((9, 64), torch.bfloat16, device)
    weight /= 1000  # 1 + weight would be 1 in bfloat16
    inputs, wide = [each.requires_grad_() for each in (x, weight)], [each.double() for each in (x, weight)]
    got, exact = (
        custom_ops.rms_norm(x, 64, weight, 1e-6, weight_offset=1),
        F.rms_norm(wide[0], (64,), 1 + wide[1], 1e-6),
    )
    gradients = torch.autograd.grad(got, inputs, grad), torch.autograd.grad(exact, wide, grad.double())
    for ours, theirs in [(got, exact), *zip(*gradients, strict=True)]:
        assert_rounded(ours, theirs)


@every_dtype
@every_norm
@pytest.mark.parametrize("shape", [(7, 3, 64), (5, 77), (3, 40_000)], ids=str)
def test_add_gives_the_norm_of_torchs_sum_and_that_sum(device, name, dtype, shape, assert_same_bits):
    x, weight, _, grad = operands(shape, dtype, device)
    norm = getattr(custom_ops, name)
    for add in (torch.randn_like(x), torch.randn_like(x[0]), torch.randn_like(x[..., :1])):
        inputs = [each.requires_grad_() for each in (x, add, weight)]
        fused, total = norm(x, shape[-1], weight, add=add), x + add
        apart = norm(total, shape[-1], weight), total
        for got, expected in zip(fused, apart, strict=True):
            assert_same_bits(got.detach(), expected.detach())
        for used in (slice(0, 1), slice(1, 2), slice(0, 2)):
            got, expected = (
                torch.autograd.grad(
                    each[used], inputs, [grad, grad.flip(0)][used], retain_graph=True, allow_unused=True
                )
                for each in (fused, apart)
            )
            # Apart, the norm's gradient is rounded before the sum's is added to it.
            for ours, theirs in zip(got, expected, strict=True):
                assert (ours is None) == (theirs is None)
                if ours is not None:
                    distance = (ours.double() - theirs).norm()
                    assert distance <= (2 * torch.finfo(dtype).eps + 2**-18) * theirs.double().norm()


@pytest.mark.parametrize("width", [7, 768, 40_000])
def test_layer_norm_loses_nothing_to_a_large_mean(device, width):
    x = 1000 + torch.randn(5, width, device=device)
    # The mean itself is rounded to float32, which moves the result by up to half of its step.
    error = custom_ops.layer_norm(x, width) - F.layer_norm(x.double(), (width,))
    assert (error * x.std(-1, correction=0, keepdim=True)).abs().max() <= 2**-14
    for value in (1000.1, -3e7, 1e18):
        assert custom_ops.layer_norm(torch.full_like(x, value), width).eq(0).all()


@every_dtype
@every_call
@pytest.mark.parametrize("width", [1, 64, 77, 40_000])
def test_infinities_and_nans_stay_in_their_rows(device, name, dtype, width):
    x, weight, bias, _ = operands((8, width), dtype, device)
    x[0, 0], x[1, -1], x[2, width // 2], x[3], x[4] = math.nan, math.inf, -math.inf, -math.inf, 0
    if name == "softmax":
        x[5], x[6, : width - 1] = torch.finfo(dtype).min, -math.inf
    # On a GPU, torch's rms_norm turns all of a row with an infinity into NaN. Its formula and its CPU kernel do not.
    exact = CALLS[name](F, *(each.cpu().double() for each in (x, weight, bias)))
    torch.testing.assert_close(CALLS[name](custom_ops, x, weight, bias).cpu(), exact.to(dtype), equal_nan=True)


@pytest.mark.parametrize("dim", range(-4, 4))
def test_softmax_along_any_dimension(device, dim):
    x = torch.randn(3, 40, 5, 33, device=device, requires_grad=True)
    for view in (x, x.permute(2, 0, 3, 1)):
        got, expected = custom_ops.softmax(view, dim), view.softmax(dim)
        torch.testing.assert_close(got, expected, check_stride=True)
        torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (got, expected)))


def test_softmax_of_one_number(device):
    assert custom_ops.softmax(torch.tensor(3.0, device=device), 0).tolist() == 1


@every_call
@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (2, 0, 8)], ids=str)
def test_empty(device, name, shape):
    inputs = [each.requires_grad_() for each in operands(shape, torch.float32, device)[:3]]
    y = CALLS[name](custom_ops, *inputs)
    assert y.shape == shape
    for gradient, each in zip(torch.autograd.grad(y.sum(), inputs, materialize_grads=True), inputs, strict=True):
        assert torch.equal(gradient, torch.zeros_like(each))


@pytest.mark.gpu
@every_norm
@pytest.mark.parametrize("shape", [(16384, 4096), (100_000, 128), (3001, 777), (300, 40_000)], ids=str)
def test_the_gradients_are_the_same_in_every_run(cuda, name, shape):
    *inputs, grad = (each.requires_grad_() for each in operands(shape, torch.float32, cuda))
    runs = [
        torch.autograd.grad(CALLS[name](custom_ops, *inputs), inputs, grad, materialize_grads=True) for _ in range(5)
    ]
    assert all(all(map(torch.equal, runs[0], run)) for run in runs[1:])


@every_call
def test_each_row_is_read_in_vectors_by_one_launch(emulated, name):
    x, weight, bias, _ = operands((33, 1024), torch.bfloat16, "cpu")
    y = CALLS[name](custom_ops, x, weight, bias)
    assert (emulated.launches, emulated.bytes_stored, emulated.element_loads) == (1, y.nbytes, 0)


@pytest.mark.parametrize("offset", [0, 3])
@pytest.mark.parametrize("width", [77, 1025])
def test_ragged_rows_are_read_in_vectors_that_stay_inside_the_tensor(emulated, width, offset):
    x = torch.randn(offset + 33 * width).bfloat16()[offset:].view(33, width)
    y = custom_ops.softmax(x, -1)
    assert emulated.bytes_stored == y.nbytes
    assert emulated.element_loads <= 32 * (len(x) if offset else 1)
    assert x.data_ptr() <= emulated.lowest_load and emulated.end_of_loads <= x.data_ptr() + x.nbytes


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: custom_ops.rms_norm(x, 4), ValueError, r"normalized_shape \[4\] .* has shape \[4, 8\]"),
        (lambda x: custom_ops.rms_norm(x, ()), ValueError, "normalized_shape"),
        (lambda x: custom_ops.layer_norm(x, (2, 4, 8)), ValueError, "normalized_shape"),
        (lambda x: custom_ops.layer_norm(x, 8.0), TypeError, "normalized_shape takes integers"),
        (lambda x: custom_ops.rms_norm(x, 8, x), ValueError, "weight has shape"),
        (lambda x: custom_ops.layer_norm(x, 8, x[0], x[0, :1]), ValueError, "bias has shape"),
        (lambda x: custom_ops.layer_norm(x, 8, x[0].half()), TypeError, "matching dtypes"),
        (lambda x: custom_ops.rms_norm(x, 8, 2.0), TypeError, "weight must be a tensor"),
        (lambda x: custom_ops.rms_norm(x, 8, weight_offset=1), ValueError, "needs a weight"),
        (lambda x: custom_ops.rms_norm(x, 8, eps="small"), TypeError, "eps must be a real number"),
        (lambda x: custom_ops.layer_norm(x, 8, eps=None), TypeError, "eps must be a real number"),
        (lambda x: custom_ops.rms_norm(x[0], 8, add=x), ValueError, "add has shape"),
        (lambda x: custom_ops.layer_norm(x, 8, add=x.half()), TypeError, "matching dtypes"),
        (lambda x: custom_ops.rms_norm(x.double(), 8), TypeError, "unsupported dtype"),
        (lambda x: custom_ops.softmax(x.long(), 0), TypeError, "unsupported dtype"),
        (lambda x: custom_ops.softmax(x, 2), IndexError, "out of range"),
        (lambda x: custom_ops.softmax(x, None), TypeError, "dim takes integers"),
        (lambda x: custom_ops.softmax(x.detach().to_sparse(), 1), ValueError, "dense"),
        (lambda x: custom_ops.softmax(x[0, :1].expand(2**30 + 1), 0), ValueError, r"at most 2\^30"),
        (lambda x: custom_ops.softmax(x, 1, backend="amd"), ValueError, "unknown backend"),
    ],
)
@pytest.mark.parametrize("grad", [False, True])
def test_bad_arguments_are_refused(device, call, error, words, grad):
    with pytest.raises(error, match=words):
        call(torch.ones(4, 8, device=device, requires_grad=grad))
