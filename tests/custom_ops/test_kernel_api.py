"""The allocating, `out` and prepared form of each operation, and what they refuse."""

import math
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import custom_ops

FLOATS = [torch.float16, torch.bfloat16, torch.float32]
SHAPES = [(), (0,), (3, 0, 2), (1,), (1024,), (32, 64), (3, 5, 7, 11), (2, 3, 1, 2, 3, 1, 2, 3)]

# name: (number of tensors, further arguments, torch's own)
OPERATIONS = {
    "relu": (1, (), torch.relu),
    "leaky_relu": (1, (0.2,), F.leaky_relu),
    "celu": (1, (0.7,), F.celu),
    "elu": (1, (0.7,), F.elu),
    "gelu": (1, ("tanh",), lambda x, approximate: F.gelu(x, approximate=approximate)),
    "silu": (1, (), F.silu),
    "mish": (1, (), F.mish),
    "softplus": (1, (2.0, 3.0), F.softplus),
    "vector_add": (2, (), torch.add),
}
ACTIVATIONS = [name for name in OPERATIONS if name != "vector_add"]


def write_directly(name, out, *arguments, **keywords):
    return getattr(custom_ops, f"{name}_")(out, *arguments, **keywords)


def write_prepared(name, out, *arguments, **keywords):
    with getattr(custom_ops, f"prepare_{name}")(out, *arguments, **keywords) as prepared:
        return prepared.run()


@pytest.fixture(params=[write_directly, write_prepared], ids=["out", "prepared"])
def write(request):
    return request.param


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_form_agrees_with_torch(device, write, name, dtype):
    count, parameters, reference = OPERATIONS[name]
    for shape in SHAPES:
        tensors = [torch.randn(shape, dtype=dtype, device=device) for _ in range(count)]
        expected = reference(*tensors, *parameters)
        torch.testing.assert_close(getattr(custom_ops, name)(*tensors, *parameters, backend="nvidia"), expected)
        for out in (torch.full_like(expected, math.nan), tensors[-1]):
            assert write(name, out, *tensors, *parameters, backend="nvidia") is out
            torch.testing.assert_close(out, expected)


def test_defaults_and_keywords(device):
    x = torch.randn(100, device=device)
    torch.testing.assert_close(custom_ops.leaky_relu(x), F.leaky_relu(x))
    torch.testing.assert_close(custom_ops.celu(x), F.celu(x))
    torch.testing.assert_close(custom_ops.relu(src=x, negative_slope=0.25), F.leaky_relu(x, 0.25))
    torch.testing.assert_close(custom_ops.celu(x, alpha=2), F.celu(x, 2))
    torch.testing.assert_close(custom_ops.leaky_relu(x, np.float32(0.5)), F.leaky_relu(x, 0.5))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_source_broadcasts(device, write, name):
    _, parameters, reference = OPERATIONS[name]
    for shape in [(), (64,), (32, 1), (1, 1)]:
        src, out = torch.randn(shape, device=device), torch.empty(32, 64, device=device)
        write(name, out, src, *parameters)
        torch.testing.assert_close(out, reference(src, *parameters).expand(32, 64))


def test_a_new_tensor_keeps_the_memory_format(device):
    x = torch.randn(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last)
    for view in (x, x[0].mT, x[:, :, ::2], x[:1].expand(3, -1, -1, -1)):
        assert custom_ops.relu(view).stride() == custom_ops.fill(view, 1).stride() == torch.empty_like(view).stride()


def test_fill_and_arange_in_every_form(device, write):
    x = torch.zeros(4, 6, device=device)
    for value in (3, torch.tensor(3.0), torch.tensor(3, device=device), np.int32(3)):
        assert custom_ops.fill(x, value).eq(3).all()
        assert x.eq(0).all()
        out = x.clone()
        assert write("fill", out, value) is out
        assert out.eq(3).all()
    assert write("arange", x, 1, 13, 0.5) is x
    assert x.flatten().tolist() == [1 + i / 2 for i in range(24)]


def test_fill_with_one_of_its_own_elements(device):
    x = torch.arange(100_000.0, device=device)
    assert custom_ops.fill_(x, x[70_000]).eq(70_000).all()


def test_arange_infers_the_dtype_as_torch_does(device):
    for bounds in [(0, 5, 1), (0.0, 5, 1), (0, 5, 0.5), (3, 3, 1)]:
        torch.testing.assert_close(custom_ops.arange(*bounds), torch.arange(*bounds, device=device))


