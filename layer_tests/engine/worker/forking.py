"""Linux's launcher. A supervisor holds the imports and forks each worker, so a new one takes milliseconds."""

import sys

assert sys.platform == "linux"

import contextlib
import fcntl
import json
import os
import select
import socket
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import psutil

from layer_tests.engine.worker import bytecode, channel, deaths
from layer_tests.engine.worker.launcher import DYING_SECONDS, START_SECONDS, Launcher, environment, import_path, tail_of
from layer_tests.support import scratch

_ABANDON_SECONDS = 5
# Waking this process for each stage would be a tenth of a small job's time, so the first stages are read late.
_UNWATCHED_SECONDS = 0.05
# With Linux's default of 208 KiB, the two processes spend most of a large message waking each other.
_IN_FLIGHT = 1 << 22
_BOOT = "import sys; sys.path[:] = sys.argv[4:]; from layer_tests.engine.worker.supervisor import main; "
_BOOT += "main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])"


class Forking(Launcher):
    def __init__(self) -> None:
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._control: socket.socket
        self._connection: socket.socket
        self._log: IO[bytes]
        self._done: IO[bytes]
        self._greeted = False

    def start(self) -> None:
        if self._supervisor is not None and self._supervisor.poll() is None:
            return
        if self.running:
            self.bury()
        self.close()
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # In memory, so that it works on a full disk; appended to, so that it can be emptied between jobs.
        self._log = open(os.memfd_create("worker-log"), "r+b", buffering=0)  # noqa: SIM115
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
        self._done = open(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "rb", buffering=0)  # noqa: SIM115
        arguments = [str(theirs.fileno()), str(os.getpid()), scratch.prefix, *import_path()]
        with theirs:
            self._supervisor = subprocess.Popen(
                [sys.executable, *bytecode.options(), "-c", _BOOT, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=environment(),
                start_new_session=True,
            )

    def launch(self, limit: int, slow_imports: Sequence[str]) -> None:
        self.start()
        bytecode.top_up()
        self._connection, theirs = ends = socket.socketpair()
        self.running, self._greeted = True, False
        for end in ends:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _IN_FLIGHT)
        with theirs:
            request = json.dumps([limit, slow_imports]).encode()
            socket.send_fds(self._control, [request], [theirs.fileno(), self._log.fileno(), self._done.fileno()])

    def send(self, buffers: Sequence[Any]) -> None:
        self._connection.settimeout(START_SECONDS)
        self._done.read(8)
        with contextlib.suppress(OSError):
            channel.send(self._connection, buffers)

    def doze(self, timeout: float) -> None:
        waiting = select.poll()
        waiting.register(self._done, select.POLLIN)
        waiting.register(self._connection, select.POLLHUP)
        waiting.poll(1000 * min(_UNWATCHED_SECONDS, timeout))

    def receive(self, deadline: float) -> list[bytearray]:
        self._connection.settimeout(min(max(deadline - time.monotonic(), 1e-3), threading.TIMEOUT_MAX))
        self._connection.recv(1, socket.MSG_PEEK)
        self._connection.settimeout(START_SECONDS)
        self._greeted = True
        return channel.receive(self._connection)

    def is_deadlocked(self, pid: int) -> bool:
        """As `free` is on a corrupt heap."""
        try:
            states = {psutil.Process(thread.id).status() for thread in psutil.Process(pid).threads()}
            return states == {psutil.STATUS_SLEEPING} and "futex" in Path(f"/proc/{pid}/wchan").read_text()
        except (OSError, psutil.Error):
            return False

    def last_words(self) -> str:
        return tail_of(self._log)

    def kill(self) -> None:
        if not self._greeted and self._supervisor is not None:
            # It may still be importing, and would answer a request only afterwards.
            self._supervisor.kill()
        with contextlib.suppress(OSError):
            self._control.send(b"kill")

    def bury(self) -> deaths.Death:
        self.running = False
        try:
            self._control.settimeout(DYING_SECONDS)
            code, too_big = json.loads(self._control.recv(4096))
        except BaseException as error:
            # The supervisor is dead, or out of step with us. A worker does not outlive it.
            self.close()
            if not isinstance(error, OSError | ValueError):
                raise
            return deaths.KILLED
        finally:
            self._connection.close()
        return replace(deaths.on_posix(code), too_big=too_big)

    def abandon(self, used: bool) -> None:
        if (supervisor := self._supervisor) is None:
            return
        if used:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self._control.shutdown(socket.SHUT_WR)
                supervisor.wait(_ABANDON_SECONDS)
        supervisor.kill()

    def close(self) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor is not None:
            supervisor.kill()
            supervisor.wait()
            self._control.close()
            self._log.close()
            self._done.close()
