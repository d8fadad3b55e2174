"""The norms, softmax, `mul=` and rope among torch's other parts: autograd's ways, torch.compile and autocast."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

import custom_ops
from custom_ops import _native
from custom_ops._table import ACTIVATIONS

ops = torch.ops.custom_ops
close = partial(torch.testing.assert_close, rtol=1e-3, atol=1e-3)


def norm_in_steps(function, src, *arguments, add=None):
    return function(src, *arguments) if add is None else (function(total := src + add, *arguments), total)


def layer_norm_by_formula(x, shape, weight=1, bias=0):
    """torch's own takes its statistics for constants in a third derivative."""
    variance, mean = torch.var_mean(x, list(range(-len(shape), 0)), correction=0, keepdim=True)
    return (x - mean) * (variance + 1e-5).rsqrt() * weight + bias


def turned(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def activation_in_steps(function, src, add=None, mul=None):
    result = function(src if add is None else src + add)
    return result if mul is None else result * mul


TORCHS = SimpleNamespace(
    rms_norm=partial(norm_in_steps, F.rms_norm),
    layer_norm=partial(norm_in_steps, F.layer_norm),
    softmax=torch.softmax,
    vector_add=torch.add,
    rope=lambda query, key, cos, sin: [turned(query, cos, sin), turned(key, cos, sin)],
    **{each.name: partial(activation_in_steps, getattr(F, each.name)) for each in ACTIVATIONS},
)

# Functions of a library, two tensors of shape (5, 8) and one of (8,), which give several results.
CALLS = {
    "rms_norm": lambda of, x, y, w: [of.rms_norm(x, (8,), w), of.rms_norm(y, (8,))],
    "rms_norm with add": lambda of, x, y, w: of.rms_norm(x, (8,), w, add=y),
    "layer_norm": lambda of, x, y, w: [of.layer_norm(x, (8,), w, w * 2), of.layer_norm(y, y.shape)],
    "layer_norm with add": lambda of, x, y, w: [*of.layer_norm(x, (8,), w, add=y), of.layer_norm(y, (8,), add=w)[0]],
    "softmax": lambda of, x, y, w: [of.softmax(x * w, -1), of.softmax(y, 0)],
    "mul": lambda of, x, y, w: [of.silu(x, mul=y), of.gelu(x, add=y, mul=w), of.relu(y, mul=x)],
    "rope": lambda of, x, y, w: of.rope(x * w, y, w.detach().cos(), w.detach().sin()),
    "learned rope": lambda of, x, y, w: of.rope(x, y, w.cos(), w.sin()),
}
every_call = pytest.mark.parametrize("name", CALLS)


def dispatched(call, *inputs):
    """As our functions run the first time in a process."""
    kernels = _native.kernels

    class Declining:
        def __getattr__(self, name):
            return lambda caller, *rest: (
                None if caller == _native.Caller.USER else getattr(kernels, name)(caller, *rest)
            )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_native, "kernels", Declining())
        return call(custom_ops, *inputs)


def losses(name):
    """Ours by the direct way, ours through the dispatcher, and torch's."""
    ways = [partial(CALLS[name], custom_ops), partial(dispatched, CALLS[name]), partial(CALLS[name], TORCHS)]
    return [lambda *inputs, way=way: sum(each.sin().sum() for each in way(*inputs)) for way in ways]


@pytest.fixture
def inputs(device):
    return tuple(torch.randn(shape, device=device, requires_grad=True) for shape in [(5, 8), (5, 8), (8,)])


@every_call
def test_three_orders_of_derivative_are_torchs(inputs, name, monkeypatch):
    monkeypatch.setattr(TORCHS, "layer_norm", partial(norm_in_steps, layer_norm_by_formula))

    def derivatives(loss):
        found = [
            torch.autograd.grad(loss(*inputs), inputs),
            torch.autograd.grad(loss(*inputs), inputs, create_graph=True),
        ]
        for _ in range(2):
            found.append(
                torch.autograd.grad(sum(each.square().mean() for each in found[-1]), inputs, create_graph=True)
            )
        return found

    *ours, torchs = map(derivatives, losses(name))
    for got in ours:
        close(got, torchs)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@every_call
def test_torch_func(inputs, name):
    x, y, w = (each.detach() for each in inputs)

    def transformed(loss):
        grad = torch.func.grad(loss, argnums=(0, 1, 2))
        second = torch.func.grad(lambda x: grad(x, y, w)[0].square().sum())
        return grad(x, y, w), second(x), torch.func.vmap(grad, (0, None, None))(torch.stack([x, y]), y, w)

    ours, _, torchs = map(transformed, losses(name))
    close(ours, torchs)


@every_call
def test_a_checkpoint_may_run_one_way_and_then_the_other(inputs, name):
    direct, through_the_dispatcher, torchs = losses(name)
    ways = iter([through_the_dispatcher, direct])
    loss = checkpoint(lambda *each: next(ways)(*each), *inputs, use_reentrant=False)
    close(torch.autograd.grad(loss, inputs), torch.autograd.grad(torchs(*inputs), inputs))


