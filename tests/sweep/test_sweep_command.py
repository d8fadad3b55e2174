"""`layer-tests sweep` and --layer-results, end to end."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest

import layer_tests
from layer_tests.cli import main
from layer_tests.results.results_file import read

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(layer_tests.__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": "1"}
COMMAND = [sys.executable, "-m", "layer_tests", "sweep"]


@pytest.fixture
def results(tmp_path):
    return tmp_path / "ночь 1.jsonl"


def records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def sweep(path, *arguments):
    return main(["sweep", "--results", str(path), *arguments])


def test_a_wrong_value_a_wrong_shape_a_crash_and_two_that_pass(results, capsys):
    expected = {
        "nn.functional.softplus": {"pass", "wrong_value"},
        "vstack": {"pass", "wrong_shape"},
        "expand": {"pass", "crash"},
        "sin": {"pass"},
        "nn.functional.conv2d": {"pass"},
    }
    assert sweep(results, *(f"--op={name}" for name in expected)) == 1
    found = records(results)
    assert {op: {record["status"] for record in found if record["op"] == op} for op in expected} == expected
    assert all(bool(record["reproducer"]) == (record["status"] != "pass") for record in found)
    assert "nn.functional.softplus" in capsys.readouterr().out


def test_shards_make_up_the_whole(tmp_path):
    assert sweep(tmp_path / "whole", "--op=ADD") == 0
    assert [sweep(tmp_path / str(n), "--op=add", f"--shard={n}/2") for n in (1, 2)] == [0, 0]
    merged = read([tmp_path / "1", tmp_path / "2"])
    assert merged.records.keys() == read([tmp_path / "whole"]).records.keys()
    assert not merged.warnings
    assert 0 < len(records(tmp_path / "1")) < len(merged.records)


def test_an_empty_shard_is_no_error(results):
    assert sweep(results, "--op=sin", "--shard=1/100000") == 0
    assert results.read_bytes() == b""


def test_resume_runs_only_the_rest_and_remembers_failures(results, capsys):
    assert sweep(results, "--op=vstack", "--resume") == 1
    whole = results.read_bytes()
    assert sweep(results, "--op=vstack", "--resume") == 1
    assert results.read_bytes() == whole
    results.write_bytes(whole[:-20])
    assert sweep(results, "--op=vstack", "--resume") == 1
    assert "cut off" in capsys.readouterr().err
    assert results.read_bytes().splitlines()[:-1] == whole.splitlines()[:-1]
    assert len(records(results)) == len(whole.splitlines())
    assert sweep(results, "--op=sin") == 0
    assert {record["op"] for record in records(results)} == {"sin"}


def test_a_killed_run_is_resumed(results):
    with subprocess.Popen([*COMMAND, "--op=amax", "--op=sum", "--results", results], env=ENVIRONMENT) as process:
        while process.poll() is None and not (results.exists() and results.stat().st_size):
            time.sleep(0.01)
        process.kill()
    kept = results.read_bytes()
    assert 0 < len(read([results]).records) < 40
    sweep(results, "--op=amax", "--op=sum", "--resume")
    assert results.read_bytes().startswith(kept)
    assert len(records(results)) == len(read([results]).records) == 40


def test_a_full_disk_stops_the_run_and_keeps_what_was_finished(results):
    done = subprocess.run(
        [*COMMAND, "--op=add", "--results", results, "-n", "1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert done.stderr.startswith("layer-tests: error: cannot write")
    assert len(read([results]).records) >= 3
    assert sweep(results, "--op=add", "--resume") == 0
    assert len(records(results)) == 11


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--op=sinn"], "Did you mean 'sin'"),
        (["--op=softplus", "-n", "2"], "'nn.functional.softplus'"),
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
    sweep(results, "--op=addr", "--max-samples=1")
    version = records(results)[0]["versions"]["openvino"]
    known.write_text(entry.format("addr", version) + entry.format("sin", version))
    assert sweep(results, "--op=addr", f"--known-failures={known}") == 0
    assert sweep(results, "--op=sin", f"--known-failures={known}") == 1
    assert "stale" in capsys.readouterr().err


def test_any_pytest_run_writes_the_file(pytester, results, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])
    pytester.makepyfile("""
        import torch

        def test_twice(assert_matches_eager):
            assert_matches_eager(torch.sin, torch.ones(2))
            assert_matches_eager(torch.nn.Softplus(3), torch.ones(2))

        def test_other():
            pass
    """)
    run = pytester.runpytest_subprocess("-p", "layer_tests.plugin", f"--layer-results={results}")
    run.assert_outcomes(passed=1, failed=1)
    found = [(record.op, record.status) for record in read([results]).records.values()]
    assert found == [("test_twice", "pass"), ("test_twice", "wrong_value")]


def test_the_cases_are_nightly_tests_that_say_how_to_rerun(pytester, capsys):
    arguments = ["--layer-op=nn.functional.softplus", "--layer-shapes=static"]
    own = ["-p", "layer_tests.plugin", "--import-mode=importlib", "--pyargs", "layer_tests.sweep", "-m", "nightly"]
    assert pytest.main([*own, *arguments]) == 1
    said = capsys.readouterr().out
    assert "2 failed, 1 passed" in said
    assert f"static-CPU-FP32]' {' '.join(arguments)}" in said


def test_precommit_does_not_pay_for_the_sweep(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])
    pytester.makeconftest("import sys\ndef pytest_unconfigure(): print('torch:', 'torch' in sys.modules)")
    run = pytester.runpytest_subprocess("-p", "layer_tests.plugin", "--pyargs", "layer_tests.sweep", "-m", "precommit")
    run.stdout.fnmatch_lines(["*1 deselected*", "torch: False"])
