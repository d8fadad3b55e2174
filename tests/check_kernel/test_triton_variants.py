"""Triton compiles a variant for each block size and alignment, and a check asks for few of them."""

import functools

import pytest
import torch
import torch.nn.functional as F

from layer_tests import check_kernel
from layer_tests.engine import worker
from tests.check_kernel.helpers import only

pytestmark = pytest.mark.gpu


def test_cases_that_would_compile_wait_for_a_budget():
    from examples.triton_softmax import reference, softmax

    arguments = functools.partial(softmax, padding=-torch.inf), reference, (torch.randn(16, 64, device="cuda"),)
    brief, whole = (check_kernel(*arguments, **only("sizes"), budget=budget) for budget in (None, 600))
    assert brief.ok and "so that Triton compiles less" in str(brief)
    assert whole.ok and "Triton" not in str(whole)
    assert "(float32[16, 1025])" in brief.passed
    assert set(brief.passed) < set(whole.passed)


def test_a_kernel_may_take_a_function_as_a_constant():
    from tests.check_kernel.table import in_triton

    check_kernel(
        in_triton.doubled, lambda x: 2 * x, (torch.randn(256, device="cuda"),), **only("sizes")
    ).raise_for_status()


def test_indices_that_the_reference_refuses_cost_no_worker(monkeypatch):
    restarts, restart = [], worker.shared.restart
    monkeypatch.setattr(worker.shared, "restart", lambda: restarts.append(restart()))
    inputs = torch.randn(16, 64, device="cuda"), torch.randint(64, (16,), device="cuda")
    report = check_kernel(F.cross_entropy, F.cross_entropy, inputs, **only("integers", "empty"))
    assert report.ok and any("larger integers" in case for case in report.dropped)
    assert len(restarts) <= 3
