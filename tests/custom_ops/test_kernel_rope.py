"""rope against its formula in float64."""

import pytest
import torch

import custom_ops


def formula(x, cos, sin):
    if (x.dim(), cos.dim()) == (4, 3):
        cos, sin = cos[:, None], sin[:, None]
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def heads(new, count, width=64):
    return new(2, 5, count, width).transpose(1, 2)


# Each gives a query, a key, and the shape of the angles.
CASES = {
    "as attention has them": lambda new: (heads(new, 8), heads(new, 2), (2, 5, 64)),
    "one row of positions": lambda new: (heads(new, 4), heads(new, 4), (1, 5, 64)),
    "as many heads as batches": lambda new: (heads(new, 2), heads(new, 2), (2, 5, 64)),
    "contiguous": lambda new: (new(2, 4, 5, 128), new(2, 1, 5, 128), (5, 128)),
    "positions first": lambda new: (new(2, 5, 4, 96), new(2, 5, 2, 96), (2, 5, 1, 96)),
    "parts of one projection": lambda new: (*heads(new, 12).split(5, 1)[1:], (2, 5, 64)),
    "a part of each head": lambda new: (heads(new, 4)[..., :24], heads(new, 2)[..., :24], (2, 5, 24)),
    "halves that are no vectors": lambda new: (heads(new, 4, 6), heads(new, 2, 6), (2, 5, 6)),
    "one pair": lambda new: (new(2), new(2), (2,)),
    "wide": lambda new: (new(3, 5000), new(3, 5000), (3, 5000)),
    "stepped": lambda new: (heads(new, 4)[..., ::2], new(2, 2, 32, 5).mT, (2, 5, 32)),
    "far apart": lambda new: (new(20, 2**16)[:, :64], new(20, 64), (20, 64)),
    "no key": lambda new: (heads(new, 4), heads(new, 0), (2, 5, 64)),
    "no query": lambda new: (heads(new, 0), heads(new, 2), (2, 5, 64)),
    "no positions": lambda new: (new(2, 4, 0, 8), new(2, 2, 0, 8), (2, 0, 8)),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients_are_rounded_once(device, case, dtype):
    def new(*shape):
        return torch.randn(shape, device=device).to(dtype)

    *pair, shape = CASES[case](new)
    pair, cos, sin = [each.requires_grad_() for each in pair], new(*shape), new(*shape)
    wide = [each.detach().double().requires_grad_() for each in pair]
    got, exact = custom_ops.rope(*pair, cos, sin), [formula(each, cos.double(), sin.double()) for each in wide]
    grads = [new(*each.shape) for each in got]
    got = *got, *torch.autograd.grad(got, pair, grads)
    exact += torch.autograd.grad(exact, wide, [each.double() for each in grads])
    for ours, theirs in zip(got, exact, strict=True):
        assert ours.dtype == dtype
        torch.testing.assert_close(ours.double(), theirs, rtol=torch.finfo(dtype).eps / 2, atol=2e-6)


@pytest.mark.parametrize("used", [0, 1])
@pytest.mark.parametrize("learned", [False, True])
def test_one_result_alone_and_learned_angles(device, used, learned):
    query, key = (torch.randn(2, count, 5, 8, device=device, requires_grad=True) for count in (4, 2))
    cos, sin = (torch.randn(1, 5, 8, device=device, requires_grad=learned) for _ in range(2))
    inputs = [query, key, *([cos, sin] if learned else [])]
    results = custom_ops.rope(query, key, cos, sin)[used], formula(inputs[used], cos, sin)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), inputs, materialize_grads=True) for y in results))


def test_one_launch_keeps_the_strides_of_both(emulated):
    pair = heads(torch.randn, 8), heads(torch.randn, 2)
    results = custom_ops.rope(*pair, *torch.randn(2, 1, 5, 64))
    assert [each.stride() for each in results] == [each.stride() for each in pair]
    assert (emulated.launches, emulated.element_loads) == (1, 0)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda q, k, cos: (q[..., :7], k[..., :7], cos[..., :7]), ValueError, "even width"),
        (lambda q, k, cos: (q, k[..., :4], cos), ValueError, "one even width"),
        (lambda q, k, cos: (q, k[0], cos), ValueError, "equal rank"),
        (lambda q, k, cos: (q, k, cos[..., :4]), ValueError, "cos has shape .* as wide"),
        (lambda q, k, cos: (q, k, cos[..., :1]), ValueError, "cos has shape"),
        (lambda q, k, cos: (q, k, cos[:, :3]), ValueError, "cos has shape"),
        (lambda q, k, cos: (q, k[:, :, :3], cos), ValueError, "key of shape"),
        (lambda q, k, cos: (q.half(), k.half(), cos), TypeError, "matching dtypes"),
        (lambda q, k, cos: (q, None, cos), TypeError, "key must be a tensor"),
    ],
)
def test_bad_arguments_are_refused(device, change, error, words):
    query, key, cos = change(*(torch.ones(shape, device=device) for shape in [(2, 4, 5, 8), (2, 2, 5, 8), (2, 5, 8)]))
    with pytest.raises(error, match=words):
        custom_ops.rope(query, key, cos, cos)
