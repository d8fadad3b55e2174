"""`locate` on small models with planted faults."""

import inspect
import json
import math
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import layer_tests
from layer_tests import locate
from tests.planted import Fault
from tests.scripts import run_in_worker

pytestmark = pytest.mark.planted(
    softplus="ignores_arguments",
    sinh="wrong_value",
    cosh="wrong_shape",
    acos="wrong_dtype",
    sin="loses_nan",
    tan="crash",
    loop="hang",
    atan="unsupported",
    erf="unsupported",
    asinh=Fault("wrong_value", after="add"),
    asin=Fault("wrong_dtype", decoder="fx"),
    cumsum=Fault("wrong_value", more_than=12),
)

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Block(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.linear, self.activation = nn.Linear(4, 4), activation

    def forward(self, x):
        y = self.linear(x).relu_()
        y[1:] *= 0.5
        left, right = y.split(2, 1)
        return self.activation(torch.cat([right, left], 1).view(x.size(0), -1)) + x


class Net(nn.Module):
    def __init__(self, *activations):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.ModuleList(Block(a if isinstance(a, nn.Module) else Apply(a)) for a in activations)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def softplus():
    return nn.Softplus(beta=3)


def blamed(findings):
    return [(culprit.module_path, culprit.op) for culprit in findings.culprits]


def test_the_name_is_the_function_after_any_import():
    from layer_tests.locate import search

    assert layer_tests.locate is locate is search.locate
    assert list(inspect.signature(locate).parameters) == list(inspect.signature(layer_tests.check).parameters)


def test_a_sound_model_has_no_culprit():
    findings = locate(Net(nn.GELU(), nn.Tanh()), (X,), modes=["trace", "script", "export"])
    assert findings.ok
    assert (findings.culprits, findings.first, findings.harmless, findings.notes) == ([], None, [], ())
    assert [max(layer.error for layer in profile.layers) < 1e-5 for profile in findings.profiles] == [True] * 3


@pytest.mark.parametrize("mode", ["trace", "script", "export"])
def test_the_defect_is_named_and_nothing_downstream(mode):
    model = Net(nn.GELU(), softplus(), nn.Tanh())
    state, weights = torch.get_rng_state(), [weight.clone() for weight in model.parameters()]
    findings = locate(model, {"x": X}, modes=[mode])
    assert blamed(findings) == [("blocks.1.activation", "aten.softplus.default")]
    culprit = findings.first
    assert (culprit.kind, culprit.status, culprit.seen) == ("defect", "wrong_value", (f"{mode} on CPU",))
    # Without its beta, it is furthest off at zero.
    assert culprit.max_error == pytest.approx(math.log(2) * (1 - 1 / 3), rel=1e-3)
    if mode != "script":
        assert (culprit.source.file, culprit.source.line) == (__file__, inspect.getsourcelines(Block.forward)[1] + 4)
    assert findings.profiles[0].jumps[0].module_path == "blocks.1.activation"
    assert json.loads(findings.to_json())["culprits"][0]["source"] == culprit.source
    assert model.training
    assert torch.equal(state, torch.get_rng_state())
    assert all(map(torch.equal, weights, model.parameters()))


@pytest.mark.parametrize("budget_mib", [256, 0.0005])
def test_every_culprit_is_listed_in_order(budget_mib):
    model = Net(softplus(), nn.Tanh(), lambda x: x * x.tanh().sinh(), softplus())
    lines = []
    findings = locate(model, (X,), budget_mib=budget_mib, progress=lines.append)
    assert blamed(findings) == [
        ("blocks.0.activation", "aten.softplus.default"),
        ("blocks.2.activation", "aten.sinh.default"),
        ("blocks.3.activation", "aten.softplus.default"),
    ]
    assert any("part 3 of" in line for line in lines) == (budget_mib < 1)


def test_a_defect_behind_a_wrong_shape_is_found():
    model = Net(lambda x: x + x.cosh().sum(0), lambda x: x, softplus())
    assert blamed(locate(model, (X,))) == [
        ("blocks.0.activation", "aten.cosh.default"),
        ("blocks.2.activation", "aten.softplus.default"),
    ]


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.scale, self.after = Net(nn.GELU()), Apply(lambda x: x.tan()), Net(softplus())

    def forward(self, x, scale):
        x = self.before(x)
        scale = self.scale(scale)
        return self.after(x * scale), scale


def test_a_crash_is_bisected_and_the_search_goes_on():
    findings = locate(Scaled(), (X, torch.tensor(2.0)))
    assert findings.report.results[0].status == "crash"
    assert [(culprit.module_path, culprit.status) for culprit in findings.culprits] == [
        ("scale", "crash"),
        ("after.blocks.0.activation", "wrong_value"),
    ]


class Halving(nn.Module):
    def forward(self, x):
        while bool(x > 1):
            x = x / 2
        return x


def test_a_hang_is_bisected():
    model = nn.Sequential(OrderedDict(before=nn.ReLU(), halving=Halving()))
    findings = locate(model, (torch.tensor(5.0),), modes=["script"], timeout=2)
    assert blamed(findings) == [("halving", "prim.Loop")]
    assert findings.first.status == "hang"


def test_all_unsupported_operations_are_listed_at_once():
    lines = []
    findings = locate(Net(lambda x: (x + 1).atan(), nn.Tanh(), torch.erf), (X,), progress=lines.append)
    assert blamed(findings) == [
        ("blocks.0.activation", "aten.atan.default"),
        ("blocks.2.activation", "aten.erf.default"),
    ]
    assert {culprit.status for culprit in findings.culprits} == {"unsupported"}
    # The whole, each of the two, and the rest.
    assert sum("trying" in line for line in lines) <= 5


def test_operations_that_are_wrong_only_together_give_the_smallest_span():
    def model(x, y):
        total = x.abs() + y
        unrelated = y.cos()
        return total.asinh() * 2 + unrelated

    findings = locate(model, (X, X[0]))
    (culprit,) = findings.culprits
    assert culprit.kind == "combination"
    assert [operation.op for operation in culprit.span] == ["aten.add.Tensor", "aten.asinh.default"]


def test_an_operation_that_writes_to_a_view_is_tried_alone():
    def model(x):
        base = x.clone()
        base[1:].sinh_()
        return base

    (culprit,) = locate(model, (X,)).culprits
    assert (culprit.kind, culprit.op) == ("defect", "aten.sinh_.default")


def test_a_defect_of_one_mode_is_said_to_be_so():
    findings = locate(lambda x: (x.tanh().asin(), x + 1), (X,), modes=["trace", "export"])
    assert [(culprit.status, culprit.seen) for culprit in findings.culprits] == [("wrong_dtype", ("export on CPU",))]
    assert findings.notes == ("On CPU it fails only with export. With trace it is right.",)


def test_a_defect_at_a_second_shape_is_found():
    model = Apply(lambda x: x.cumsum(0).sum() + x)
    findings = locate(model, (torch.zeros(4),), more_inputs=[(torch.zeros(21),)])
    assert blamed(findings) == [("", "aten.cumsum.default")]
    assert "more_inputs[0]" in findings.first.message


def test_a_trace_that_missed_a_branch_blames_the_branch():
    findings = locate(lambda x: x.sin() if x.sum() > 0 else x.cos(), (X.abs(),), more_inputs=[(-X.abs(),)])
    assert not findings.ok
    assert [culprit.op for culprit in findings.culprits] == ["python.branch"]
    assert "look at how it was captured" in findings.notes[0]


def test_a_failed_capture_blames_no_operation():
    findings = locate(lambda x: x.sin() if x.sum() > 0 else x.cos(), (X,), modes=["export"])
    assert not findings.ok
    assert not findings.culprits
    assert "PyTorch's own export fails" in findings.notes[0]


@pytest.mark.parametrize(("last", "op"), [(softplus(), "aten.softplus.default"), (torch.erf, "aten.erf.default")])
def test_an_extreme_value_that_the_model_discards_is_harmless(last, op):
    def guarded(x):
        return torch.where(x > 0, x.sqrt().sin(), x)

    findings = locate(Net(lambda x: guarded(x - 0.1), last), (X,))
    assert blamed(findings) == [("blocks.1.activation", op)]
    assert findings.harmless[0].op == "aten.sin.default"


def test_an_early_difference_that_meets_a_later_defect_is_still_harmless():
    def model(x, cosine):
        angle = cosine.acos()
        return F.softplus(x, beta=3) * angle

    findings = locate(model, (X, torch.tensor(0.5)))
    assert blamed(findings) == [("", "aten.softplus.default")]
    assert [(each.op, each.status) for each in findings.harmless] == [("aten.acos.default", "wrong_dtype")]


def test_an_extreme_value_that_the_outputs_show_is_a_culprit():
    findings = locate(lambda x: F.softplus(x, beta=3) + (x / 0 * 0).sin()[0], (X,))
    assert blamed(findings) == [("", "aten.softplus.default"), ("", "aten.sin.default")]


def test_a_gross_defect_is_listed_though_the_outputs_hide_it():
    findings = locate(lambda x: F.softplus(x, beta=3).argmax(), (X,))
    assert findings.report.ok
    assert not findings.ok
    assert blamed(findings) == [("", "aten.softplus.default")]


def test_random_operations_are_not_blamed():
    assert blamed(locate(Net(lambda x: x + torch.rand_like(x), nn.Tanh()), (X,))) == []


class Sharp(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return F.softplus(x, beta=3)


@pytest.mark.parametrize("form", ["exported", "scripted", "shared", "autograd"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_forms_of_model(form):
    model = Net(nn.Tanh(), Sharp.apply if form == "autograd" else softplus()).eval()
    if form == "exported":
        model = torch.export.export(model, (), {"x": X})
    elif form == "scripted":
        model = torch.jit.script(model)
    elif form == "shared":
        model.alias = model.blocks[1]
    assert blamed(locate(model, {"x": X})) == [("blocks.1.activation", "aten.softplus.default")]


class WithASize(nn.Module):
    def forward(self, x):
        return x.cos().view(x.size(0), -1).sinh()


@pytest.mark.parametrize(("model", "mode"), [(Net(nn.Tanh(), softplus()), "trace"), (WithASize(), "script")])
def test_the_reproducer_stands_alone_and_fails(model, mode, tmp_path):
    script = locate(model, (X,), modes=[mode]).first.reproducer
    assert "layer_tests" not in script
    assert "linear" not in script
    assert run_in_worker(script, tmp_path).message.startswith("AssertionError")


@pytest.mark.parametrize("wrong", [{"budget_mib": 0}, {"modes": ["trase"]}, {"devices": ["CUP"]}])
def test_wrong_arguments_raise(wrong):
    with pytest.raises(ValueError, match=r"budget|'trace'|'CPU'"):
        locate(nn.ReLU(), (X,), **wrong)
