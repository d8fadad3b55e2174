"""The fixture for a user's own kernel."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from layer_tests.check_kernel.report import KernelReport


@pytest.fixture
def assert_kernel_matches(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> "Callable[..., KernelReport]":
    """`assert_kernel_matches(kernel, reference, *inputs, **options_of_check_kernel)`."""
    from layer_tests.check_kernel.checking import check_kernel
    from layer_tests.plugin.verdict import settle

    def assert_kernel_matches(kernel: Any, reference: Any, *inputs: Any, **options: Any) -> "KernelReport":
        __tracebackhide__ = True
        # One tuple or dict is the inputs of `check_kernel`.
        given = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], tuple | Mapping) else inputs
        report = check_kernel(kernel, reference, given, **options)
        scripts = report.write_scripts(tmp_path_factory.mktemp("kernel")) if report.failures else []
        # The first results are the failures, in their order.
        results = [result.noting(line) for result, line in zip(report.results, scripts, strict=False)]
        settle(request.node, replace(report, results=(*results, *report.results[len(results) :])))
        return report

    return assert_kernel_matches
