"""Installed and unused, the plugin changes nothing."""

import pytest

NAMES = ["precision", "ie_device", "layer_mode", "ir_version"]


@pytest.mark.parametrize("name", NAMES)
def test_a_fixture_of_their_own_plugin(name, pytester, run_pytest):
    pytester.makepyfile(
        theirs=f"""
        import pytest

        @pytest.fixture(name="{name}", scope="session", params=[1, 2])
        def own(request):
            return request.param
        """,
        test_it=f"def test_it({name}): assert {name} in (1, 2)",
    )
    run_pytest("-p", "theirs").assert_outcomes(passed=2)


def test_a_layer_test_runs_beside_their_precision(pytester, run_pytest):
    pytester.makepyfile(
        theirs="import pytest\nprecision = pytest.fixture(lambda: 1e-3)",
        test_it="""
        import torch

        def test_it(assert_matches_eager, precision):
            assert assert_matches_eager(torch.sin, torch.ones(2)).results[0].max_error < precision
        """,
    )
    run_pytest("-p", "theirs").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    "definition",
    [
        '@pytest.fixture(params=["CPU", "NOPE"])\ndef ie_device(request): return request.param',
        'def pytest_generate_tests(metafunc): metafunc.parametrize("ie_device", ["CPU", "NOPE"])',
    ],
    ids=["fixture", "parameter"],
)
@pytest.mark.parametrize("theirs", ["variable", "file"])
def test_their_ie_device(definition, theirs, pytester, run_pytest, monkeypatch):
    pytester.makeconftest(f"import pytest\n{definition}")
    pytester.makepyfile("def test_it(ie_device): assert ie_device in ('CPU', 'NOPE')")
    if theirs == "file":
        pytester.makefile(".toml", known_failures="[flaky]\ntest_it = true")
    else:
        monkeypatch.setenv("TEST_DEVICE", "CPU;NOPE")
    run_pytest().assert_outcomes(passed=2)


@pytest.mark.parametrize("name", ["made", "precision"])
def test_a_fixture_that_exec_made(name, pytester, run_pytest):
    pytester.makepyfile(
        f"""
        import pytest

        exec("def {name}(): return 3", scope := {{}})
        {name} = pytest.fixture(scope["{name}"])

        def test_it({name}):
            assert {name} == 3
        """
    )
    run_pytest().assert_outcomes(passed=1)


def test_a_conftest_can_build_on_our_fixture(pytester, run_pytest):
    pytester.makeconftest("import pytest\n@pytest.fixture\ndef precision(precision): return precision.lower()")
    pytester.makepyfile("def test_it(precision): assert precision == 'fp32'")
    run_pytest().assert_outcomes(passed=1)
