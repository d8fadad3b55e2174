"""On Linux, the process between the caller and its worker.

It imports torch and OpenVINO once and never computes, so it can fork a new worker in milliseconds (a fork after
threaded inference would hang). It kills the worker when asked to, when it outgrows its memory, or when the
caller is gone, and then removes the temporary folders that they have left.
"""

import sys

assert sys.platform == "linux"

import contextlib
import ctypes
import gc
import json
import os
import select
import signal
import socket
from pathlib import Path

import psutil

from layer_tests.engine.worker import launcher, memory, posix, server
from layer_tests.support import scratch

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, caller: int, prefix: str) -> None:
    """`prefix` is that of the caller's temporary folders."""
    control = socket.socket(fileno=descriptor)
    gc.disable()
    launcher.preload()
    while request := _next_request(control, caller):
        (limit, preload), descriptors = request
        launcher.preload(preload)
        # Collections in the worker would otherwise walk, and so copy, every page of these modules.
        gc.freeze()
        if (pid := os.fork()) == 0:
            control.close()
            scratch.prefix = f"{prefix}{os.getpid()}-"
            _become_worker(*descriptors)
        for inherited in descriptors:
            os.close(inherited)
        obituary = _watch(pid, limit, control, caller)
        with contextlib.suppress(OSError):
            control.send(json.dumps(obituary).encode())
    scratch.remove(prefix)
    os._exit(0)


def _next_request(control: socket.socket, caller: int) -> tuple[tuple[int, list[str]], list[int]] | None:
    while os.getppid() == caller:
        if select.select([control], [], [], 0.5)[0]:
            try:
                text, descriptors, _, _ = socket.recv_fds(control, 4096, 3)
            except OSError:
                break
            if not text:
                break
            # A message without descriptors asks to kill a worker that has died already.
            if descriptors:
                return json.loads(text), descriptors
    return None


def _become_worker(connection: int, log: int, done: int) -> None:
    try:
        gc.enable()
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        os.dup2(log, 1)
        os.dup2(log, 2)
        posix.become_worker()
        posix.inherit(done)
        server.serve(socket.socket(fileno=posix.inherit(connection)), before_reply=lambda: os.eventfd_write(done, 1))
    finally:
        os._exit(0)


def _watch(pid: int, limit: int, control: socket.socket, caller: int) -> tuple[int, bool]:
    """The worker's exit code, and whether it ran out of memory."""
    too_big = False
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        with contextlib.suppress(psutil.Error):
            too_big = memory.resident(pid) > limit
        if too_big or os.getppid() != caller or select.select([control], [], [], launcher.POLL_SECONDS)[0]:
            break
    # The group holds what the worker started, such as a compiler.
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), too_big
