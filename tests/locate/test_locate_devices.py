"""`locate` at lower precision and on CUDA. Few CPUs have FP16, so a stand-in device computes in it."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests import locate
from layer_tests.backends import registry
from layer_tests.backends.base import Backend
from layer_tests.capture import Capture
from layer_tests.core.outputs import snapshot
from layer_tests.core.torch_private import DispatchMode, op_name, tree_map

X = torch.randn(8, 16, generator=torch.Generator().manual_seed(0))


class InHalf(DispatchMode):
    """Rounds what each operation takes and gives to FP16. `bias` makes each rounding go one way."""

    def __init__(self, precision, bias):
        super().__init__()
        self.precision, self.bias = precision, bias

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        def rounded(value):
            is_float = isinstance(value, torch.Tensor) and value.dtype == torch.float32
            return value.half().float() if is_float and self.precision == "FP16" else value

        if op_name(op) == "aten::celu":
            op = torch.ops.aten.relu.default
            args = args[:1]
        if op.is_view:
            return op(*args, **(kwargs or {}))
        result = op(*tree_map(rounded, args), **(kwargs or {}))
        return rounded(result * (1 + self.bias) if self.precision == "FP16" and self.bias else result)


class StandIn(Backend):
    """A device that needs no capture, as CUDA, and takes celu for relu."""

    title = "the stand-in"

    @classmethod
    def needs(cls, device):
        return []

    def captures(self, options):
        return [Capture("direct")]

    @contextlib.contextmanager
    def build(self, captured, workload, info):
        def run(call):
            with torch.no_grad(), InHalf(self.precision, bias=1e-3 if self.device == "BIASED" else 0):
                result = call(captured.program)
            return snapshot(result)

        yield run


@pytest.fixture
def stand_in(monkeypatch):
    for device in ("HALF", "BIASED"):
        monkeypatch.setitem(registry.NAMED, device, StandIn)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def net(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 16), nn.LeakyReLU(), *middle, nn.Linear(16, 16), nn.ReLU())


def verdicts(findings):
    return [(culprit.module_path, culprit.op, culprit.kind) for culprit in findings.culprits]


def test_an_overflow_is_named_where_it_begins(stand_in):
    norm = Apply(lambda x: x / ((1000 * x).square().mean(-1, keepdim=True) + 1).sqrt() * 1000)
    findings = locate(net(norm), (X,), devices=["HALF"], precision="FP16")
    assert verdicts(findings) == [("2", "aten.square.default", "overflow")]


def test_a_defect_is_told_from_rounding(stand_in):
    findings = locate(net(Apply(lambda x: x - 1), nn.CELU()), (X,), devices=["HALF"], precision="FP16")
    assert verdicts(findings) == [("3", "aten.celu.default", "defect")]


def test_cancellation_is_a_jump_and_no_culprit(stand_in):
    shifted = (Apply(lambda x: x + 100), Apply(lambda x: x - 100))
    findings = locate(net(*shifted), (X,), devices=["HALF"], precision="FP16")
    assert findings.ok
    assert [layer.module_path for layer in findings.profiles[0].jumps] == ["3"]


def test_drift_is_told_from_a_defect(stand_in):
    model = nn.Sequential(*(Apply(lambda x: x * 1.01) for _ in range(80)))
    findings = locate(model, (X,), devices=["BIASED"], precision="FP16")
    assert not findings.ok
    assert not findings.culprits
    assert "this is drift" in findings.notes[0]
    errors = [layer.error for layer in findings.profiles[0].layers]
    assert errors[-1] > 3 * errors[10] > 9 * errors[0]


def test_bfloat16_on_the_cpu_blames_only_the_defect():
    findings = locate(net(nn.LayerNorm(16), nn.Softplus(beta=3), nn.GELU()), (X,), precision="BF16")
    assert verdicts(findings) == [("3", "aten.softplus.default", "defect")]


def shifted_celu():
    """With a tensor that the graph makes on the device that it saw."""
    return net(Apply(lambda x: x - torch.arange(16.0, device=x.device) / 8), Apply(lambda x: F.celu(x.t()).t()))


@pytest.mark.gpu
def test_sound_kernels_are_not_blamed():
    findings = locate(shifted_celu(), (X,), devices=["CUDA"])
    assert findings.ok, findings
    assert findings.profiles[0].label == "custom_ops on CUDA"


@pytest.mark.gpu
@pytest.mark.parametrize("traced", [False, True])
def test_a_spoiled_kernel_is_named(spoiled_kernels, traced):
    model = net(Apply(lambda x: x - 1), nn.CELU()) if traced else shifted_celu()
    findings = locate(torch.jit.trace(model, X) if traced else model, (X,), devices=["CPU", "CUDA"])
    assert verdicts(findings) == [("3", "aten.celu.default", "defect")], findings
    assert findings.first.seen == ("custom_ops on CUDA",)
    assert "custom_ops" in findings.first.reproducer
