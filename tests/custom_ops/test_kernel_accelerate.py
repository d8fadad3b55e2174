"""`accelerate` on layers that are written here: what it recognises, what it leaves, and that nobody could tell."""

import copy
import functools
import gc
import importlib.util
import io
import math
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from custom_ops import accelerate

WIDTH = 16


class Layer(nn.Module):
    """A leaf that computes `function(self, x)`."""

    def __init__(self, function, *parameters):
        super().__init__()
        self.function, self.eps = function, 1e-5
        for name in parameters:
            setattr(self, name, nn.Parameter(torch.randn(WIDTH)))

    def forward(self, x):
        return self.function(self, x)


def rms(x, eps=1e-6):
    return (x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)


def counting(self, x):
    self.calls = getattr(self, "calls", 0) + 1
    return rms(x)


def summary(model, capsys):
    """The lines that say what was replaced."""
    assert accelerate(model) is model
    return [" ".join(line.split()) for line in capsys.readouterr().err.splitlines() if line.startswith(" ")]


def assert_alike(original, fast, *inputs):
    found = []
    for model in (original, fast):
        leaves = [each.clone().requires_grad_() for each in inputs]
        result = model(*(each * 1 for each in leaves))
        results = [result] if isinstance(result, torch.Tensor) else list(result)
        loss = sum(each.sin().sum() for each in results)
        found.append([*results, *torch.autograd.grad(loss, [*leaves, *model.parameters()], materialize_grads=True)])
    for expected, got in zip(*found, strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=2e-5 * expected.abs().max().item())


