"""Ctrl-C, signals from outside, forks, and a worker that cannot start."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from layer_tests import check
from layer_tests.cli import main
from layer_tests.results.results_file import read
from tests import systems

LAYER_TESTS = [sys.executable, "-m", "layer_tests"]


def run_script(folder, text):
    (folder / "user.py").write_text(text)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with systems.in_a_terminal([sys.executable, "user.py"], cwd=folder, **streams) as script:
        output = script.communicate()
    return subprocess.CompletedProcess(script.args, script.returncode, *output)


@pytest.mark.parametrize("workers", [[], pytest.param(["-n", "1"], marks=pytest.mark.slow)], ids=["alone", "xdist"])
def test_ctrl_c_in_a_sweep_gives_the_command_that_resumes(workers, tmp_path):
    results = tmp_path / "last night.jsonl"
    command = [*LAYER_TESTS, "sweep", "--op=amax", "--op=sum", "--results", results, *workers]
    with systems.in_a_terminal(command, stderr=subprocess.PIPE, text=True) as sweep:
        while sweep.poll() is None and not (results.exists() and results.read_bytes().count(b"\n") > 2):
            time.sleep(0.01)
        systems.press_ctrl_c(sweep.pid)
        said = sweep.stderr.read()
    assert (sweep.returncode, "Traceback" in said) == (130, False), said
    kept = results.read_bytes()
    main(shlex.split(said.partition("To go on: layer-tests ")[2]))
    assert results.read_bytes().startswith(kept)
    assert len(results.read_bytes().splitlines()) == len(read([results]).records) == 40


def test_ctrl_c_before_the_first_result_does_not_resume_an_earlier_run(tmp_path, monkeypatch, capsys):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("layer_tests.campaign.session.run", interrupted)
    monkeypatch.chdir(tmp_path)
    Path("r.jsonl").write_text('{"op": "sin", "status": "pass"}')
    assert main(["sweep", "--results=r.jsonl"]) == 130
    assert capsys.readouterr().err.endswith("To go on: layer-tests sweep --results=r.jsonl\n")


def test_a_script_may_keep_the_interrupt(tmp_path):
    done = run_script(
        tmp_path,
        """
import gc, os, threading, time, torch
from layer_tests import check
from tests.systems import eventually, press_ctrl_c

# Not from the worker: under Wine the key reaches only the process group of whoever presses it.
def press():
    eventually(lambda: os.path.exists("inside"))
    os.rmdir("inside")
    press_ctrl_c(os.getpid())

def main():
    def module(x):
        os.mkdir("inside")
        time.sleep(600)
    threading.Thread(target=press).start()
    try:
        check(module, (torch.ones(1000),), timeout=600)
    except KeyboardInterrupt as interrupt:
        kept = interrupt

for _ in range(3):
    main()
    gc.collect()
print(check(torch.sin, (torch.ones(1),)).ok)
""",
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")


@pytest.mark.parametrize("sent", [15, -1] if systems.WINDOWS else [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_worker_that_is_killed_once_is_not_the_module_s_crash(sent, tmp_path):
    once = tmp_path / "once"

    def module(x):
        if torch.jit.is_tracing() and not once.exists():
            once.touch()
            os.kill(os.getpid(), sent)
            time.sleep(60)
        return x + 1

    (result,) = check(module, (torch.ones(2),)).results
    assert result.status == "pass"
    how = f"it exited with code {sent % 2**32}" if systems.WINDOWS else sent.name
    assert f"killed from outside ({how})" in result.notes[0]


@systems.needs_posix
def test_a_child_that_is_forked_while_another_thread_checks(tmp_path):
    done = run_script(
        tmp_path,
        """
import os, signal, threading, time, torch
from layer_tests import check

def waiting(x):
    open("inside", "w").close()
    while not os.path.exists("done"):
        time.sleep(0.01)
    return x + 1

# Large enough for torch to start its threads, which the child will lack.
x = torch.rand(1 << 18)
torch.set_num_threads(2)
assert check(torch.sin, (x,)).ok
thread = threading.Thread(target=lambda: print(check(waiting, (torch.ones(1),), timeout=600).ok))
thread.start()
while not os.path.exists("inside"):
    time.sleep(0.01)
if (child := os.fork()) == 0:
    signal.alarm(120)
    os._exit(not check(torch.sin, (x,)).ok)
print(os.waitpid(child, 0)[1])
open("done", "w").close()
""",
    )
    assert done.stdout.split() == ["0", "True"], done.stderr


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("layer_tests compare test_net.py:build", 2),
        pytest.param("layer_tests devices", 2, marks=pytest.mark.slow),
        pytest.param("layer_tests sweep --op=sin --results=r.jsonl", 2, marks=pytest.mark.slow),
        ("pytest", pytest.ExitCode.USAGE_ERROR),
        pytest.param("pytest -n 1", pytest.ExitCode.USAGE_ERROR, marks=pytest.mark.slow),
    ],
)
def test_a_worker_that_does_not_start_is_no_disagreement(command, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("openvino.py").write_text("raise ImportError('libopenvino.so is missing')")
    Path("test_net.py").write_text(
        "import torch\n"
        "def build(): return torch.sin, (torch.ones(1),)\n"
        "def test_it(assert_matches_eager): assert_matches_eager(*build())\n"
    )
    done = subprocess.run([sys.executable, "-m", *command.split()], capture_output=True, text=True)
    assert done.returncode == code
    assert "the worker did not start" in done.stderr
    assert "libopenvino.so is missing" in done.stderr
