"""`mul=`: an activation times another tensor, with the bits of the two steps."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import custom_ops
from custom_ops._table import ACTIVATIONS

FLOATS = [torch.float16, torch.bfloat16, torch.float32]
CALLS = [*[(each.name, {}) for each in ACTIVATIONS], ("gelu", {"approximate": "tanh"}), ("celu", {"alpha": -0.5})]
every_call = pytest.mark.parametrize(("name", "keywords"), CALLS, ids=[f"{name}{each or ''}" for name, each in CALLS])

LAYOUTS = {
    "alike": lambda new: (new(6, 40, 64), new(6, 40, 64)),
    "odd length": lambda new: (new(1003), new(1003)),
    "one vector and a bit": lambda new: (new(9), new(9)),
    "halves of one tensor": lambda new: new(12, 128).chunk(2, -1),
    "odd halves": lambda new: new(12, 154).chunk(2, -1),
    "interleaved": lambda new: new(12, 64, 2).unbind(-1),
    "misaligned": lambda new: (new(1001)[1:], new(1000)),
    "one row": lambda new: (new(6, 40, 64), new(64)),
    "one for each row": lambda new: (new(40, 64), new(40, 1)),
    "one number": lambda new: (new(1001), new(())),
    "transposed": lambda new: (new(72, 136), new(136, 72).t()),
    "far apart": lambda new: (new(20, 2**16)[:, :64], new(20, 64)),
    "empty": lambda new: (new(0, 8), new(8)),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@every_call
def test_mul_has_the_bits_of_two_steps(device, name, keywords, dtype, assert_same_bits):
    function = partial(getattr(custom_ops, name), **keywords)
    for make in LAYOUTS.values():
        src, mul = (each.requires_grad_() for each in make(lambda *shape: torch.randn(*shape, device=device).to(dtype)))
        for add in (None, torch.randn_like(src).requires_grad_()):
            got, expected = function(src, add=add, mul=mul), function(src, add=add) * mul
            assert_same_bits(got.detach(), expected.detach())
            inputs, grad = [each for each in (src, mul, add) if each is not None], torch.randn_like(got)
            for ours, theirs in zip(*(torch.autograd.grad(y, inputs, grad) for y in (got, expected)), strict=True):
                # torch sums a broadcast gradient in an order that follows its strides.
                (assert_same_bits if ours.shape == src.shape else torch.testing.assert_close)(ours, theirs)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@every_call
def test_mul_on_all_values(device, name, keywords, dtype, assert_same_bits):
    function = partial(getattr(custom_ops, name), **keywords)
    src = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    mul = src[torch.randperm(2**16)]
    assert_same_bits(function(src, mul=mul), function(src) * mul)


def test_either_input_may_be_the_output(device):
    for which in range(2):
        tensors = [torch.randn(1003, device=device) for _ in range(2)]
        with custom_ops.prepare_silu(tensors[which], tensors[0], mul=tensors[1]) as prepared:
            for _ in range(2):
                expected = F.silu(tensors[0]) * tensors[1]
                torch.testing.assert_close(prepared.run(), expected)


def test_a_write_is_followed_by_autograd(device):
    x, y = torch.randn(2, 9, device=device, requires_grad=True)
    results = custom_ops.gelu_(torch.empty(9, device=device), x, mul=y), F.gelu(x) * y
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), (x, y)) for each in results))


def test_one_launch_each_way(emulated):
    src, mul = (each.requires_grad_() for each in torch.randn(12, 128).chunk(2, -1))
    y = custom_ops.silu(src, mul=mul)
    torch.autograd.grad(y, (src, mul), torch.ones_like(y))
    assert (emulated.launches, emulated.bytes_stored, emulated.element_loads) == (2, 3 * y.nbytes, 0)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda x, out: x.new_ones(3), ValueError, "mul has shape"),
        (lambda x, out: x.new_ones(2, 4, 8), ValueError, "mul has shape"),
        (lambda x, out: x.half(), TypeError, "matching dtypes"),
        (lambda x, out: 2.0, TypeError, "mul must be a tensor"),
        (lambda x, out: out[0], ValueError, "partly overlaps"),
    ],
)
def test_a_bad_mul_is_refused(device, make, error, words):
    src, out = torch.ones(4, 8, device=device), torch.zeros(4, 8, device=device)
    with pytest.raises(error, match=words):
        custom_ops.silu_(out, src, mul=make(src, out))
    assert out.eq(0).all()
