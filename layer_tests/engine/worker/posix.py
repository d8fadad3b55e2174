"""A worker's process on Linux and macOS. windows.py has the same names."""

import sys

assert sys.platform != "win32"

import contextlib
import faulthandler
import os
import resource
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

from layer_tests.engine.worker import deaths

death = deaths.on_posix


def start(
    arguments: Sequence[str], environment: dict[str, str], pipes: Sequence[int], **settings: Any
) -> tuple["subprocess.Popen[bytes]", list[int]]:
    """An interpreter, and the numbers by which it can `inherit` those pipes."""
    command = [sys.executable, *arguments]
    return subprocess.Popen(command, env=environment, pass_fds=pipes, start_new_session=True, **settings), list(pipes)


class Group:
    """A process with all that it starts, such as a compiler."""

    def __init__(self, pid: int) -> None:
        self._pid = pid

    def kill(self) -> None:
        kill_orphan(self._pid)


def kill_orphan(pid: int) -> None:
    # macOS refuses a group in which all have died.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def inherit(number: int) -> int:
    os.set_inheritable(number, False)
    return number


def become_worker() -> None:
    # A KeyboardInterrupt would pass for an error of the job.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def release_folder() -> None:
    """A folder can be removed while a process is in it."""
