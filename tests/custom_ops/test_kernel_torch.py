"""The kernels among torch's other parts: autograd, torch.compile, export and graphs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import custom_ops

ops = torch.ops.custom_ops

# name: (ours, torch's own), as functions of two tensors
DIFFERENTIABLE = {
    "relu with a slope": (lambda x, y: custom_ops.relu(x, 0.3), lambda x, y: F.leaky_relu(x, 0.3)),
    "add": (custom_ops.vector_add, torch.add),
    "fill": (lambda x, y: custom_ops.fill(x, 2), lambda x, y: torch.fill(x, 2)),
    "fill with a tensor": (lambda x, y: custom_ops.fill(x, y[0, 1]), lambda x, y: torch.fill(x, y[0, 1])),
    "celu in place": (lambda x, y: custom_ops.celu_(z := x * 2, z), lambda x, y: F.celu(x * 2)),
    "broadcast relu": (lambda x, y: custom_ops.relu_(y * 1, x[0]), lambda x, y: (y * 1).copy_(F.relu(x[0]))),
    "add into": (lambda x, y: custom_ops.vector_add_(torch.empty_like(x), x, y), torch.add),
    "fill of a slice": (lambda x, y: custom_ops.fill_((x * y)[1], 2)._base, lambda x, y: (x * y)[1].fill_(2)._base),
    "prepared": (lambda x, y: custom_ops.prepare_celu(torch.empty_like(x), x).run(), lambda x, y: F.celu(x)),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_first_and_second_derivatives_are_torchs(device, name):
    inputs, weights = torch.randn(2, 5, 7, device=device), torch.randn(5, 7, device=device)
    inputs[0, 0, 0] = 0
    inputs.requires_grad_()

    def derivatives(function):
        result = function(*inputs)
        (first,) = torch.autograd.grad((result * weights + inputs).square().sum(), inputs, create_graph=True)
        return result, first, torch.autograd.grad(first.square().sum(), inputs)

    ours, theirs = DIFFERENTIABLE[name]
    torch.testing.assert_close(derivatives(ours), derivatives(theirs), rtol=1e-4, atol=1e-4)


WRITES = {
    "relu": lambda out: custom_ops.relu_(out, out),
    "leaky_relu": lambda out: custom_ops.leaky_relu_(out, out),
    "celu": lambda out: custom_ops.celu_(out, out),
    "add": lambda out: custom_ops.vector_add_(out, out, out),
    "fill": lambda out: custom_ops.fill_(out, 1),
    "arange": lambda out: custom_ops.arange_(out, 0, 8, 1),
    "prepared": lambda out: custom_ops.prepare_fill(out, 1).run(),
    "torch.ops": lambda out: ops.fill_(out, 1),
}


@pytest.mark.parametrize("name", WRITES)
def test_autograd_notices_a_write_to_what_it_saved(device, name):
    saved = torch.randn(8, device=device)
    loss = (torch.ones(8, device=device, requires_grad=True) * saved).sum()
    WRITES[name](saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_leaf_is_written_only_where_torch_allows(device):
    leaf = torch.nn.Parameter(torch.zeros(8, device=device))
    with pytest.raises(RuntimeError, match="leaf"):
        custom_ops.fill_(leaf, 1)
    assert leaf.eq(0).all()
    with torch.no_grad():
        assert custom_ops.fill_(leaf, 1).eq(1).all()


def test_inference_mode(device):
    with torch.inference_mode():
        x = custom_ops.arange(-2, 2, 1.0)
        assert custom_ops.relu_(x, x).tolist() == [0, 0, 0, 1]
    with pytest.raises(RuntimeError, match="inference"):
        custom_ops.fill_(x, 5)
    assert custom_ops.relu(x).tolist() == [0, 0, 0, 1]


def test_a_lazily_negated_view_is_read_as_negated(device):
    src = torch.randn(9, dtype=torch.complex64, device=device).conj().imag
    assert src.is_neg()
    assert torch.equal(custom_ops.relu(src), src.relu())
    assert torch.equal(custom_ops.relu_(torch.empty(9, device=device), src), src.relu())


@pytest.mark.parametrize("name", WRITES)
def test_a_lazily_negated_view_is_written_as_negated(device, name):
    z = torch.randn(8, dtype=torch.complex64, device=device)
    out, real = z.conj().imag, z.real.clone()
    expected = out.resolve_neg()
    WRITES[name](expected)
    WRITES[name](out)
    assert torch.equal(z, torch.complex(real, -expected))
    assert z._version > 0


def test_a_subclass_stays_one(device):
    class Marked(torch.Tensor):
        pass

    x = torch.randn(5, device=device)
    got = custom_ops.relu(x.as_subclass(Marked))
    assert type(got) is Marked
    assert torch.equal(got, x.relu())


@pytest.mark.parametrize("name", ["vector_add", "fill", "fill_from", "arange"])
def test_opcheck(device, name):
    def new(*shape, grad=False):
        return torch.randn(shape, device=device, requires_grad=grad)

    def arguments(grad):
        x = new(4, 6, grad=grad)
        others = {"vector_add": new(4, 6, grad=grad), "fill_from": new(grad=grad)}
        return (0, 12, 0.5) if name == "arange" else (x, others.get(name, 0.5))

    written = arguments(False)[1:] if name.startswith("fill") else arguments(False)
    for op, each in [(name, arguments(True)), (f"{name}_", (new(4, 6), *written))]:
        assert set(torch.library.opcheck(getattr(ops, op).default, each).values()) == {"SUCCESS"}


def every_form(x):
    y = custom_ops.vector_add(custom_ops.celu(x, 0.5), custom_ops.leaky_relu(x))
    y = custom_ops.gelu(y, "tanh", add=x[0])
    out = custom_ops.fill(x, 2.0)
    custom_ops.relu_(out[1:], y[0], 0.1)
    custom_ops.fill_(out[:, 0], y[1, 1])
    custom_ops.celu_(out, out)
    custom_ops.silu_(out, out, add=y)
    custom_ops.vector_add_(out, out, y)
    custom_ops.arange_(out[2], 0, x.shape[1], 1)
    return custom_ops.relu(out) + custom_ops.arange(0, x.shape[1], 1)


@pytest.mark.parametrize("grad", [False, True], ids=["inference", "training"])
def test_compiles_with_no_graph_break(device, grad):
    torch.compiler.reset()
    compiled = torch.compile(every_form, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    for shape in [(4, 6), (5, 9)]:  # the second makes the shapes symbolic
        x = torch.randn(shape, device=device, requires_grad=grad)
        got, expected = compiled(x), every_form(x)
        torch.testing.assert_close(got, expected)
        if grad:
            torch.testing.assert_close(torch.autograd.grad(got.sum(), x), torch.autograd.grad(expected.sum(), x))


def test_a_prepared_operation_compiles(device):
    x, out = torch.randn(2, 8, device=device)
    x, out = x.clone(), out.clone()
    prepared = custom_ops.prepare_relu(out, x)
    assert torch.equal(torch.compile(lambda: prepared.run() * 2, fullgraph=True, backend="aot_eager")(), x.relu() * 2)
    assert torch.equal(out, x.relu())


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_export_and_trace_record_the_operators(device):
    class Model(torch.nn.Module):
        def forward(self, x):
            return custom_ops.celu(x, 0.5)

    first, second = torch.randn(2, 6, device=device)
    for captured in (torch.export.export(Model(), (first,)).module(), torch.jit.trace(Model(), first)):
        assert "celu" in str(captured.graph)
        torch.testing.assert_close(captured(second), F.celu(second, 0.5))


@pytest.mark.gpu
def test_nothing_waits_for_the_gpu(cuda):
    x, value = torch.randn(4, 6, device=cuda), torch.tensor(3, device=cuda)

    def work():
        every_form(x)
        custom_ops.fill_(x, value)
        with custom_ops.use_custom_ops():
            x[1:] = value
            x.fill_(value)

    work()  # loading a kernel may wait
    torch.cuda._sleep(1_000_000_000)
    work()
    assert not torch.cuda.current_stream().query()
    assert x.eq(3).all()


@pytest.mark.gpu
def test_a_cuda_graph_replays_with_new_values(cuda):
    x, graph = torch.randn(4, 6, device=cuda), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = every_form(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(y, every_form(x))


@pytest.mark.gpu
def test_the_very_first_call_may_be_captured(cuda):
    script = """if True:
        import torch, custom_ops
        x, graph = torch.randn(99, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = custom_ops.relu(x)
        graph.replay()
        assert torch.equal(y, x.relu())
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(custom_ops.__file__).parents[1])
    assert done.returncode == 0


@pytest.mark.gpu
@pytest.mark.parametrize("side", [32, 1024, 4096])
def test_each_kernel_sees_all_that_the_one_before_wrote(cuda, side):
    # Ours may be placed on the GPU before the previous kernel has ended, and must then wait for it.
    a, b = torch.zeros(2, side, side, device=cuda)
    one, graph = torch.ones_like(a), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(100):
            custom_ops.vector_add_(b, a, one)
            custom_ops.relu_(a, b.t())
            custom_ops.fill_(b, a[-1, -1])
            custom_ops.relu_(a, b)
            a += one
    graph.replay()
    assert a.eq(200).all()


def test_many_threads_at_once(device):
    def work(value):
        x = torch.empty(10_000, device=device)
        return all(custom_ops.relu(custom_ops.fill_(x, value)).eq(max(value, 0)).all() for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(-4, 4)))