def test_a_prepared_operation_reads_its_tensors_at_each_run(device):
    a, b, out = (torch.randn(1024, device=device) for _ in range(3))
    value, filled = torch.tensor(0.0, device=device), torch.ones(9, device=device)
    before = out.clone()
    with custom_ops.prepare_vector_add(out, a, b) as add, custom_ops.prepare_fill(filled, value) as fill:
        assert torch.equal(out, before)
        for step in range(3):
            a.normal_()
            value.fill_(step)
            assert torch.equal(add.run(), a + b)
            assert fill.run().eq(step).all()


def test_a_destroyed_operation_lets_go_and_refuses_to_run(device):
    out = torch.zeros(8, device=device)
    src = torch.ones(8, device=device)
    prepared, held = custom_ops.prepare_relu(out, src), weakref.ref(src)
    del src
    assert held() is not None
    prepared.destroy()
    prepared.destroy()
    assert held() is None
    for use in (prepared.run, prepared.__enter__):
        with pytest.raises(RuntimeError, match="destroyed"):
            use()
    assert out.eq(0).all()


def test_a_prepared_operation_notices_that_its_tensors_changed(device):
    out, src = torch.zeros(8, device=device), torch.ones(8, device=device)
    prepared = custom_ops.prepare_relu(out, src)
    out.resize_(4)
    with pytest.raises(ValueError, match="broadcastable"):
        prepared.run()
    out.resize_(8).untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage"):
        prepared.run()


# Each makes the arguments from `x`, 64 floats, which must come out as they went in.
BAD_CALLS = [
    *[
        (name, make, error, words)
        for name in ACTIVATIONS
        for make, error, words in [
            (lambda x: (x[:8], x[16:32]), ValueError, "broadcastable"),
            (lambda x: (x[:8], x[16:32].view(2, 8)), ValueError, "broadcastable"),
            (lambda x: (x[:0], x[16:18]), ValueError, "broadcastable"),
            (lambda x: (x[:16].expand(8, 16), x.new_ones(8, 16)), ValueError, "writable output"),
            (lambda x: (x.unfold(0, 4, 2), x.new_ones(4)), ValueError, "writable output"),
            (lambda x: (x, x.half()), TypeError, "matching dtypes"),
            (lambda x: (x.view(torch.float64), x[:32].double()), TypeError, "unsupported dtype"),
            (lambda x: (x.view(torch.int32), x.int()), TypeError, "unsupported dtype"),
            (lambda x: (x[1:], x[:-1]), ValueError, "overlap"),
            (lambda x: (x.view(8, 8), x.view(8, 8).t()), ValueError, "overlap"),
            (lambda x: (x.view(8, 8), x[:8]), ValueError, "overlap"),
            (lambda x: (x, [1.0]), TypeError, "must be a tensor"),
        ]
    ],
    *[(name, lambda x: (x, x, "1"), TypeError, "real number") for name in ("relu", "leaky_relu", "celu", "elu")],
    ("celu", lambda x: (x, x, 0), ValueError, "alpha"),
    ("celu", lambda x: (x[:0], x[:0], -0.0), ValueError, "alpha"),
    ("vector_add", lambda x: (x, x, x[:1].clone()), ValueError, "matching shapes"),
    ("vector_add", lambda x: (x[:8], x.clone(), x.clone()), ValueError, "matching shapes"),
    ("vector_add", lambda x: (x, x, x.half()), TypeError, "matching dtypes"),
    ("vector_add", lambda x: (x.view(torch.float64),) * 3, TypeError, "unsupported dtype"),
    ("vector_add", lambda x: (x.view(8, 8).t(),) * 3, ValueError, "contiguous"),
    ("vector_add", lambda x: (x[:32], x[:32], x.clone()[::2]), ValueError, "contiguous"),
    ("vector_add", lambda x: (x[:1].expand(64), x.clone(), x.clone()), ValueError, "writable output"),
    ("vector_add", lambda x: (x[1:], x[1:], x[:-1]), ValueError, "overlap"),
    ("fill", lambda x: (x.expand(2, 64), 1), ValueError, "writable output"),
    ("fill", lambda x: (x, x.new_ones(2)), ValueError, "0-d"),
    ("fill", lambda x: (x, 1j), TypeError, "real number"),
    ("fill", lambda x: (x.view(torch.complex64), 1), TypeError, "unsupported dtype"),
    ("fill", lambda x: (x.view(torch.int8), 300), RuntimeError, "overflow"),
    ("arange", lambda x: (x, 0, 64, 0), ValueError, "step"),
    ("arange", lambda x: (x, 0, 63, 1), ValueError, "63 elements"),
    ("arange", lambda x: (x, 0, 64, -1), RuntimeError, "step sign"),
    ("arange", lambda x: (x, 0, math.inf, 1), RuntimeError, "unsupported range"),
    ("arange", lambda x: (x.view(torch.int64), 0, 16, 0.5), ValueError, "step"),
    ("arange", lambda x: (x.view(torch.bool), 0, 256, 1), TypeError, "unsupported dtype"),
    ("arange", lambda x: (x[:1].expand(64), 0, 64, 1), ValueError, "writable output"),
]


