"""--layer-results and --layer-resume lose no failure."""

import json
from pathlib import Path

import pytest

from layer_tests.cli import main
from layer_tests.results.results_file import read
from tests import systems

pytestmark = pytest.mark.planted(cosh="wrong_value")
RESULTS, RESUME = "--layer-results=r.jsonl", "--layer-resume"
ACT = "import torch\ndef test_act(assert_matches_eager): assert_matches_eager(torch.{}, torch.ones(2))"
WRONG, RIGHT = ACT.format("cosh"), ACT.format("sin")


def statuses():
    return {record.case.partition("::")[0]: record.status for record in read([Path("r.jsonl")]).records.values()}


def rewrite(change):
    lines = map(json.loads, Path("r.jsonl").read_text().splitlines())
    Path("r.jsonl").write_text("".join(f"{json.dumps(change(line))}\n" for line in lines))


def as_first_release(record):
    kept = {key: value for key, value in record.items() if key not in ("outcome", "killed")}
    return kept | {"case": record["case"].rpartition("/")[2]}


@pytest.mark.parametrize("first", ["a", "b", "test_act.py"])
def test_files_of_one_name_in_several_folders(first, pytester, run_pytest):
    pytester.makepyfile(**{"a/test_act": WRONG, "b/test_act": RIGHT, "test_act": RIGHT})
    run_pytest(RESULTS, first)
    resumed = run_pytest(RESULTS, RESUME)
    assert (resumed.ret, resumed.parseoutcomes()["deselected"]) == (1, 1)
    assert statuses() == {"a/test_act.py": "wrong_value", "b/test_act.py": "pass", "test_act.py": "pass"}


def test_an_old_file_resumes_and_is_compared(pytester, run_pytest, capsys):
    pytester.makepyfile(**{"a/test_act": RIGHT})
    run_pytest(RESULTS)
    rewrite(as_first_release)
    run_pytest(RESULTS, RESUME).assert_outcomes(deselected=1)
    run_pytest("--layer-results=new.jsonl")
    assert main(["diff", "r.jsonl", "new.jsonl"]) == 0
    assert "0 changed, 1 unchanged\n" in capsys.readouterr().out


def test_an_old_record_that_could_be_of_two_tests_is_replaced(pytester, run_pytest):
    pytester.makepyfile(**{"a/test_act": WRONG, "b/test_act": RIGHT})
    run_pytest(RESULTS)
    rewrite(as_first_release)
    run_pytest(RESULTS, RESUME).assert_outcomes(passed=1, failed=1)
    assert statuses() == {"a/test_act.py": "wrong_value", "b/test_act.py": "pass"}


@pytest.mark.parametrize(
    ("then", "code"),
    [("assert False", 1), ("request.addfinalizer(lambda: 1 / 0)", 1), ("pytest.xfail()", 0), ("pass", 0)],
)
def test_what_follows_a_passing_check_counts(then, code, pytester, run_pytest):
    pytester.makepyfile(
        test_it=f"""
        import pytest, torch

        def test_it(assert_matches_eager, request):
            assert_matches_eager(torch.sin, torch.ones(2))
            {then}
        """
    )
    assert run_pytest(RESULTS).ret == code
    resumed = run_pytest(RESULTS, RESUME)
    assert (resumed.ret, "test_it.py::test_it" in resumed.stdout.str()) == (code, bool(code))


@systems.needs_posix
@pytest.mark.parametrize("release", [as_first_release, dict], ids=["old", "new"])
def test_a_worker_that_was_killed_is_tried_again(release, pytester, run_pytest):
    pytester.makepyfile(
        test_it="""
        import os, signal, torch

        def test_it(assert_matches_eager):
            def module(x):
                return os.kill(os.getpid(), signal.SIGKILL) if os.path.exists("short of memory") else x + 1

            assert_matches_eager(module, torch.ones(2))
        """
    )
    Path("short of memory").touch()
    run_pytest(RESULTS).assert_outcomes(failed=1)
    rewrite(release)
    Path("short of memory").unlink()
    assert run_pytest(RESULTS, RESUME).ret == 0
    assert (statuses(), read([Path("r.jsonl")]).warnings) == ({"test_it.py": "pass"}, [])


def test_an_interrupted_run_says_how_to_go_on(pytester, run_pytest):
    pytester.makepyfile(f"{RIGHT}\ndef test_stop(): raise KeyboardInterrupt")
    result = pytester.runpytest("-p", "layer_tests.plugin", RESULTS, no_reraise_ctrlc=True)
    result.stdout.fnmatch_lines([f"To go on: pytest *{RESULTS}* {RESUME}"])


def test_each_check_of_a_test_is_written_and_no_other_test(pytester, run_pytest):
    pytester.makepyfile(f"{RIGHT}; assert_matches_eager(torch.cosh, torch.ones(2))\ndef test_other(): pass")
    run_pytest(RESULTS).assert_outcomes(passed=1, failed=1)
    found = [(record.op, record.status) for record in read([Path("r.jsonl")]).records.values()]
    assert found == [("test_act", "pass"), ("test_act", "wrong_value")]


def test_shards_and_resuming_reach_xdists_workers(pytester, run_pytest):
    pytester.makepyfile(test_it="import pytest\n@pytest.mark.parametrize('n', range(8))\ndef test_it(n): pass")
    Path("r.jsonl").write_text('{"op": "test_it", "case": "test_it.py::test_it[0]", "status": "pass"}')
    passed = [run_pytest(RESULTS, RESUME, f"--layer-shard={n}/2", "-n1").parseoutcomes()["passed"] for n in (1, 2)]
    assert (sum(passed), min(passed) > 0) == (7, True)


def test_a_check_of_several_inputs_is_written_and_read(pytester, run_pytest):
    pytester.makepyfile(RIGHT.replace("torch.ones(2)", "torch.ones(2), more_inputs=[(torch.zeros(3),)]"))
    run_pytest(RESULTS).assert_outcomes(passed=1)
    assert list(statuses().values()) == ["pass"]


def test_a_file_of_another_system_resumes(pytester, run_pytest):
    """Cases are named with slashes everywhere, and a tool may have changed the ends of the lines."""
    pytester.makepyfile(**{"my tests/test_act": RIGHT})
    record = {"op": "test_act", "case": "my tests/test_act.py::test_act[CPU-FP32-trace]", "status": "pass"}
    Path("r.jsonl").write_bytes(json.dumps(record | {"format": 1, "outcome": "passed"}).encode() + b"\r\n")
    run_pytest(RESULTS, RESUME).assert_outcomes(deselected=1)
