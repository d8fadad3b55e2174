"""Faults: each is one result, the next check runs, and no process is left behind."""

import ctypes
import os
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from unittest import mock

import psutil
import pytest
import torch
from torch import nn

from layer_tests import Stage, check
from layer_tests.engine import progress, worker
from layer_tests.support.errors import WorkerFailed
from tests import systems
from tests.systems import KILL, WINDOWS, eventually, gone, segfault

X = torch.linspace(-2, 2, 6)


def healthy():
    return check(nn.Tanh(), (X,)).ok


def failing_at(stage, fault):
    """A module that plants `fault` in the worker's own step of that stage."""
    steps = {
        "convert": "backends.openvino.convert",
        "compile": "backends.openvino.compile_model",
        "infer": "backends.openvino.Request.infer",
    }

    def module(x):
        if stage == "reference" or (stage == "capture" and torch.jit.is_tracing()):
            fault()
        elif stage in steps:
            mock.patch(f"layer_tests.engine.{steps[stage]}", lambda *arguments: fault()).start()
        # No other test has this graph, so none has left a compiled model of it.
        return x + 1.2345

    return module


STAGES = ["reference", "capture", "convert", "compile", "infer"]


@pytest.mark.parametrize("stage", STAGES)
def test_a_worker_that_is_killed(stage):
    (result,) = check(failing_at(stage, lambda: os.kill(os.getpid(), KILL)), (X,)).results
    assert (result.status, result.stage, result.signal) == ("crash", stage, None if WINDOWS else "SIGKILL")
    assert healthy()


@pytest.mark.parametrize("stage", STAGES)
def test_a_worker_that_hangs(stage):
    assert healthy()
    (result,) = check(failing_at(stage, lambda: time.sleep(600)), (X,), timeout=2).results
    assert (result.status, result.stage) == ("hang", stage)
    assert healthy()


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        (segfault, "crash", systems.SEGFAULT),
        (lambda: (os.write(2, b"last words"), os.abort()), "crash", "last words"),
        (lambda: os._exit(1), "crash", "exited with code 1"),
        (lambda: os._exit(3), "crash", "exited with code 3"),
        (lambda: sys.exit(3), "error", "SystemExit"),
    ],
)
def test_ways_to_die(fault, status, words):
    (result,) = check(failing_at("reference", fault), (X,)).results
    assert result.status == status
    assert words in result.message
    assert healthy()


def test_a_runaway_allocation(monkeypatch):
    def hoard():
        kept = [torch.ones(1 << 24) for _ in range(64)]
        time.sleep(30)
        return kept

    monkeypatch.setenv("LAYER_TESTS_MEMORY_GIB", "1.5")
    (result,) = check(failing_at("infer", hoard), (X,)).results
    assert (result.status, result.stage) == ("crash", "infer")
    assert "outgrew its 1.5 GiB" in result.message
    assert healthy()


def test_a_module_whose_trace_check_outgrows_the_memory_is_still_judged(monkeypatch):
    class Hoards(nn.Module):
        def forward(self, x):
            if any(frame.f_code.co_name == "_check_trace" for frame, _ in traceback.walk_stack(None)):
                self.kept = [torch.ones(1 << 24) for _ in range(64)]
                time.sleep(30)
            return x + 1

    monkeypatch.setenv("LAYER_TESTS_MEMORY_GIB", "1.75")
    (result,) = check(Hoards().eval(), (X,)).results
    assert (result.status, result.plain_call) == ("pass", False)
    assert any("more than the worker's 1.75 GiB" in note and "layer_tests.adapt" in note for note in result.notes)


def test_a_module_that_outgrows_the_memory_in_any_capture_crashes(monkeypatch):
    class Hoards(nn.Module):
        def forward(self, x):
            if torch.jit.is_tracing():
                self.kept = [torch.ones(1 << 24) for _ in range(64)]
                time.sleep(30)
            return x + 1

    monkeypatch.setenv("LAYER_TESTS_MEMORY_GIB", "1.5")
    (result,) = check(Hoards(), (X,)).results
    assert (result.status, result.stage) == ("crash", "capture")
    assert "outgrew its 1.5 GiB" in result.message


