"""The sweep's options, and a test for each of its cases."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest
from _pytest.mark.expression import Expression

from layer_tests.plugin import results, settings

if TYPE_CHECKING:
    from layer_tests.sweep.cases import Case


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("layer-tests")
    for name, text in (
        ("op", "an operator or module of the sweep (default: all)"),
        ("dtype", "the sweep's float32 (default), float16, bfloat16, int64, int32 or bool"),
        ("shapes", "dynamic (default) or static, for the sweep and assert_matches_eager"),
        ("inputs", "the sweep's samples (default), special values (special) or second-shape"),
    ):
        group.addoption(f"--layer-{name}", action="append", default=[], metavar="NAME", help=f"{text}; repeatable")
    group.addoption("--layer-max-samples", type=int, metavar="N", help="of each operator in the sweep (default: all)")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "_layer_sweep" not in metafunc.fixturenames:
        return
    config, option, found = metafunc.config, metafunc.config.option, []
    # Listing the cases takes seconds, which a run that leaves them out must not pay.
    if not option.markexpr or Expression.compile(option.markexpr).evaluate(lambda name, /, **_: name == "nightly"):
        from layer_tests.sweep.axes import Axes
        from layer_tests.sweep.cases import cases

        given = (
            option.layer_op,
            option.layer_dtype,
            option.layer_inputs,
            option.layer_shapes,
            option.layer_max_samples,
        )
        try:
            listed = cases(Axes(*given, settings.modes(config), settings.devices(config), settings.precisions(config)))
            found = [case for case in listed if results.is_due(config, case.name)]
        except ValueError as error:
            settings.refuse(config, str(error))
    metafunc.parametrize("case", found, ids=[case.id for case in found])


@pytest.fixture
def _layer_sweep(request: pytest.FixtureRequest) -> "Callable[[Case], None]":
    from layer_tests.plugin.verdict import settle
    from layer_tests.results.result import Report
    from layer_tests.sweep.running import run_case

    def run(case: "Case") -> None:
        (found,) = run_case(case, request.config.option.layer_timeout)
        settle(request.node, Report((found.result,)), **found.fields)

    return run