def everything(of, *inputs):
    return sum(each.sin().sum() for call in CALLS.values() for each in call(of, *inputs))


def test_compiled_autograd(inputs):
    calls = [call for name, call in CALLS.items() if name != "learned rope"]
    ours, torchs = (
        sum(each.sin().sum() for call in calls for each in call(of, *inputs)) for of in (custom_ops, TORCHS)
    )
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        ours.backward()
    close(tuple(each.grad for each in inputs), torch.autograd.grad(torchs, inputs))


def test_compiles_with_no_graph_break(device):
    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    for rows in (5, 7):  # the second makes the shapes symbolic
        inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in [(rows, 8), (rows, 8), (8,)]]
        got, expected = compiled(custom_ops, *inputs), everything(TORCHS, *inputs)
        close((got, torch.autograd.grad(got, inputs)), (expected, torch.autograd.grad(expected, inputs)))


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_export_and_trace(inputs):
    class Model(torch.nn.Module):
        def forward(self, x, y, w):
            return everything(custom_ops, x, y, w)

    example, others = tuple(each.detach() for each in inputs), [torch.randn_like(each) for each in inputs]
    for captured in (torch.export.export(Model(), example).module(), torch.jit.trace(Model(), example)):
        assert "rms_norm" in str(captured.graph)
        close(captured(*others), everything(TORCHS, *others))


def test_opcheck(inputs):
    x, y, w = inputs
    plain = [each.detach() for each in inputs]
    statistics = ops.layer_norm(plain[0], [8], None, None, 1e-5, None, 0.0)[2]
    for op, arguments in [
        (ops.rms_norm, (x.t(), [5], None, None, None, None, 0.0)),
        (ops.rms_norm, (x, [8], w, None, 1e-6, y, 1.0)),
        (ops.layer_norm, (x, [8], w, w, 1e-5, y, 0.0)),
        (ops.layer_norm_backward, (plain[1], None, plain[0], 1, plain[2], statistics, 1e-5, 0.0, True, False, True)),
        (ops.softmax, (x, 0)),
        (ops.softmax_backward, (x, y, 1)),
        (ops.silu, (x, w, y)),
        (ops.silu_gated_backward, (x, y, None, w)),
        (ops.rope, (x, y.t().contiguous().t(), plain[2], plain[2])),
    ]:
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.gpu
def test_a_cuda_graph_replays_both_passes(cuda):
    tensors = [torch.randn(shape, device=cuda) for shape in [(500, 8), (500, 8), (8,)]]

    def step():
        inputs = [each.detach().requires_grad_() for each in tensors]
        return torch.autograd.grad(everything(custom_ops, *inputs), inputs)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gradients = step()
    for _ in range(2):
        tensors[0].normal_()
        graph.replay()
        assert all(map(torch.equal, gradients, step()))


UNDER_AUTOCAST = {
    **{name: call for name, call in CALLS.items() if "rope" not in name},
    "activations": lambda of, x, y, w: [getattr(of, each.name)(x) for each in ACTIVATIONS],
    "softplus": lambda of, x, y, w: [of.softplus(x, add=w), of.softplus(x, mul=y), of.softplus(x, add=y, mul=w)],
    "rope": lambda of, x, y, w: of.rope(x, x * 2, w.cos(), w.sin()),
    "add": lambda of, x, y, w: [of.vector_add(x, y)],
}
MIXES = pytest.mark.parametrize("wide", [(), (2,), (1, 2), (0, 1, 2)], ids=lambda wide: f"float32 at {wide}")


def mixed(wide, device):
    dtypes = [torch.float32 if i in wide else torch.bfloat16 for i in range(3)]
    return [
        torch.randn(shape, dtype=dtype, device=device) for shape, dtype in zip([(5, 8), (5, 8), 8], dtypes, strict=True)
    ]


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@MIXES
@pytest.mark.parametrize("name", UNDER_AUTOCAST)
def test_autocast_gives_torchs_dtypes_and_values(device, name, wide):
    inputs = [each.requires_grad_() for each in mixed(wide, device)]
    found = []
    for of in (custom_ops, TORCHS):
        with torch.autocast(device, torch.bfloat16):
            results = UNDER_AUTOCAST[name](of, *inputs)
        loss = sum(each.float().sin().sum() for each in results)
        found.append([*results, *torch.autograd.grad(loss, inputs, materialize_grads=True)])
    for got, expected in zip(*found, strict=True):
        assert got.dtype == expected.dtype
        assert (got - expected).float().norm() <= 0.03 * expected.float().norm()


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@MIXES
@pytest.mark.parametrize("name", UNDER_AUTOCAST)
def test_cudas_rules_are_followed_on_any_machine(name, wide):
    torch.set_autocast_enabled("cuda", True)
    try:
        with FakeTensorMode():
            inputs = mixed(wide, "cuda")
            got, expected = ([each.dtype for each in UNDER_AUTOCAST[name](of, *inputs)] for of in (custom_ops, TORCHS))
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert got == expected
