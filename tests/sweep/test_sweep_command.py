"""`layer-tests sweep` and --layer-results, end to end. tests/campaign has what every campaign shares."""

import json

import pytest

from layer_tests.cli import main
from layer_tests.results.results_file import read

pytestmark = pytest.mark.planted(cosh="wrong_value", sinh="wrong_shape", atan="crash", erf="unsupported")
AS_TESTS = [
    "-p",
    "layer_tests.plugin",
    "--import-mode=importlib",
    "--pyargs",
    "layer_tests.sweep",
    "-m",
    "nightly",
    "--layer-max-samples=1",
]


@pytest.fixture
def results(tmp_path):
    return tmp_path / "ночь 1.jsonl"


def records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def sweep(path, *arguments):
    return main(["sweep", "--results", str(path), *arguments])


def test_a_wrong_value_a_wrong_shape_a_crash_and_two_that_pass(results, capsys):
    expected = {"cosh": {"wrong_value"}, "sinh": {"wrong_shape"}, "atan": {"crash"}, "sin": {"pass"}}
    expected["nn.functional.conv2d"] = {"pass"}
    assert sweep(results, *(f"--op={name}" for name in expected), "--max-samples=1") == 1
    found = records(results)
    assert {op: {record["status"] for record in found if record["op"] == op} for op in expected} == expected
    assert all(bool(record["reproducer"]) == (record["status"] != "pass") for record in found)
    assert "cosh" in capsys.readouterr().out


def test_shards_make_up_the_whole(tmp_path):
    assert sweep(tmp_path / "whole", "--op=ADD") == 0
    assert [sweep(tmp_path / str(n), "--op=add", f"--shard={n}/2") for n in (1, 2)] == [0, 0]
    merged = read([tmp_path / "1", tmp_path / "2"])
    assert merged.records.keys() == read([tmp_path / "whole"]).records.keys()
    assert not merged.warnings
    assert 0 < len(records(tmp_path / "1")) < len(merged.records)


def test_the_command_resumes_what_pytest_began(results):
    assert pytest.main([*AS_TESTS, "--layer-op=cosh", f"--layer-results={results}"]) == 1
    (earlier,) = records(results)
    assert sweep(results, "--op=cosh,sin", "--max-samples=1", "--resume") == 1
    assert [(record["op"], record["outcome"]) for record in records(results)] == [("cosh", "failed"), ("sin", "passed")]
    assert sweep(results, "--op=cosh", "--max-samples=1") == 1
    # How far a script is shrunk depends on the time.
    same = earlier.keys() - {"times", "reused", "reproducer"}
    assert [{name: record[name] for name in same} for record in records(results)] == [{n: earlier[n] for n in same}]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--op=sinn"], "Did you mean 'sin'"),
        (["--op=softplus"], "'nn.functional.softplus'"),
        (["--op=bitwise_and"], "no float32 samples of bitwise_and"),
        (["--op=sin", "--dtype=flaot16"], "Did you mean 'float16'"),
        (["--op=sin", "--mode=exprot"], "Did you mean 'export'"),
        (["--op=sin", "--device=CPUU"], "Did you mean 'CPU'"),
        (["--op=sin", "--shard=3/2"], "from 1/N to N/N"),
        (["--op=sin", "--max-samples=0"], "at least 1"),
        (["--op=sin", "--timeout=0"], "must be positive"),
        (["--op=sin", "--inputs=second-shape", "--shapes=static"], "needs dynamic shapes"),
        (["--op=sin", "--known-failures=absent.toml"], "absent.toml"),
        (["--op=sin", "--tx=nonsense"], "nonsense"),
        (["--op=sin", "--tx=popen", "-n1"], "-n would replace"),
    ],
)
def test_a_wrong_call_harms_no_file(arguments, said, results, capsys):
    results.write_text(earlier := '{"op": "sin", "status": "pass"}')
    assert sweep(results, *arguments) == 2
    assert said in capsys.readouterr().err
    assert results.read_text() == earlier


def test_a_wrong_call_leaves_no_file(results, tmp_path, capsys):
    assert sweep(results, "--op=sinn") == 2
    assert not results.exists()
    assert sweep(tmp_path / "absent" / "r.jsonl", "--op=sin") == 2
    assert "r.jsonl: No such file" in capsys.readouterr().err


def test_known_failures(results, tmp_path, capsys):
    known = tmp_path / "known.toml"
    entry = '[[failure]]\ncases = "*[{}-*"\nstatus = "unsupported"\nopenvino = "{}"\nreason = "lacking"\n'
    sweep(results, "--op=erf", "--max-samples=1")
    version = records(results)[0]["versions"]["openvino"]
    known.write_text(entry.format("erf", version) + entry.format("sin", version))
    assert sweep(results, "--op=erf", f"--known-failures={known}") == 0
    assert sweep(results, "--op=sin", f"--known-failures={known}") == 1
    assert "stale" in capsys.readouterr().err


def test_the_cases_are_nightly_tests_that_say_how_to_rerun(pytester, capsys):
    arguments = ["--layer-op=cosh,sin", "--layer-shapes=static"]
    assert pytest.main([*AS_TESTS, *arguments]) == 1
    said = capsys.readouterr().out
    assert "1 failed, 1 passed" in said
    assert f"static-CPU-FP32]' {' '.join(arguments)}" in said


def test_precommit_does_not_pay_for_the_sweep(pytester):
    pytester.makeconftest("import sys\ndef pytest_unconfigure(): print('torch:', 'torch' in sys.modules)")
    run = pytester.runpytest_subprocess("-p", "layer_tests.plugin", "--pyargs", "layer_tests.sweep", "-m", "precommit")
    run.stdout.fnmatch_lines(["*1 deselected*", "torch: False"])