def test_a_wrong_memory_limit(monkeypatch):
    monkeypatch.setenv("LAYER_TESTS_MEMORY_GIB", "lots")
    with pytest.raises(ValueError, match="LAYER_TESTS_MEMORY_GIB"):
        healthy()


@pytest.mark.parametrize("function", [os.abort, lambda: 1 / 0], ids=["a crash", "an exception"])
def test_a_failure_has_no_value(function):
    with pytest.raises(WorkerFailed):
        _ = worker.run(function, timeout=60).value


def test_a_float64_run_that_dies_costs_only_the_measure_of_rounding():
    report = check(lambda x: segfault() if torch.get_default_dtype() == torch.float64 else x.tanh(), (X,))
    assert report.ok
    assert "does not run in float64" in str(report)


def test_each_stage_has_the_whole_time_limit():
    def slow():
        for stage in (Stage.CAPTURE, Stage.CONVERT, Stage.COMPILE, Stage.INFER):
            progress.enter(stage)
            time.sleep(0.7)
        return "done"

    assert worker.run(slow, timeout=2).value == "done"


def test_loading_the_module_is_not_timed():
    class SlowToLoad(nn.Tanh):
        def __setstate__(self, state):
            if not hasattr(sys, "loaded"):
                sys.loaded = time.sleep(3)
            super().__setstate__(state)

    assert healthy()
    assert check(SlowToLoad(), (X,), timeout=2).ok


def test_a_crash_that_an_earlier_job_caused_is_not_blamed_on_this_one():
    worker.run(lambda: setattr(sys, "corrupted", True), timeout=60)
    outcome = worker.run(lambda: segfault() if hasattr(sys, "corrupted") else "fine", timeout=60)
    assert outcome.value == "fine"
    assert systems.SEGFAULT in outcome.notes[0]


def deadlock():
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.CDLL(None).pthread_mutex_lock(mutex)


@systems.needs_linux_locks
def test_a_deadlock_that_an_earlier_job_caused_is_not_blamed_on_this_one():
    worker.run(lambda: setattr(sys, "corrupted", True), timeout=60)
    outcome = worker.run(lambda: deadlock() if hasattr(sys, "corrupted") else "fine", timeout=2)
    assert outcome.value == "fine"
    assert "deadlocked" in outcome.notes[0]


@systems.needs_linux_locks
def test_a_deadlock_that_crashes_a_new_worker_is_a_crash():
    worker.run(lambda: setattr(sys, "corrupted", True), timeout=60)
    outcome = worker.run(lambda: deadlock() if hasattr(sys, "corrupted") else segfault(), timeout=2)
    assert (outcome.failure, outcome.signal) == ("crash", "SIGSEGV")


def wait_for_a_busy_thread():
    thread = threading.Thread(target=lambda: any(iter(int, 1)))
    thread.start()
    thread.join()


@pytest.mark.parametrize(
    ("fault", "attempts"),
    [
        pytest.param(deadlock, 2, marks=systems.needs_linux_locks),
        (lambda: time.sleep(600), 1),
        (wait_for_a_busy_thread, 1),
    ],
)
def test_only_a_deadlock_is_waited_for_twice(fault, attempts, tmp_path):
    assert healthy()
    outcome = worker.run(lambda: ((tmp_path / str(os.getpid())).touch(), fault()), timeout=2)
    assert outcome.failure == "hang"
    assert ("waiting for a lock" in outcome.message) == (fault is deadlock)
    assert len(list(tmp_path.iterdir())) == attempts


def test_an_exception_keeps_its_type():
    class Stubborn(KeyError):
        def __init__(self, one, two):
            super().__init__(one)

    def fail(kind):
        raise kind(1, 2)

    assert type(worker.run(fail, ZeroDivisionError, timeout=60).raised.exception()) is ZeroDivisionError
    error = worker.run(fail, Stubborn, timeout=60).raised.exception()
    assert (type(error), traceback.extract_tb(error.__traceback__)[-1].name) == (Stubborn, "fail")


def descriptors():
    return psutil.Process().num_handles() if WINDOWS else psutil.Process().num_fds()