RECOGNISED = {
    "rms_norm": [
        lambda: nn.RMSNorm(WIDTH),
        lambda: nn.RMSNorm((3, WIDTH), eps=0.1, elementwise_affine=False),
        lambda: Layer(lambda self, x: self.g * rms(x, self.eps), "g"),
        lambda: Layer(lambda self, x: (1 + self.scale) * rms(x), "scale"),
        lambda: Layer(lambda self, x: rms(x, 0.0)),
    ],
    "layer_norm": [
        lambda: nn.LayerNorm(WIDTH, eps=1e-12),
        lambda: nn.LayerNorm(WIDTH, bias=False),
        lambda: nn.LayerNorm((3, WIDTH)),
        lambda: Layer(lambda self, x: rms(x - x.mean(-1, True), 3e-4) * self.gamma + self.beta, "beta", "gamma"),
    ],
    "gelu": [
        nn.GELU,
        lambda: nn.GELU("tanh"),
        lambda: Layer(lambda self, x: x / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
    ],
    "silu": [nn.SiLU, lambda: Layer(lambda self, x: x * x.sigmoid())],
    "relu": [nn.ReLU],
}


@pytest.mark.parametrize(("name", "make"), [(name, make) for name in RECOGNISED for make in RECOGNISED[name]])
def test_a_layer_is_known_by_what_it_computes(device, name, make, capsys, launches):
    original = make().to(device)
    fast = copy.deepcopy(original)
    assert summary(fast, capsys) == [f"1 x {name}, for {type(original).__name__}"]
    x = torch.randn(2, 3, WIDTH, device=device)
    assert launches(lambda: fast(x)) == 1
    for scale in (1e-3, 1):
        assert_alike(original, fast, x * scale)


@pytest.mark.parametrize("width", [8, 4096])
def test_layers_of_one_class_are_told_apart_by_their_settings(device, width, capsys):
    original = nn.ModuleList(kind(width, eps=eps) for kind in (nn.RMSNorm, nn.LayerNorm) for eps in (1e-6, 1.0, 1e-6))
    fast, x = copy.deepcopy(original.to(device)), torch.randn(2, 3, width, device=device)
    assert summary(fast, capsys) == ["3 x rms_norm, for RMSNorm", "3 x layer_norm, for LayerNorm"]
    torch.testing.assert_close([each(x) for each in fast], [each(x) for each in original])


LOOKALIKES = {
    "eps outside the root": lambda: Layer(lambda self, x: x / (x.square().mean(-1, True).sqrt() + 1e-6) * self.g, "g"),
    "a sum for the mean": lambda: Layer(lambda self, x: x * (x.square().sum(-1, True) + 1e-6).rsqrt()),
    "the unbiased variance": lambda: Layer(
        lambda self, x: (x - x.mean(-1, True)) / (x.var(-1, True, True) + 1e-5).sqrt()
    ),
    "a clamped input": lambda: Layer(lambda self, x: rms(x.clamp(-6e4, 6e4))),
    "a clamped result": lambda: Layer(lambda self, x: (rms(x) * self.g).clamp(-50, 50), "g"),
    "a weight that is squared": lambda: Layer(lambda self, x: rms(x) * self.g.square(), "g"),
    "a bias on an rms norm": lambda: Layer(lambda self, x: rms(x) * self.g + self.b, "g", "b"),
    "detached statistics": lambda: Layer(lambda self, x: x * (x.detach().square().mean(-1, True) + 1e-6).rsqrt()),
    "a result in float32": lambda: Layer(lambda self, x: rms(x.float())),
    "dropout in training": lambda: Layer(lambda self, x: F.dropout(rms(x), 0.1, self.training)).eval(),
    "another dimension": lambda: Layer(lambda self, x: rms(x.transpose(1, -1)).transpose(1, -1)),
    "state": lambda: Layer(counting),
    "groups": lambda: nn.GroupNorm(1, WIDTH),
    "quick gelu": lambda: Layer(lambda self, x: x * (1.702 * x).sigmoid()),
    "clipped gelu": lambda: Layer(lambda self, x: F.gelu(x).clamp(-100, 100)),
    "relu6": nn.ReLU6,
    "in place": lambda: nn.SiLU(inplace=True),
    "lazy": nn.LazyBatchNorm1d,
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_is_left_alone(device, name, capsys):
    layer = LOOKALIKES[name]()
    kind, members, random = type(layer), set(vars(layer)), torch.get_rng_state()
    accelerate(layer)
    assert (type(layer), set(vars(layer))) == (kind, members)
    assert torch.equal(random, torch.get_rng_state())
    assert f"was recognised.\nLeft alone: 1 x {kind.__name__}." in capsys.readouterr().err


def halves(query, key, cos, sin, unsqueeze_dim=1):
    cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    return tuple(x * cos + x.roll(x.shape[-1] // 2, -1) * sin * signs(x) for x in (query, key))


def signs(x):
    return torch.arange(x.shape[-1], device=x.device).ge(x.shape[-1] // 2).to(x.dtype) * 2 - 1


def neighbours(query, key, cos, sin):
    return tuple(x * cos[:, None] + x.unflatten(-1, (-1, 2)).flip(-1).flatten(-2) * sin[:, None] for x in (query, key))


def logged(forward):
    @functools.wraps(forward)
    def wrapper(self, *arguments):
        return forward(self, *arguments) + 1

    return wrapper


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.act, self.in_place = nn.SiLU(), nn.ReLU(inplace=True)
        self.norm, self.function = nn.LayerNorm(WIDTH), F.gelu

    def forward(self, x):
        return self.act(self.a(x)) * self.b(x)


class Reversed(Block):
    def forward(self, x):
        gate, up = self.a(x).chunk(2, -1)
        return up * self.function(gate) + F.gelu(up, approximate="tanh") * gate


class InSteps(Block):
    @logged
    def forward(self, x):
        gate = self.act(self.a(x))
        up = self.b(x)
        return gate * up + super().forward(x)


class UsedTwice(Block):
    def forward(self, x):
        gate = self.act(self.a(x))
        return gate * self.b(x) + gate


class Overwritten(Block):
    def forward(self, x):
        with torch.no_grad():
            y = x.clone()
            gated = self.act(y) * self.in_place(y)
        return gated + x


class PreNorm(Block):
    def forward(self, x):
        for _ in range(2):
            x = x + self.a(x)
            residual = x
            x = residual + self.b(self.norm(x))
            x = self.norm(x) - x
        return x


class PostNorm(Block):
    def forward(self, x):
        if self.training:
            x = self.norm(x + self.a(x))
        return self.norm(x + 1)


class Turning(Block):
    def forward(self, x):
        query, key = self.a(x).unflatten(-1, (2, -1)), self.b(x).unflatten(-1, (2, -1))
        cos, sin = x.detach()[..., :8].cos(), x.detach()[..., 8:].sin()
        query, key = halves(query, key, cos, sin, unsqueeze_dim=2)
        query, key = halves(query.transpose(1, 2), key.transpose(1, 2), cos, sin)
        query, key = neighbours(query, key, cos, sin)
        return query, key


# What is fused in each, and how many of our kernels a call launches.
BLOCKS = {
    Block: (["1 x silu with mul="], 1),
    Reversed: (["2 x gelu with mul="], 2),
    InSteps: (["1 x silu with mul="], 2),
    UsedTwice: ([], 1),
    Overwritten: ([], 1),
    PreNorm: (["2 x layer_norm with add="], 4),
    PostNorm: (["2 x layer_norm with add="], 2),
    Turning: (["2 x rope"], 2),
}


@pytest.mark.parametrize("kind", BLOCKS, ids=lambda kind: kind.__name__)
def test_steps_are_fused_only_where_that_changes_nothing(device, kind, capsys, launches):
    original, (fused, count) = kind().to(device), BLOCKS[kind]
    fast, x = copy.deepcopy(original), torch.randn(2, 3, WIDTH, device=device)
    assert [line.split(",")[0] for line in summary(fast, capsys) if "inside" in line] == fused
    assert launches(lambda: fast(x)) == count
    assert_alike(original, fast, x)
    assert_alike(original.eval(), fast.eval(), x)
    assert_alike(original.double(), fast.double(), x.double())


@pytest.fixture
def pair(device):
    original = nn.Sequential(Block(), PreNorm(), Turning()).to(device)
    return original, accelerate(copy.deepcopy(original), quiet=True), torch.randn(2, 3, WIDTH, device=device)


def test_it_changes_only_that_model_and_only_once(pair, launches, capsys):
    original, fast, x = pair
    assert capsys.readouterr() == ("", "")
    kinds = [type(each) for each in fast.modules()]
    assert launches(lambda: original(x)) == 0
    assert [type(each) for each in accelerate(fast).modules()] == kinds
    assert (repr(fast), list(fast.state_dict())) == (repr(original), list(original.state_dict()))
    assert all(isinstance(each, type(its)) for each, its in zip(fast.modules(), original.modules(), strict=True))


def test_copies_and_pickles_keep_the_kernels(pair, launches):
    original, fast, x = pair
    file = io.BytesIO()
    torch.save(fast, file)
    for each in (copy.deepcopy(fast), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert launches(functools.partial(each, x)) == 7
        assert_alike(original, each, x)


def test_a_model_is_freed_without_the_collector(device):
    model = accelerate(Block().to(device), quiet=True)
    gc.collect()
    weight = weakref.ref(model.norm.weight)
    gc.disable()
    try:
        del model
        assert weight() is None
    finally:
        gc.enable()


def test_later_changes_are_followed(pair, monkeypatch):
    original, fast, x = pair
    for model in (original, fast):
        model[0].act = nn.Tanh()
        model[1].norm.eps = 0.5
    monkeypatch.setitem(globals(), "halves", lambda query, key, *others, **keywords: (key, query))
    assert_alike(original, fast, x)


def test_hooks_still_see_their_layers(pair):
    original, fast, x = pair
    for model in (original, fast):
        model[0].act.register_forward_hook(lambda module, inputs, result: result + 1)
        model[1].norm.register_forward_pre_hook(lambda module, inputs: inputs[0].cos())
    assert_alike(original, fast, x)


def test_a_result_has_the_strides_that_the_layer_gave_it(device):
    original = Layer(lambda self, x: rms(x) * self.g, "g").to(device)
    fast, x = accelerate(copy.deepcopy(original), quiet=True), torch.randn(2, 3, 4, WIDTH, device=device)
    for view in (x.transpose(1, 2), x[:, 1:], x.permute(2, 1, 0, 3)):
        torch.testing.assert_close(fast(view), original(view), check_stride=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("make", [each for makes in RECOGNISED.values() for each in makes])
def test_autocast_gives_the_dtypes_that_it_gave(device, make, dtype):
    original = make().to(device, dtype)
    fast, x = accelerate(copy.deepcopy(original), quiet=True), torch.randn(2, 3, WIDTH, device=device).to(dtype)
    with torch.autocast(device, torch.bfloat16):
        assert fast(x).dtype == original(x).dtype


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.device("meta")])
def test_the_callers_mode_does_not_matter(device, mode, capsys):
    with mode():
        assert len(summary(PreNorm().half(), capsys)) == 3


def test_a_source_that_has_changed_is_not_trusted(device, tmp_path, capsys):
    path = tmp_path / "edited.py"
    text = (
        "import torch\nclass Gated(torch.nn.Sequential):\n    def forward(self, x):\n        return self.act(x) + x\n"
    )
    path.write_text(text)
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text(text.replace("+", "*"))
    model, x = module.Gated(), torch.randn(8, device=device)
    model.act = nn.SiLU()
    torch.testing.assert_close(accelerate(model)(x), F.silu(x) + x)
    assert "the forward of Gated (its source cannot be read)" in capsys.readouterr().err


def test_a_model_on_the_cpu_runs_as_before(capsys):
    original, x = PreNorm(), torch.randn(2, 3, WIDTH)
    assert torch.equal(accelerate(copy.deepcopy(original))(x), original(x))
    assert "not on a GPU" in capsys.readouterr().err


def test_what_is_no_module_is_refused():
    with pytest.raises(TypeError, match=r"takes a torch\.nn\.Module, not function"):
        accelerate(rms)
