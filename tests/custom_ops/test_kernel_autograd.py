"""The activations' gradients, by each of the ways in which torch asks for one."""

import gc
import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import custom_ops
from custom_ops._table import ACTIVATIONS

CALLS = [*[(each.name, {}) for each in ACTIVATIONS], ("gelu", {"approximate": "tanh"}), ("softplus", {"beta": 2.0})]
every_call = pytest.mark.parametrize(("name", "keywords"), CALLS, ids=[f"{name}{each or ''}" for name, each in CALLS])
close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4)


def contenders(name, keywords):
    """Ours by the direct way, ours through the dispatcher, and torch's: functions of a source and a bias."""

    def through(function):
        return lambda x, bias: function(x, **keywords) * function(x, add=bias, **keywords)

    def torchs(x, add=0, **keywords):
        return getattr(F, name)(x + add, **keywords)

    return map(through, [getattr(custom_ops, name), getattr(torch.ops.custom_ops, name), torchs])


@pytest.fixture
def inputs(device):
    return tuple(torch.randn(shape, device=device, requires_grad=True) for shape in [(5, 8), (8,)])


@every_call
def test_three_orders_of_derivative_are_torchs(inputs, name, keywords):
    def derivatives(function):
        found = [(function(*inputs),)]
        for _ in range(3):
            loss = sum(each.sin().sum() for each in found[-1])
            found.append(torch.autograd.grad(loss, inputs, create_graph=True))
        return found

    *ours, torchs = map(derivatives, contenders(name, keywords))
    for got in ours:
        close(got, torchs, rtol=1e-3, atol=1e-3)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@every_call
def test_torch_func(inputs, name, keywords):
    x, bias = (each.detach() for each in inputs)

    def transformed(function):
        grad = torch.func.grad(lambda x, bias: function(x, bias).sum(), argnums=(0, 1))
        return [
            grad(x, bias),
            torch.func.grad(lambda x: grad(x, bias)[0].square().sum())(x),
            torch.func.vmap(grad, in_dims=(0, None))(x, bias),
            torch.func.jacrev(function)(x[0], bias),
            torch.func.vjp(function, x, bias)[1](x),
            torch.autograd.grad(grad(*inputs)[1].square().sum(), inputs),
        ]

    *ours, torchs = map(transformed, contenders(name, keywords))
    for got in ours:
        close(got, torchs)


def test_torch_func_through_the_other_operations(device):
    def ours(x):
        y = custom_ops.vector_add(custom_ops.fill(x, x[0]), custom_ops.celu_(torch.empty_like(x), x))
        return (y * custom_ops.fill_(torch.empty(6, device=device), 2) * custom_ops.arange(0, 6, 1)).sum()

    def torchs(x):
        return ((x[0] + F.celu(x)) * 2 * torch.arange(6, device=device)).sum()

    x = torch.randn(6, device=device)
    close(torch.func.grad(ours)(x), torch.func.grad(torchs)(x))


def test_forward_mode_is_refused_and_never_silently_zero(device):
    x = torch.randn(6, device=device)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        custom_ops.silu(forward_ad.make_dual(x, x))
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(custom_ops.silu, (x,), (x,))
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.hessian(lambda x: custom_ops.silu(x).sum())(x)


@pytest.mark.parametrize("relu", [custom_ops.relu, torch.ops.custom_ops.relu], ids=["direct", "dispatched"])
def test_relu_saves_its_result_as_torch_does(inputs, relu):
    x, bias = inputs
    for add in (None, bias):
        h = x * 1
        y = relu(h, add=add)
        h += 1
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], (y > 0).float())
    y = relu(x)
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_change_to_what_was_saved_is_noticed(inputs):
    for changed in range(2):
        src, add = tensors = [each * 1 for each in inputs]
        y = custom_ops.gelu(src, add=add)
        tensors[changed] += 1
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


@pytest.mark.parametrize("function", [custom_ops.relu, custom_ops.mish])
def test_the_graph_lets_go_of_what_it_saved(inputs, function):
    h = inputs[0] * 1
    y = function(h)
    held, loss = [weakref.ref(each.untyped_storage()) for each in (h, y)], y.sum()
    del h, y
    loss.backward()
    gc.collect()
    assert [each() for each in held] == [None, None]
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_only_the_bias_needs_a_gradient(inputs):
    x, bias = inputs[0].detach(), inputs[1]
    close(*(torch.autograd.grad(y.sum(), bias) for y in (custom_ops.elu(x, add=bias), F.elu(x + bias))))


@pytest.mark.parametrize("name", ["relu", "gelu"])
def test_checkpoints_hooks_and_batched_gradients(inputs, name):
    def penalised(function):
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda each: each):
            (first,) = torch.autograd.grad(function(*inputs).sum(), inputs[0], create_graph=True)
            return torch.autograd.grad(first.square().sum(), inputs)

    direct, dispatched, torchs = contenders(name, {})
    ways = iter([dispatched, direct])  # as when the first call of a process is checkpointed
    y = checkpoint(lambda *each: next(ways)(*each), *inputs, use_reentrant=False)
    close(torch.autograd.grad(y.sum(), inputs), torch.autograd.grad(torchs(*inputs).sum(), inputs))
    close(penalised(direct), penalised(torchs))
    grads = torch.randn(3, *y.shape, device=y.device)
    close(*(torch.autograd.grad(each(*inputs), inputs, grads, is_grads_batched=True) for each in (direct, torchs)))


def test_compiled_autograd(inputs):
    ours, _, torchs = contenders("celu", {"alpha": 0.5})
    loss = ours(*inputs).sum() + custom_ops.relu(inputs[0]).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    expected = torch.autograd.grad(torchs(*inputs).sum() + inputs[0].relu().sum(), inputs)
    close(tuple(each.grad for each in inputs), expected)


@every_call
def test_the_backward_pass_is_one_kernel_of_ours(emulated, name, keywords):
    x = torch.randn(100, requires_grad=True)
    for function in (getattr(custom_ops, name), getattr(torch.ops.custom_ops, name)):
        y = function(x, **keywords)
        emulated.reset()
        torch.autograd.grad(y, x, torch.ones(100))
        assert emulated.launches == 1


@pytest.mark.parametrize("adds", [False, True], ids=["plain", "add"])
@every_call
def test_opcheck(inputs, name, keywords, adds):
    x, bias = inputs
    ops = torch.ops.custom_ops
    for op, tensors, add in [
        (name, (x,), bias),
        (f"{name}_", (torch.zeros_like(x), x.detach()), bias.detach()),
        (f"{name}_backward", (torch.randn_like(x).requires_grad_(), x), bias),
    ]:
        results = torch.library.opcheck(getattr(ops, op).default, tensors, {**keywords, "add": add if adds else None})
        assert set(results.values()) == {"SUCCESS"}
