"""A worker's process on Windows. posix.py has the same names."""

import sys

assert sys.platform == "win32"

import ctypes
import faulthandler
import msvcrt
import os
import signal
import subprocess
from collections.abc import Sequence
from ctypes import wintypes
from typing import Any

from layer_tests.engine.worker import deaths

death = deaths.on_windows

_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000
_SET_QUOTA_AND_TERMINATE = 0x101
# Python has changed the name of this event.
_CAUGHT_FAULT = frozenset(("ctypes.seh_exception", "ctypes.set_exception"))
_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = _kernel32.OpenProcess.restype = wintypes.HANDLE


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION of 64-bit Windows, the only one that torch has."""

    _fields_ = (("times", ctypes.c_int64 * 2), ("flags", wintypes.DWORD), ("rest", ctypes.c_uint64 * 15))


def start(
    arguments: Sequence[str], environment: dict[str, str], pipes: Sequence[int], **settings: Any
) -> tuple["subprocess.Popen[bytes]", list[int]]:
    """An interpreter, and the numbers by which it can `inherit` those pipes."""
    handles = list(map(msvcrt.get_osfhandle, pipes))
    for handle in handles:
        os.set_handle_inheritable(handle, True)
    # A virtual environment's python.exe only starts the real one, whose memory and handles would not be these.
    # multiprocessing gets past it in the same way.
    interpreter = getattr(sys, "_base_executable", sys.executable)
    venv = {} if interpreter == sys.executable else {"__PYVENV_LAUNCHER__": sys.executable}
    process = subprocess.Popen(
        [interpreter, *arguments],
        env=environment | venv,
        startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
        creationflags=subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP,
        **settings,
    )
    return process, handles


class Group:
    """A process with all that it starts, such as a compiler. Windows kills them when this process ends."""

    def __init__(self, pid: int) -> None:
        self._job = wintypes.HANDLE(_checked(_kernel32.CreateJobObjectW(None, None)))
        limits = _Limits(flags=_KILL_ON_JOB_CLOSE)
        _checked(
            _kernel32.SetInformationJobObject(self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))
        )
        process = wintypes.HANDLE(_checked(_kernel32.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid)))
        try:
            _checked(_kernel32.AssignProcessToJobObject(self._job, process))
        finally:
            _kernel32.CloseHandle(process)

    def kill(self) -> None:
        _kernel32.TerminateJobObject(self._job, 1)
        _kernel32.CloseHandle(self._job)


def kill_orphan(pid: int) -> None:
    """Its `Group` has seen to that."""


def inherit(number: int) -> int:
    os.set_handle_inheritable(number, False)
    return msvcrt.open_osfhandle(number, os.O_NOINHERIT)


def become_worker() -> None:
    # A crash would otherwise wait for someone to close its dialog.
    msvcrt.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)
    faulthandler.enable(all_threads=False)
    # With faulthandler's handlers for these, the process would exit with 3 in place of the fault's status.
    for number in (signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV):
        signal.signal(number, signal.SIG_DFL)
    sys.addaudithook(_die_of_caught_fault)


def release_folder() -> None:
    """Windows neither removes nor renames a folder that a process is in."""
    os.chdir(sys.base_prefix)


def _die_of_caught_fault(event: str, arguments: tuple[Any, ...]) -> None:
    """ctypes would turn a crash into an `OSError`, which passes for a kernel's refusal of its input."""
    if event in _CAUGHT_FAULT:
        os.kill(os.getpid(), ctypes.c_int32(arguments[0]).value)


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
