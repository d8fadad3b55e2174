"""The four grades, the one that fails, and the budget."""

import json

import torch

from layer_tests import check_kernel
from layer_tests.check_kernel import search
from layer_tests.check_kernel.report import Grade, Property
from tests.check_kernel.helpers import broken, only

X = torch.linspace(0.5, 3, 64)


def flawed_in_every_way(x):
    result = torch.where(x.isnan(), 0, x)
    if x.storage_offset():
        x.add_(1)
    return result if x.is_contiguous() else result + 1


def test_the_worst_comes_first_and_names_the_verdict():
    report = check_kernel(flawed_in_every_way, torch.relu, (X,), **only("nan", "strided", "misaligned", "signs"))
    print(report)
    assert [each.grade for each in report.failures] == list(Grade)
    assert str(report).startswith("The kernel fails on CPU: wrong on ordinary values.")
    assert [each.cause for each in report.results] == broken(report)


def test_milder_grades_are_tolerated_and_still_shown():
    report = check_kernel(flawed_in_every_way, torch.relu, (X,), fail_on="memory", **only("nan", "strided"))
    assert (report.ok, report.failures, report.grade) == (True, (), Grade.SHAPES)
    assert "tolerated: wrong result, on (float32[64] with NaN)" in str(report)
    assert [each["grade"] for each in json.loads(report.to_json())["tolerated"]] == ["shapes", "nan"]


def test_a_failure_on_the_example_is_never_tolerated():
    report = check_kernel(torch.empty_like, torch.relu, (X,), fail_on="values", vary=False)
    assert (report.ok, report.grade, broken(report)) == (False, Grade.MEMORY, [Property.UNWRITTEN])


def test_the_likeliest_failures_come_before_the_budget_ends(monkeypatch):
    class Clock:
        """It reaches the deadline once a few cases have run."""

        readings = iter([-torch.inf] * 4)

        def monotonic(self):
            return next(self.readings, torch.inf)

    monkeypatch.setattr(search, "time", Clock())
    report = check_kernel(torch.clone, torch.relu, (X,), budget=1)
    print(report)
    assert "values of both signs" in report.failures[0].case
    assert {"sizes", "nan", "misaligned"} <= set(report.untried)
    assert len(report.passed) < 10
    assert str(report).splitlines()[0].endswith("The time ran out.")


def test_the_example_is_checked_whatever_the_budget():
    report = check_kernel(torch.relu, torch.relu, (X,), budget=1e-9, skip="nan")
    assert (report.ok, len(report.passed)) == (True, 1)
    assert set(report.untried) == set(search.FAMILIES) - {"nan", "overflow"}


def test_a_gradient_that_float64_loses_to_cancellation_is_no_failure():
    class Softmax(torch.autograd.Function):
        """Its gradient subtracts nothing of the size of 1, so it keeps what torch's loses."""

        @staticmethod
        def forward(context, x):
            context.save_for_backward(y := x.softmax(1))
            return y

        @staticmethod
        def backward(context, gradient):
            (y,) = context.saved_tensors
            return y * (y[:, None] * (gradient[:, :, None] - gradient[:, None])).sum(2)

    x = torch.tensor([[0.0, 45, -200], [-200, -45, 0]], requires_grad=True)
    check_kernel(Softmax.apply, lambda x: x.softmax(1), (x,), vary=False).raise_for_status()
