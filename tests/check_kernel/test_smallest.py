"""A failure is shown at the smallest sizes that can be found for it."""

import torch

from layer_tests import check_kernel
from layer_tests.check_kernel import smallest
from tests.check_kernel.helpers import only


def test_a_dimension_that_fails_only_when_long_is_kept_and_the_others_shrink(monkeypatch):
    shrink, tried = smallest.shrink, []

    def recording(case, result, smaller, run, seconds):
        return shrink(case, result, smaller, lambda each: tried.append(each.sizes) or run(each), seconds)

    monkeypatch.setattr(smallest, "shrink", recording)
    report = check_kernel(lambda x: x + (len(x) > 4096), torch.clone, torch.randn(16, 64), **only("sizes"))
    assert [each.case for each in report.failures] == ["(float32[4099, 1])"]
    assert tried == [(4099, 1)]
