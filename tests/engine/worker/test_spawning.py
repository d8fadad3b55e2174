"""The start method of Windows and macOS. Here it runs on Linux too, where `tox -e spawn` gives it the other tests."""

import faulthandler
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from layer_tests import Stage
from layer_tests.engine import progress
from layer_tests.engine.worker import Worker, deaths
from layer_tests.engine.worker.launcher import METHOD_VARIABLE
from layer_tests.support import scratch
from tests.systems import KILL, SEGFAULT, eventually, gone


@pytest.fixture(scope="module")
def own():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(METHOD_VARIABLE, "spawn")
        (started := Worker()).start()
    yield started
    started.close()


@pytest.fixture
def run(own):
    return lambda function, *arguments, timeout=600: own.run(function, *arguments, timeout=timeout, confirm_crash=False)


def test_large_tensors_travel_both_ways(run):
    sent = torch.arange(5_000_000)
    assert torch.equal(run(torch.neg, sent).value, -sent)


def test_a_crash_keeps_its_stage_and_words_and_takes_its_children_and_folders(run):
    def crash():
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        with scratch.folder() as folder:
            progress.track((child.pid, folder))
            progress.enter(Stage.INFER)
            print("последние слова", flush=True)
            faulthandler._read_null()

    run(lambda: print("an earlier job's long story", flush=True))
    outcome = run(crash)
    assert (outcome.failure, outcome.stage, outcome.signal) == ("crash", "infer", "SIGSEGV")
    first, *_, words, line = outcome.message.splitlines()
    assert (first, words, line.endswith("in crash")) == (f"The worker {SEGFAULT}.", "последние слова", True)
    child, folder = outcome.latest(tuple)
    assert gone([child]) and not folder.exists()


def test_a_hang_is_followed_by_a_worker_that_was_started_before_it(run, own):
    stuck = run(os.getpid).value
    spares = [each.process.pid for each in own._started._spares]
    assert run(time.sleep, 600, timeout=0.5).failure == "hang"
    assert gone([stuck]) and run(os.getpid).value in spares


def test_a_runaway_allocation(run, monkeypatch):
    monkeypatch.setenv("LAYER_TESTS_MEMORY_GIB", "1.5")
    outcome = run(lambda: ([torch.ones(1 << 24) for _ in range(64)], time.sleep(60))[1])
    assert (outcome.failure, outcome.too_big, outcome.killed) == ("crash", True, False)


def test_a_killed_caller_leaves_no_process_and_no_folder(tmp_path):
    script = """
import os, pathlib, time
from layer_tests.engine import worker
from layer_tests.support import scratch

def stuck(others):
    with scratch.folder():
        pathlib.Path("part").write_text(" ".join(map(str, [os.getpid(), *others])))
        os.rename("part", "pids")
        time.sleep(600)

worker.run(int, timeout=600)
launcher = worker.shared._started
others = [os.getpid(), launcher._janitor.pid, *(each.process.pid for each in launcher._spares)]
with scratch.folder():
    worker.run(stuck, others, timeout=600)
"""
    (temporary := tmp_path / "tmp").mkdir()
    environment = os.environ | {METHOD_VARIABLE: "spawn", "TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=environment) as caller:
        assert eventually(lambda: (tmp_path / "pids").exists() or caller.poll() is not None)
        assert len(list(temporary.glob("layer-tests-*"))) == 2
        pids = (tmp_path / "pids").read_text().split()
        os.kill(int(pids[1]), KILL)
    assert len(pids) >= 4 and gone(pids)
    assert list(temporary.glob("layer-tests-*")) == []


def test_the_caller_s_folder_can_be_removed_after_a_job(run, tmp_path, monkeypatch):
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    assert run(Path.cwd).value == folder
    monkeypatch.chdir(tmp_path)
    folder.rmdir()


def test_a_wrong_start_method(monkeypatch):
    monkeypatch.setenv(METHOD_VARIABLE, "thread")
    with pytest.raises(ValueError, match=f"{METHOD_VARIABLE} must be .*spawn"):
        Worker().start()


@pytest.mark.parametrize(
    ("code", "cause", "signal", "maybe_killed"),
    [
        (0xC0000005, "died of an access violation", "SIGSEGV", False),
        (0xC0000094, "died of an integer division by zero", "SIGFPE", False),
        (0xC0001234, "died of a fault", None, False),
        (3, "exited with code 3", None, False),
        (1, "exited with code 1", None, True),
        (0xFFFFFFFF, "exited with code 4294967295", None, True),
    ],
)
def test_windows_statuses(code, cause, signal, maybe_killed):
    death = deaths.on_windows(code)
    assert (death.cause, death.signal, death.maybe_killed) == (cause, signal, maybe_killed)
    assert (f"0x{code:08X}" in death.detail) == cause.startswith("died")