@pytest.mark.parametrize(
    ("name", "make", "error", "words"), BAD_CALLS, ids=[f"{call[0]}-{call[3]}" for call in BAD_CALLS]
)
def test_a_bad_call_is_refused_before_anything_is_written(device, name, make, error, words):
    x = -torch.rand(64, device=device)
    before = x.clone()
    for function in (f"{name}_", f"prepare_{name}"):
        with pytest.raises(error, match=words):
            getattr(custom_ops, function)(*make(x))
    assert torch.equal(x, before)
    assert x._version == 0


def test_the_allocating_forms_refuse_the_same(device):
    x = torch.ones(4, 4, device=device)
    for call, error, words in [
        (lambda: custom_ops.relu(x.double()), TypeError, "unsupported dtype"),
        (lambda: custom_ops.celu(x, 0), ValueError, "alpha"),
        (lambda: custom_ops.vector_add(x, x[0]), ValueError, "matching shapes"),
        (lambda: custom_ops.vector_add(x, x.half()), TypeError, "matching dtypes"),
        (lambda: custom_ops.vector_add(x.t(), x.t()), ValueError, "contiguous"),
        (lambda: custom_ops.arange(0, 1, 0), ValueError, "step"),
        (lambda: custom_ops.arange(0, 1, 1, "float32"), TypeError, "torch.dtype"),
        (lambda: custom_ops.relu(x.to_sparse()), ValueError, "dense"),
    ]:
        with pytest.raises(error, match=words):
            call()


def arguments_on_the_cpu(function):
    x = torch.ones(4)
    name = function.removeprefix("prepare_").removesuffix("_")
    inputs = {"vector_add": (x, x), "fill": (x, 1), "arange": (0, 4, 1)}.get(name, (x,))
    return inputs if function == name or name == "fill" else (x, *inputs)


FUNCTIONS = [form.format(name) for name in [*OPERATIONS, "fill", "arange"] for form in ("{}", "{}_", "prepare_{}")]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_an_unknown_backend_is_refused(function):
    with pytest.raises(ValueError, match="unknown backend 'metax'"):
        getattr(custom_ops, function)(*arguments_on_the_cpu(function), backend="metax")


@pytest.mark.parametrize("function", [name for name in FUNCTIONS if name != "arange"])
def test_cpu_tensors_are_refused_with_or_without_a_gpu(function):
    with pytest.raises(ValueError, match="CUDA tensors"):
        getattr(custom_ops, function)(*arguments_on_the_cpu(function))


@pytest.mark.gpu
def test_one_cpu_tensor_among_others_is_refused(cuda):
    here, there = torch.ones(4, device=cuda), torch.ones(4)
    for out, src in [(here, there), (there, here), (here, there[0]), (there[0], here[0])]:
        with pytest.raises(ValueError, match="CUDA tensors"):
            custom_ops.relu_(out, src)


def test_tensors_on_different_gpus_are_refused(emulator):
    # The emulator takes the meta device for a second GPU.
    first, second = torch.ones(4), torch.ones(4, device="meta")
    with pytest.raises(ValueError, match="same GPU"):
        emulator.vector_add(custom_ops._native.Caller.DISPATCHER, first, second)


def test_a_gpu_that_is_too_old_is_refused_and_left_to_torch(device):
    x = torch.ones(4, device=device)
    custom_ops._native.kernels.set_too_old([x.get_device()])
    try:
        for call in (lambda: custom_ops.gelu(x), lambda: custom_ops.fill_(x, 2), lambda: custom_ops.arange(0, 4, 1)):
            with pytest.raises(ValueError, match=r"8\.0 or newer"):
                call()
        with custom_ops.use_custom_ops() as used:
            assert (x.relu() + x.fill_(2)).tolist() == [3] * 4
        assert (used.launches, used.fallbacks) == ({}, {"relu": 1, "add": 1, "fill": 1})
    finally:
        custom_ops._native.kernels.set_too_old([])
