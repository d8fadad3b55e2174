import shlex
import sys

import pytest

LAYER_TESTS = """
import pytest, torch

@pytest.mark.precommit
@pytest.mark.layer_cuda
@pytest.mark.layer_modes("trace", "export")
def test_right(assert_matches_eager):
    assert_matches_eager(torch.nn.CELU(), torch.ones(3), op="aten::celu")

def test_wrong(assert_matches_eager):
    assert_matches_eager(lambda x: x * len(x), torch.ones(3), more_inputs=[(torch.ones(2),)])

def test_other_op(assert_matches_eager):
    assert_matches_eager(torch.nn.Tanh(), torch.ones(3), op="aten::celu")

def test_nothing(assert_matches_eager):
    assert_matches_eager(lambda x: None, torch.ones(3))
"""


def entry(case, status, version="2020.1"):
    return f'[[failure]]\ncases = "{case}"\nstatus = "{status}"\nopenvino = "{version}"\nreason = "Because."\n'


@pytest.fixture
def run(pytester, monkeypatch):
    """In this process, whose torch and worker are warm."""
    import layer_tests.check.checking
    import layer_tests.plugin.verdict  # noqa: F401

    for name in ("TEST_DEVICE", "TEST_PRECISION"):
        monkeypatch.delenv(name, raising=False)
    pytester.makepyfile(test_layers=LAYER_TESTS)
    return lambda *arguments: pytester.runpytest("-p", "layer_tests.plugin", "--strict-markers", *arguments)


def test_outcomes(run):
    result = run("-v", "--layer-no-cuda")
    result.assert_outcomes(passed=2, failed=2, skipped=1)
    result.stdout.fnmatch_lines(
        ["*test_right[[]CPU-FP32-export[]] PASSED*", "*aten::celu is not in the captured graph*"]
    )
    result.stdout.fnmatch_lines(["CPU (FP32): 2 pass, 1 wrong_value, 1 error, 1 skipped"])


def test_the_rerun_command_reruns_the_failure(run):
    failed = run("-k", "wrong", "--layer-precision=bf16", "--layer-mode=trace")
    (command,) = {line.partition("rerun: ")[2] for line in failed.outlines if "rerun: " in line}
    run(*shlex.split(command)[1:]).assert_outcomes(failed=1)


def test_the_summary_says_whether_cuda_ran(run):
    import torch

    result = run("-m", "precommit")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["CUDA*" if torch.cuda.is_available() else "CUDA was not tested: no GPU was found."])


def test_options_and_variables_multiply_the_tests(run, monkeypatch):
    def ids(*arguments):
        lines = run("--collect-only", "-q", "-k", "right", *arguments).outlines
        return [line.partition("[")[2][:-1] for line in lines if "::" in line]

    assert ids("--layer-mode=Export", "--layer-precision=fp16,BF16") == ["CPU-FP16-export", "CPU-BF16-export"]
    monkeypatch.setenv("TEST_DEVICE", "cpu;HETERO:CPU")
    monkeypatch.setenv("TEST_PRECISION", "FP16")
    assert ids("--layer-mode=trace") == ["CPU-FP16-trace", "HETERO:CPU-FP16-trace"]


@pytest.mark.parametrize(
    ("arguments", "variables", "words"),
    [
        (["--layer-device=NPUU"], {}, "'NPUU' is not available"),
        (["--layer-precision=FP33"], {}, "Did you mean 'FP32'"),
        (["--layer-mode=scrpt"], {}, "Did you mean 'script'"),
        (["--layer-timeout=0"], {}, "must be positive"),
        (["--layer-known-failures=absent.toml"], {}, "absent.toml"),
        ([], {"TEST_DEVICE": "CPU;NOPE"}, "'NOPE' is not available"),
        ([], {"TEST_PRECISION": "FP33"}, "Did you mean 'FP32'"),
        (["-n", "1"], {"TEST_PRECISION": "FP33"}, "Did you mean 'FP32'"),
    ],
)
def test_usage_errors(arguments, variables, words, run, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = run(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert words in result.stderr.str()
    assert "Traceback" not in result.stderr.str() + result.stdout.str()


@pytest.mark.parametrize(
    ("test", "listed", "outcome", "words"),
    [
        ("wrong", entry("test_wrong", "wrong_value"), "xfailed", "1 known wrong_value"),
        ("wrong", entry("test_layers.py::test_wrong[CPU-*", "wrong_value"), "xfailed", "1 known wrong_value"),
        ("wrong", entry("test_wrong", "crash"), "failed", "The known failure is crash, not this"),
        ("right and trace", entry("test_right", "crash"), "passed", "Fixed in OpenVINO"),
        (
            "right and trace",
            entry("test_right", "crash").replace('"2020.1"', '["2020.1", "2099.1"]'),
            "failed",
            "stale",
        ),
    ],
)
def test_known_failures_beside_the_tests(test, listed, outcome, words, run, pytester):
    pytester.makefile(".toml", known_failures=listed)
    result = run("-k", test, "--layer-no-cuda")
    result.assert_outcomes(**{outcome: 1})
    assert words in result.stdout.str()


def test_a_wrong_entry_beside_the_tests_is_a_usage_error(run, pytester):
    pytester.makefile(".toml", known_failures=entry("test_wrong", "wrong"))
    result = run()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "entry 1: unknown status 'wrong'" in result.stderr.str()


def test_a_crash_under_xdist_fails_one_test(run, pytester):
    pytester.makepyfile(
        test_layers="""
        import os, pytest, torch

        @pytest.mark.parametrize("dies", [True, False, True, False])
        def test_it(dies, assert_matches_eager):
            assert_matches_eager(lambda x: os.abort() if dies else x + 1, torch.ones(1))
        """
    )
    result = run("-n", "1")
    result.assert_outcomes(passed=2, failed=2)
    assert "2 crash" in result.stdout.str()


def test_other_projects_are_left_alone(pytester, monkeypatch):
    monkeypatch.setenv("TEST_DEVICE", "cuda:0")
    monkeypatch.setenv("TEST_PRECISION", "double")
    pytester.makepyfile(
        """
        import sys, pytest

        @pytest.fixture
        def precision():
            return 1e-3

        def test_own_fixture(precision):
            assert precision == 1e-3

        @pytest.mark.parametrize("ie_device", ["mine"])
        def test_own_parameter(ie_device):
            assert ie_device == "mine"

        def test_nothing_heavy_is_imported():
            assert not {"torch", "openvino", "numpy", "cloudpickle", "rich", "jinja2"} & set(sys.modules)
        """
    )
    result = pytester.run(sys.executable, "-m", "pytest", "-p", "layer_tests.plugin", "-p", "no:hypothesispytest", "-q")
    result.assert_outcomes(passed=3)
    assert "layer" not in result.stdout.str()