@pytest.mark.parametrize("count", [4, pytest.param(100, marks=[pytest.mark.slow, systems.needs_supervisor])])
def test_many_crashes_in_a_row(count):
    assert healthy()
    before = descriptors()
    signals = [check(lambda x: segfault(), (X,)).results[0].signal for _ in range(count)]
    assert signals == ["SIGSEGV"] * count
    assert healthy()
    assert descriptors() == before


@pytest.mark.parametrize(
    "victim", [os.getpid, pytest.param(os.getppid, marks=systems.needs_supervisor)], ids=["worker", "supervisor"]
)
def test_a_process_that_is_killed_between_checks(victim):
    pid = worker.run(os.getpid, timeout=60).value
    os.kill(worker.run(victim, timeout=60).value, KILL)
    assert gone([pid])
    assert healthy()


def test_a_worker_that_is_still_dying_is_not_the_next_job_s_crash():
    for _ in range(10 if systems.FORKS else 2):
        pid = worker.run(os.getpid, timeout=60).value
        os.kill(pid, KILL)
        assert worker.run(abs, -1, timeout=60).value == 1


@systems.needs_supervisor
def test_the_supervisor_killed_during_a_check():
    (result,) = check(lambda x: (os.kill(os.getppid(), KILL), time.sleep(60)), (X,)).results
    assert result.status == "crash"
    assert healthy()


def script(tmp_path, body):
    path = tmp_path / "user.py"
    path.write_text("import os, subprocess, sys, time, torch\nfrom layer_tests import check\n" + textwrap.dedent(body))
    return [sys.executable, str(path)]


@pytest.mark.parametrize("ending", ["killed", "ctrl-c"])
def test_no_process_outlives_the_caller(ending, tmp_path):
    command = script(
        tmp_path,
        """
        def stuck(x):
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            with open("pids.part", "w") as file:
                # Windows has no supervisor.
                print(os.getpid(), child.pid, "" if os.name == "nt" else os.getppid(), file=file)
            os.rename("pids.part", "pids")
            time.sleep(600)
        try:
            check(stuck, (torch.ones(1),), timeout=600)
        except KeyboardInterrupt:
            sys.exit(7 if check(torch.nn.Tanh(), (torch.ones(1),)).ok else 1)
        """,
    )
    with systems.in_a_terminal(command, cwd=tmp_path) as caller:
        assert eventually(lambda: (tmp_path / "pids").exists() or caller.poll() is not None)
        caller.kill() if ending == "killed" else systems.press_ctrl_c(caller.pid)
    assert caller.returncode == (7 if ending == "ctrl-c" else 1 if WINDOWS else -KILL)
    assert gone((tmp_path / "pids").read_text().split())


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS cannot keep a process to one core")
def test_one_core_and_no_main_guard(tmp_path):
    """On one core OpenVINO's synchronous infer would swallow this error, and return the first call's output."""
    command = script(
        tmp_path,
        """
        import psutil
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:1])
        class Pool(torch.nn.Module):
            def forward(self, x):
                return torch.nn.functional.avg_pool2d(x, 2, ceil_mode=True)
        for more in [], [(torch.ones(1, 1, 1, 1),)], []:
            print(check(Pool(), (torch.ones(1, 1, 4, 4),), more, modes=["script"]).results[0].status)
        """,
    )
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    first, second, third = done.stdout.split()
    assert (first, third) == ("pass", "pass")
    assert second in ("error", "pass")
    assert done.stderr == ""


@systems.needs_posix
@pytest.mark.slow
def test_a_forked_caller_gets_its_own_worker(tmp_path):
    command = script(
        tmp_path,
        """
        from layer_tests.engine import worker
        mine = worker.run(os.getpid, timeout=60).value
        if os.fork() == 0:
            sys.exit(worker.run(os.getpid, timeout=60).value in (mine, None))
        assert os.wait()[1] == 0
        assert worker.run(os.getpid, timeout=60).value == mine
        """,
    )
    subprocess.run(command, check=True)


def test_telemetry_is_off_unless_the_user_chose(monkeypatch):
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT", raising=False)
    assert worker.run(os.getenv, "OPENVINO_TELEMETRY_OPTOUT", timeout=60).value == "1"
    monkeypatch.setenv("OPENVINO_TELEMETRY_OPTOUT", "yes")
    assert worker.run(os.getenv, "OPENVINO_TELEMETRY_OPTOUT", timeout=60).value == "yes"
