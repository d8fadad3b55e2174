"""Faults and signals, made in each system's own way."""

import ctypes
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from layer_tests.engine.worker.launcher import start_method

WINDOWS = sys.platform == "win32"
FORKS = start_method() == "fork"
needs_supervisor = pytest.mark.skipif(not FORKS, reason="only the start method fork has a supervisor")
needs_linux_locks = pytest.mark.skipif(not FORKS, reason="only the start method fork tells a deadlock from a hang")
needs_posix = pytest.mark.skipif(WINDOWS, reason="Windows has no fork, no signals between processes and no such files")
needs_windows = pytest.mark.skipif(not WINDOWS, reason="this is a rule of Windows alone")

SEGFAULT = "died of an access violation" if WINDOWS else "died of SIGSEGV"
# On Windows any signal but 0 and 1, the console's keys, ends a process at once. Its number is the exit code.
KILL = signal.SIGTERM if WINDOWS else signal.SIGKILL
_PRESS = """
import ctypes, sys
console = ctypes.WinDLL("kernel32")
console.FreeConsole()
assert console.AttachConsole(int(sys.argv[1]))
console.SetConsoleCtrlHandler(None, True)
assert console.GenerateConsoleCtrlEvent(0, 0)
"""


def segfault():
    ctypes.string_at(0)


def in_a_terminal(command, **settings):
    """As if it were typed. A process that runs in the background inherits Ctrl-C as ignored."""
    if WINDOWS:
        ctypes.WinDLL("kernel32").SetConsoleCtrlHandler(None, False)
        return subprocess.Popen(command, creationflags=subprocess.CREATE_NO_WINDOW, **settings)
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    return subprocess.Popen(command, start_new_session=True, preexec_fn=heed, **settings)


def press_ctrl_c(pid):
    """It reaches every process of that terminal."""
    if WINDOWS:
        subprocess.run([sys.executable, "-c", _PRESS, str(pid)], check=True)
    else:
        os.killpg(pid, signal.SIGINT)


def eventually(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def gone(pids):
    def alive(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return eventually(lambda: not any(map(alive, pids)), 120)
