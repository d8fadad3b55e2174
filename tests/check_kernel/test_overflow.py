"""The case past 2^31 elements. On the CPU it is tried with a lower limit."""

import json
import math
import re
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from layer_tests import check_kernel
from layer_tests.check_kernel import checking, overflow, search
from layer_tests.check_kernel.report import Property
from tests.check_kernel.helpers import broken, only

NOT_JUDGED = "No case past 2^31 elements was judged"


@pytest.fixture
def limit(device, monkeypatch):
    """The offset at which 32 bits end, or one that stands for it and that no other case reaches."""
    monkeypatch.setattr(search, "MOST_ELEMENTS", {"cpu": 1 << 13, "cuda": 1 << 13})
    if device == "cuda":
        return 1 << 31
    monkeypatch.setattr(overflow, "ELEMENTS", (1 << 17) + (1 << 13))
    monkeypatch.setattr(overflow, "room", lambda examiner: 1 << 30)
    monkeypatch.setattr(checking, "_HAS_HUGE_CASE", ("cpu",))
    return 1 << 17


def checked(kernel, reference, *inputs, **options):
    return check_kernel(kernel, reference, inputs, **only("sizes", "overflow"), **options)


def spoilt_from(offset, tensor):
    tensor.view(-1)[offset : offset + 1] += 1
    return tensor


def test_one_wrong_element_past_the_limit_is_found(device, limit):
    x = torch.randn(16, 64, device=device)
    report = checked(lambda x: spoilt_from(limit, x.softmax(1)), lambda x: x.softmax(1), x)
    assert (broken(report), report.grade) == ([Property.OVERFLOW], "shapes")
    assert "Its offsets may need 64 bits" in str(report)


def test_the_backward_pass_of_a_mean_is_judged_too(device, limit):
    def kernel(x, target):
        x = x.view_as(x)
        if x.requires_grad:
            x.register_hook(lambda gradient: spoilt_from(limit, gradient.clone()))
        return F.cross_entropy(x, target)

    inputs = torch.randn(16, 64, device=device, requires_grad=True), torch.randint(64, (16,), device=device)
    assert broken(checked(kernel, F.cross_entropy, *inputs)) == [Property.OVERFLOW]


SOUND = {
    "a norm with a weight": (lambda x, w: F.rms_norm(x, x.shape[-1:], w, 1e-6), [(16, 64), (64,)]),
    "a count among the arguments": (lambda x, count: x * 2 if count == len(x) else x, [(256,), 256]),
    "a product": (torch.mm, [(32, 24), (24, 40)]),
    "sums of rows": (lambda x: x.sum(1), [(16, 64)]),
    "sums of columns": (lambda x: x.sum(0), [(16, 64)]),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_kernel_passes_it(device, limit, name):
    function, shapes = SOUND[name]
    inputs = [torch.randn(x, device=device, requires_grad=True) if isinstance(x, tuple) else x for x in shapes]
    report = checked(function, function, *inputs)
    assert report.ok and NOT_JUDGED not in str(report), report
    shapes = map(json.loads, re.findall(r"\[.*?\]", report.passed[-1]))
    assert max(map(math.prod, shapes)) > limit / (1 + (name == "a product"))


@pytest.mark.parametrize("function", [torch.sum, lambda x: x - x.mean(), lambda x: x.cumsum(0)])
def test_a_result_that_depends_on_all_elements_gets_a_note(device, limit, function):
    report = checked(function, function, torch.randn(256, device=device))
    assert report.ok and f"{NOT_JUDGED}, because no dimension" in str(report)


def test_a_refusal_or_too_little_memory_is_no_failure(device, limit, monkeypatch):
    def kernel(x):
        if x.numel() > limit:
            raise ValueError("too large")
        return x.relu()

    x = torch.randn(256, device=device)
    report = checked(kernel, torch.relu, x)
    assert report.ok and f"{NOT_JUDGED}. ValueError: too large" in report.notes
    monkeypatch.setattr(overflow, "room", lambda examiner: 1000)
    assert "GiB of free GPU memory" in str(checked(torch.relu, torch.relu, x))


@pytest.mark.gpu
def test_offsets_in_32_bits_fail_and_so_does_the_script(launcher, tmp_path):
    launch = launcher("triton")

    def kernel(x):
        launch("relu", "NARROW_OFFSETS", x.contiguous(), y := x.new_empty(x.shape), len(x))
        return y

    report = checked(kernel, torch.relu, torch.randn(256, device="cuda"))
    assert broken(report) == [Property.OVERFLOW]
    (script := tmp_path / "again.py").write_text(report.failures[0].script)
    assert Property.OVERFLOW in subprocess.run([sys.executable, script], capture_output=True, text=True).stderr


def test_a_reference_that_fails_on_the_joined_case_is_named(device, limit):
    def function(x):
        if len(x) == 4 * 1031:
            raise ValueError("not this size")
        return x.relu()

    report = checked(function, function, torch.randn(256, device=device))
    assert report.ok and f"{NOT_JUDGED}, because the reference failed. ValueError: not this size" in report.notes
