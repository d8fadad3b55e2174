"""Each of PyTorch's samples as a nightly test: pytest --pyargs layer_tests.sweep"""

from typing import TYPE_CHECKING

import pytest
from _pytest.mark.expression import Expression

from layer_tests.plugin import results, settings

if TYPE_CHECKING:
    from layer_tests.sweep.cases import Case


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    config, found = metafunc.config, []
    markers = config.option.markexpr
    # Listing the cases takes seconds, which a run that leaves them out must not pay.
    if not markers or Expression.compile(markers).evaluate(lambda name, /, **_: name == "nightly"):
        from layer_tests.sweep.cases import cases

        try:
            listed = cases(results.axes(config))
            found = [case for case in listed if results.is_due(config, f"test_operators.py::test_sample[{case.id}]")]
        except ValueError as error:
            settings.refuse(config, str(error))
    metafunc.parametrize("case", found, ids=[case.id for case in found])


@pytest.mark.nightly
def test_sample(case: "Case", request: pytest.FixtureRequest) -> None:
    from layer_tests.plugin.verdict import settle
    from layer_tests.result import Report
    from layer_tests.sweep.running import run_case

    finding = run_case(case, request.config.option.layer_timeout)
    settle(
        request.node,
        Report((finding.result,)),
        op=case.operator.name,
        variant=case.operator.variant,
        sample=case.sample,
        dtype=case.dtype,
        inputs=case.inputs,
        shapes=case.shapes,
        call=finding.call,
        reproducer=finding.reproducer,
    )
