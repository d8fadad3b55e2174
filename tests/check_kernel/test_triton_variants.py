"""Triton compiles a variant for each block size and alignment, and a check asks for few of them."""

import functools

import pytest
import torch
import torch.nn.functional as F

from layer_tests import check_kernel
from layer_tests.check_kernel.report import Property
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


def test_an_autotuner_gets_every_size_and_stores_only_the_times_of_the_example(tmp_path, monkeypatch):
    from tests.check_kernel.table import tuned

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    report = check_kernel(lambda x: tuned.copied(x), torch.clone, torch.randn(512, device="cuda"), **only("sizes"))
    assert report.ok and {"(float32[1])", "(float32[33])", "(float32[70001])"} <= set(report.passed), report
    assert len(list(tmp_path.rglob("*.autotune.json"))) == 1


def test_every_configuration_runs_in_a_case_that_is_judged():
    from tests.check_kernel.table import tuned

    kernel = functools.partial(tuned.copied, flaw="ONE_CONFIG_WRITES_PAST")
    report = check_kernel(kernel, torch.clone, torch.randn(512, device="cuda"), **only("sizes"))
    (failure,) = report.failures
    assert failure.broken is Property.WRITE and "(float32[1031])" in failure.others, report


def test_what_tuning_spoils_in_a_first_backward_pass_is_seen():
    from tests.check_kernel.table import tuned

    x = torch.randn(512, device="cuda", requires_grad=True)
    report = check_kernel(lambda x: tuned.WithBackward.apply(x), torch.clone, x, **only("sizes"))
    assert not report.ok and "gradient of input 0" in report.failures[0].message, report
