"""A GPU's large cases are run and judged in the worker. On the CPU, the example is sent there by force."""

import os
import time

import pytest
import torch
import torch.nn.functional as F

from layer_tests import check_kernel
from layer_tests.check_kernel import examiner
from layer_tests.check_kernel.report import Property
from layer_tests.engine import references
from tests.check_kernel.helpers import broken


@pytest.fixture
def x(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(examiner, "CPU", None)
    return torch.randn((512, 1024) if device == "cuda" else (16, 64), device=device)


@pytest.fixture
def never_judged_here(monkeypatch):
    monkeypatch.setattr(references.EagerReference, "__init__", None)


def checked(kernel, reference, *inputs, **options):
    report = check_kernel(kernel, reference, inputs, vary=False, **options)
    assert "judged on the CPU" not in str(report)
    return report


SOUND = {
    "another formula": (lambda x: x.log_softmax(1).exp(), lambda x: x.softmax(1)),
    "a sum in another order": (lambda x: x.flip(1).cumsum(1)[:, -1], lambda x: x.sum(1)),
    "a step": (lambda x: (1000 / (1 + x.neg().exp())).floor(), lambda x: (x.sigmoid() * 1000).floor()),
    "ties": (lambda x: x.shape[1] - 1 - x.round().flip(1).topk(1).indices, lambda x: x.round().topk(1).indices),
    "an offset": (lambda x: F.softplus(x).double().add(3000).float(), lambda x: x.exp().log1p() + 3000),
    "a cast": (lambda x: (x / 3 * 9).half().float(), lambda x: (x * 3).half().float()),
    "a number": (lambda x: (x + x, len(x)), lambda x: (2 * x, len(x))),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_kernel_passes(x, name, never_judged_here):
    checked(*SOUND[name], x).raise_for_status()


def test_gradients_times_and_authorship(x, never_judged_here):
    report = checked(lambda x: x * x.sigmoid(), F.silu, x.requires_grad_(), time=True)
    assert report.ok and len(report.passed) == 2
    assert report.timing.kernel > 0 and not report.authorship.own_code


def cached():
    kept = {}
    return lambda x: kept.setdefault(x.shape, x.relu())


@pytest.mark.parametrize(
    ("kernel", "wanted"),
    [
        (lambda x: x.relu() * 1.001, Property.VALUES),
        (torch.empty_like, Property.UNWRITTEN),
        (torch.relu_, Property.INPUT),
        (cached(), Property.STALE),
    ],
)
def test_a_failure_has_its_usual_name(x, kernel, wanted, never_judged_here):
    assert broken(checked(kernel, torch.relu, x)) == [wanted]


@pytest.mark.parametrize(
    ("kernel", "wanted"), [(lambda x: os.abort(), Property.CRASH), (lambda x: time.sleep(600), Property.HANG)]
)
def test_a_death_of_the_worker_is_the_kernels(x, kernel, wanted):
    assert broken(checked(kernel, torch.relu, x, timeout=0.25 if x.is_cpu else 1)) == [wanted]


@pytest.mark.gpu
def test_large_integers_and_masks(never_judged_here):
    table, mask = torch.randn(1000, 8, device="cuda"), torch.rand(1 << 16, 8, device="cuda") < 0.5
    indices = torch.randint(1000, (1 << 16,), device="cuda")
    report = checked(lambda t, i, m: t[i] * m, lambda t, i, m: F.embedding(i, t).where(m, 0), table, indices, mask)
    assert report.ok
