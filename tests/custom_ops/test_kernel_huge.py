"""Tensors of more than 2^32 elements, and offsets past that."""

import pytest
import torch

import custom_ops

pytestmark = pytest.mark.gpu

COUNT = 2**32 + 2**20 + 3
SIDE = 2**16 + 8  # its square is past 2^32 too


@pytest.fixture(autouse=True)
def _room(cuda):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 40 * 2**30:
        pytest.skip("needs 40 GiB of free GPU memory")
    yield
    torch.cuda.empty_cache()


def chunks(*tensors):
    """Small enough for torch's own kernels to be a reference."""
    return zip(*(tensor.split(2**28 * len(tensor) // tensor.numel()) for tensor in tensors), strict=True)


def random(*shape):
    x = torch.empty(shape, dtype=torch.float16, device="cuda")
    for (part,) in chunks(x):
        part.normal_()
    return x


def test_fill():
    x = torch.zeros(COUNT + 2, dtype=torch.int8, device="cuda")
    custom_ops.fill_(x[1:-1], 7)
    assert all(part.eq(7).all() for (part,) in chunks(x[1:-1]))
    assert x[0] == x[-1] == 0


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32], ids=str)
def test_arange(dtype):
    first = -(2**31) + 5
    for (part,) in chunks(custom_ops.arange(first, first + COUNT, 1, dtype)):
        assert torch.equal(part, torch.arange(first, first + len(part), device="cuda").to(dtype))
        first += len(part)
    assert first == -(2**31) + 5 + COUNT


def test_add():
    a, b = random(COUNT), random(COUNT + 1)[1:]
    assert all(torch.equal(got, x + y) for got, x, y in chunks(custom_ops.vector_add(a, b), a, b))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.t(),
        lambda x: x[1:, 3:].t(),
        lambda x: x[:, 1:],
        lambda x: x[:, ::3],
        lambda x: x[:, :8],
    ],
    ids=["contiguous", "transposed", "transposed and odd", "sliced", "stepped", "few but far apart"],
)
def test_relu(view):
    src = view(random(SIDE, SIDE))
    out = torch.full(src.shape, torch.nan, dtype=src.dtype, device="cuda")
    custom_ops.relu_(out, src)
    assert all(torch.equal(got, x.relu()) for got, x in chunks(out, src))


@pytest.mark.parametrize("width", [4096, 2**18])
@pytest.mark.parametrize("name", ["rms_norm", "layer_norm", "softmax"])
def test_rows(name, width):
    def call(of, x, weight):
        return of.softmax(x, 1) if name == "softmax" else getattr(of, name)(x, [width], weight)

    x, weight = random(COUNT // width + 1, width).requires_grad_(), random(width).requires_grad_()
    y = call(custom_ops, x, weight)
    of_x, of_weight = torch.autograd.grad(y, (x, weight), x.detach()[:1].expand_as(x), materialize_grads=True)
    total = torch.zeros(width, device="cuda")
    for part, got, gradient in chunks(x.detach(), y.detach(), of_x):
        wide = part.float().requires_grad_(), weight.detach().float().requires_grad_()
        expected = call(torch.nn.functional, *wide)
        gradients = torch.autograd.grad(expected, wide, x.detach()[:1].float().expand_as(part), materialize_grads=True)
        torch.testing.assert_close((got, gradient), (expected.half(), gradients[0].half()))
        total += gradients[1]
    finite = total.abs() < 6e4
    torch.testing.assert_close(of_weight[finite].float(), total[finite], rtol=1e-3, atol=0.05)


def test_mul():
    a, b = random(COUNT), random(COUNT)
    assert all(torch.equal(got, x.relu() * y) for got, x, y in chunks(custom_ops.relu(a, mul=b), a, b))


def test_rope():
    query, key, cos, sin = random(COUNT // 128 + 1, 128), random(3, 128), random(128), random(128)
    for x, result in zip((query, key), custom_ops.rope(query, key, cos, sin), strict=True):
        for part, got in chunks(x, result):
            first, second = part.float().chunk(2, -1)
            torch.testing.assert_close(got, (part.float() * cos + torch.cat([-second, first], -1) * sin).half())
