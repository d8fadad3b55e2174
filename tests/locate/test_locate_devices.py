"""`locate` on CUDA, and on a stand-in that needs no capture either."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests import locate
from layer_tests.engine.backends import registry
from layer_tests.engine.backends.base import Backend
from layer_tests.engine.capture import Capture
from layer_tests.inputs.outputs import snapshot
from layer_tests.support.torch_private import DispatchMode, op_name

X = torch.randn(8, 16, generator=torch.Generator().manual_seed(0))


class TakingCeluForRelu(DispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return torch.relu(args[0]) if op_name(op) == "aten::celu" else op(*args, **(kwargs or {}))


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
            with torch.no_grad(), TakingCeluForRelu():
                result = call(captured.program)
            return snapshot(result)

        yield run


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setitem(registry.NAMED, "OTHER", StandIn)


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


def test_a_device_without_a_capture_is_searched(stand_in):
    findings = locate(net(Apply(lambda x: x - 1), nn.CELU()), (X,), devices=["OTHER"])
    assert verdicts(findings) == [("3", "aten.celu.default", "defect")]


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
