"""Program 12 of seed 0 takes relu6 of a softmax, where a fault is planted. The others here pass."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from layer_tests.cli import main
from layer_tests.fuzz.cases import run_case
from layer_tests.fuzz.generator import generate
from layer_tests.fuzz.plan import FuzzPlan, FuzzTarget
from layer_tests.fuzz.tally import Tally
from layer_tests.results.file_kinds import SCRIPT_HEADING
from layer_tests.results.result import Status
from layer_tests.results.results_file import Record
from tests.planted import Fault

pytestmark = pytest.mark.planted(clamp=Fault("wrong_shape", after="softmax"))
FUZZ = [sys.executable, "-m", "layer_tests", "fuzz"]
KIND = "wrong_shape-clamp-softmax"


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder, out, err = tmp_path_factory.mktemp("fuzz"), io.StringIO(), io.StringIO()
    files = [f"--results={folder / 'r.jsonl'}", f"--reproducer={folder / 'new/scripts'}"]
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(["fuzz", "--programs=13", "--shard=1/6", *files])
    return folder, subprocess.CompletedProcess([], code, out.getvalue(), err.getvalue())


def test_a_finding_is_printed_recorded_and_written_as_a_script(first_run):
    folder, done = first_run
    assert done.returncode == 1, done.stderr
    assert f"Only in combination: 1 kind\n  {KIND} (1×)" in done.stdout
    assert "F.relu6(x0.softmax(" in done.stdout
    assert "a second; kinds in combination: 1" in done.stderr
    written = {record["sample"]: record for record in records(folder / "r.jsonl")}
    assert {n: each["program"] for n, each in written.items()} == {n: str(generate(0, n)) for n in (0, 6, 12)}
    assert [path.read_text() for path in (folder / "new/scripts").glob(f"{KIND}.py")] == [written[12]["reproducer"]]


def test_report_and_diff_read_the_results(first_run, tmp_path, capsys):
    results, mended = first_run[0] / "r.jsonl", tmp_path / "mended.jsonl"
    assert main(["report", str(results), "--html", str(tmp_path / "page.html")]) == 0
    assert KIND in (tmp_path / "page.html").read_text()
    mended.write_text("".join(f"{json.dumps(r | {'status': 'pass', 'variant': ''})}\n" for r in records(results)))
    assert main(["diff", str(mended), str(results)]) == 1
    assert "1 regressed, 0 fixed, 0 changed, 2 unchanged" in capsys.readouterr().out


def test_ctrl_c_keeps_the_results_and_leaves_no_process_and_the_run_resumes(first_run, tmp_path):
    results, earlier = tmp_path / "r.jsonl", (first_run[0] / "r.jsonl").read_bytes()
    results.write_bytes(earlier)
    with psutil.Popen(
        [*FUZZ, "--resume", "--results", results, "--reproducer", tmp_path, "-n1"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        while run.poll() is None and results.read_bytes().count(b"\n") < 5:
            time.sleep(0.05)
        children = run.children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        printed, said = run.communicate()
    assert (run.returncode, "Traceback" in said) == (130, False), said
    assert KIND in printed
    assert (tmp_path / f"{KIND}.py").is_file()
    assert results.read_bytes().startswith(earlier)
    assert [record["sample"] for record in records(results)[3:5]] == [1, 2]
    alive = psutil.wait_procs(children, timeout=30)[1]
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def test_a_kind_can_be_a_known_failure(tmp_path, capsys):
    entry = f'[[failure]]\ncases = ["{KIND}", "fuzz[0-1-*"]\nstatus = "wrong_shape"\nopenvino = ["2025.1", "2099.1"]\n'
    (known := tmp_path / "known.toml").write_text(entry + 'reason = "The axis is lost."')
    command = ["fuzz", "--results", str(tmp_path / "r.jsonl"), f"--known-failures={known}"]
    assert main([*command, "--programs=13", "--shard=1/12"]) == 0
    assert "Known: 1 kind" in capsys.readouterr().out
    assert main([*command, "--programs=2"]) == 1
    assert "stale" in capsys.readouterr().err


def test_a_run_that_compares_nothing_fails(tmp_path, capsys):
    record = {"format": 1, "op": "fuzz", "case": FuzzPlan().name_of(0, FuzzTarget()), "status": "skipped"}
    (results := tmp_path / "r.jsonl").write_text(json.dumps(record))
    assert main(["fuzz", "--results", str(results), "--programs=1", "--resume"]) == 1
    assert "nothing was tested" in capsys.readouterr().err


def test_the_time_ends_a_run_that_has_no_last_program(tmp_path):
    assert main(["fuzz", "--results", str(tmp_path / "r.jsonl"), "--time=1e-6"]) == 0
    assert [record["sample"] for record in records(tmp_path / "r.jsonl")] == [0]


@pytest.mark.parametrize("mode", ["script", "export"])
def test_other_modes(mode):
    (found,) = run_case(FuzzPlan(), 0, FuzzTarget(mode))
    assert (found.result.status, found.result.mode) == ("pass", mode)


def test_each_shard_gets_both_shapes():
    assert all({FuzzPlan().shapes_of(n) for n in range(part, 40, 4)} == {"static", "dynamic"} for part in range(4))


def test_scripts_of_single_operators_lie_apart_and_no_name_leads_out_of_the_folder(tmp_path):
    (folder := tmp_path / "scripts").mkdir()
    tally = Tally(folder)
    for kind, call in [
        ("../crash", "longer"),
        ("../crash", "short"),
        ("../crash", "longest"),
        ("crash-sin-alone", "x"),
    ]:
        tally.add(Record(Status.CRASH, variant=kind, call=call, reproducer=SCRIPT_HEADING + call))
    found = {str(path.relative_to(folder)): path.read_text() for path in tmp_path.rglob("*.py")}
    assert found == {"___crash.py": f"{SCRIPT_HEADING}short", "alone/crash-sin-alone.py": f"{SCRIPT_HEADING}x"}


@pytest.mark.parametrize("wrong", ["--time=0", "--time=nan", "--programs=0", "-n-1", "--seed=one"])
def test_a_wrong_number_is_refused(wrong, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fuzz", "--results", str(tmp_path / "r.jsonl"), wrong])
    assert repr(wrong.removeprefix("-n").rpartition("=")[2]) in capsys.readouterr().err


@pytest.mark.parametrize(
    ("wrong", "said"), [("--mode=trase", "trace"), ("--shard=3/2", "1/N"), ("--device=CPV", "'CPV' is not available")]
)
def test_a_wrong_name_is_refused_and_earlier_results_stay(wrong, said, tmp_path, capsys):
    (results := tmp_path / "r.jsonl").write_text(earlier := '{"op": "sin", "status": "pass"}')
    assert main(["fuzz", "--results", str(results), wrong]) == 2
    assert said in capsys.readouterr().err
    assert results.read_text() == earlier
