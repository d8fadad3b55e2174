"""The caller's side: it sends a job, follows its stages, and says how the worker died."""

import atexit
import contextlib
import fcntl
import json
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import psutil

from layer_tests.core import progress, scratch
from layer_tests.core.errors import WorkerUnavailable
from layer_tests.core.result import Stage, Status
from layer_tests.worker import channel, memory
from layer_tests.worker.outcome import Outcome, Raised
from layer_tests.worker.server import Context, Finished

if TYPE_CHECKING:
    from layer_tests.worker.payload import Payload

T = TypeVar("T")

_START_SECONDS = 600
_DYING_SECONDS = 30
_ABANDON_SECONDS = 5
_LOG_TAIL = 1500
# Waking this process for each stage would be a tenth of a small job's time, so the first stages are read late.
_UNWATCHED_SECONDS = 0.05
_DEFAULT_ENVIRONMENT = {
    # Conversion sends telemetry by default.
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    # Spinning OpenMP threads would take the cores from OpenVINO's.
    "OMP_WAIT_POLICY": "PASSIVE",
    # Each run gets its own copy of the weights. Without huge pages, most of a copy's time goes to page faults.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
# What memory that an earlier job corrupted leads to.
_MAY_BE_INHERITED = ("SIGSEGV", "SIGABRT", "SIGBUS")
# No fault of a program raises these: someone sent them.
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
_BOOT = "import sys; sys.path[:] = sys.argv[4:]; from layer_tests.worker.supervisor import main; "
_BOOT += "main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])"


class Worker:
    """One worker at a time, replaced whenever it dies. Jobs from several threads take turns."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._control: socket.socket
        self._log: IO[bytes]
        self._done: IO[bytes]
        self._connection: socket.socket | None = None
        self._pid = 0
        self._used = self._accepted = False
        self._limit = 0
        self._slow_imports: list[str] = []
        self._imported: dict[str, object] = {}
        atexit.register(self.close)
        os.register_at_fork(after_in_child=self._disown)

    def _disown(self) -> None:
        """The worker stays the parent's, and so does the thread that may hold the lock."""
        if self._supervisor is not None and (torch := sys.modules.get("torch")):
            # Judging has started OpenMP's threads. The child lacks them, and would wait for them for ever.
            torch.set_num_threads(1)
        self._lock, self._supervisor, self._connection = threading.RLock(), None, None

    def start(self) -> None:
        """Begins the slow imports, without waiting for them."""
        if not sys.platform.startswith("linux"):
            raise OSError("layer-tests runs its checks in a forked worker, which needs Linux")
        with self._lock:
            if self._supervisor is not None and self._supervisor.poll() is None:
                return
            self.close()
            self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            # In memory, so that it works on a full disk; appended to, so that it can be emptied between jobs.
            self._log = open(os.memfd_create("worker-log"), "r+b", buffering=0)  # noqa: SIM115
            fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
            self._done = open(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "rb", buffering=0)  # noqa: SIM115
            arguments = [str(theirs.fileno()), str(os.getpid()), scratch.prefix, *_import_path()]
            with theirs:
                self._supervisor = subprocess.Popen(
                    [sys.executable, "-c", _BOOT, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    env=_DEFAULT_ENVIRONMENT | dict(os.environ),
                    start_new_session=True,
                )

    def run(
        self,
        function: Callable[..., T],
        *arguments: Any,
        timeout: float,
        stage: Stage = Stage.REFERENCE,
        confirm_crash: bool = True,
    ) -> Outcome[T]:
        """Calls `function(*arguments)` in the worker.

        `stage` is the one that holds until the function enters another. A memory fault or a deadlock in a worker
        that has run other jobs may be their doing, so with `confirm_crash` a new worker has the last word.
        It always has if the first was killed from outside.
        """
        self.start()
        from layer_tests.worker.payload import Payload

        payload = Payload.of((function, arguments))
        with scratch.guarded(self._abandon), self._lock:
            try:
                self._connect(payload)
                used = self._used
                outcome: Outcome[T] = self._attempt(payload, timeout, stage)
                if used and not self._accepted:
                    # It had died since the last job, or was dying.
                    self._connect(payload)
                    used, outcome = False, self._attempt(payload, timeout, stage)
                if outcome.killed:
                    note = (
                        f"The first worker was killed from outside ({outcome.signal}); this result is from a new one."
                    )
                    self._connect(payload)
                    outcome = self._attempt(payload, timeout, stage)
                    return outcome if outcome.killed else replace(outcome, notes=(note,))
                if confirm_crash and used and (outcome.deadlocked or outcome.signal in _MAY_BE_INHERITED):
                    fate = "deadlocked" if outcome.deadlocked else f"died of {outcome.signal}"
                    first = f"A worker that had run other cases {fate} in {outcome.stage}"
                    self._connect(payload)
                    again: Outcome[T] = self._attempt(payload, timeout, stage)
                    # Corrupted memory can as well hang a process, which then clears the job of nothing.
                    if again.failure not in (Status.CRASH, Status.HANG):
                        return replace(again, notes=(f"{first}; this result is from a new one.",))
                    return again if outcome.deadlocked else outcome
                return outcome
            except BaseException:
                self.restart()
                raise

    def restart(self) -> None:
        """Kills the worker. The next job gets a new one."""
        with self._lock:
            if self._connection is not None:
                with contextlib.suppress(OSError):
                    self._control.send(b"kill")
                self._bury()

    def close(self) -> None:
        if self._supervisor is None:
            return
        self.restart()
        supervisor, self._supervisor = self._supervisor, None
        if supervisor is not None:
            supervisor.kill()
            supervisor.wait()
            self._control.close()
            self._log.close()
            self._done.close()

    def _abandon(self) -> None:
        """From a signal's handler, so at any point of a job. A worker that went on might write new files."""
        if (supervisor := self._supervisor) is None:
            return
        if self._used:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self._control.shutdown(socket.SHUT_WR)
                supervisor.wait(_ABANDON_SECONDS)
        supervisor.kill()

    def _connect(self, payload: "Payload") -> None:
        """Leaves a live worker that has no outdated copy of what the job imports."""
        limit = memory.limit()
        outdated = any(self._imported.get(name, spec) is not spec for name, spec in payload.imports.items())
        if self._connection is not None and (outdated or limit != self._limit):
            self.restart()
        if self._connection is None:
            self._used, self._imported, self._limit = False, {}, limit
            self._spawn()
        self._imported |= payload.imports

    def _spawn(self) -> None:
        self.start()
        self._connection, theirs = channel.pair()
        self._connection.settimeout(_START_SECONDS)
        try:
            with theirs:
                request = json.dumps([self._limit, self._slow_imports]).encode()
                socket.send_fds(self._control, [request], [theirs.fileno(), self._log.fileno(), self._done.fileno()])
            self._pid = pickle.loads(channel.receive(self._connection)[0])
        except (EOFError, OSError):
            raise WorkerUnavailable(f"the worker did not start:\n{self._log_tail()}") from None
        except KeyboardInterrupt:
            # The supervisor may still be importing, and would answer a request to kill only afterwards.
            assert self._supervisor is not None
            self._supervisor.kill()
            raise

    def _attempt(self, payload: "Payload", timeout: float, stage: Stage) -> Outcome[Any]:
        from layer_tests.worker.payload import Payload

        connection, self._used, self._accepted = self._connection, True, False
        assert connection is not None
        outcome: Outcome[Any] = Outcome(stage)

        def close_stage(at: float) -> None:
            outcome.times[outcome.stage] = outcome.times.get(outcome.stage, 0.0) + max(0.0, at - since)

        connection.settimeout(_START_SECONDS)
        self._done.read(8)
        with contextlib.suppress(OSError):  # A worker that dies here is found by the first read.
            channel.send(connection, [pickle.dumps(_context()), *payload.buffers])
        since, allowed, waiting = time.monotonic(), timeout, select.poll()
        waiting.register(self._done, select.POLLIN)
        waiting.register(connection, select.POLLHUP)
        waiting.poll(1000 * min(_UNWATCHED_SECONDS, timeout))
        while True:
            try:
                connection.settimeout(min(max(since + allowed - time.monotonic(), 1e-3), threading.TIMEOUT_MAX))
                connection.recv(1, socket.MSG_PEEK)
                connection.settimeout(_START_SECONDS)
                buffers = channel.receive(connection)
            except TimeoutError:
                close_stage(time.monotonic())
                return self._hung(outcome, allowed)
            except (EOFError, OSError):
                close_stage(time.monotonic())
                return self._crashed(outcome)
            self._accepted = True
            match Payload(buffers).open():
                case progress.Entered() as entered:
                    close_stage(entered.at)
                    outcome.stage, since, allowed = entered.stage, entered.at, entered.limit(timeout)
                    outcome.tracked = entered.tracked
                    progress.watcher.get()(entered)
                case Finished() as finished:
                    close_stage(finished.at)
                    self._slow_imports, outcome.tracked = finished.slow_imports, finished.tracked
                    if finished.retiring:
                        self.restart()
                    if raised := finished.raised:
                        return replace(outcome, failure=Status.ERROR, message=raised.summary, raised=raised)
                    return replace(outcome, value=finished.value)

    def _hung(self, outcome: Outcome[T], allowed: float) -> Outcome[T]:
        stuck = _deadlocked(self._pid)
        self.restart()
        cause = " The worker was waiting for a lock, which corrupted memory can cause." if stuck else ""
        return replace(
            outcome, failure=Status.HANG, deadlocked=stuck, message=f"No answer within {allowed:g} s.{cause}"
        )

    def _crashed(self, outcome: Outcome[T]) -> Outcome[T]:
        log = self._log_tail()
        code, too_big = self._bury()
        name = next((known.name for known in signal.Signals if known == -code), None)
        if too_big:
            cause = f"outgrew its {self._limit / memory.GIB:.3g} GiB of memory (set {memory.LIMIT_VARIABLE} for more)"
        else:
            cause = f"died of {name}" if name else f"exited with code {code}"
        if killed := name in _FROM_OUTSIDE and not too_big:
            log = f"That signal comes from outside, as when the machine is short of memory. Try again.\n{log}"
        message = f"The worker {cause}.\n{log}".strip()
        return replace(outcome, failure=Status.CRASH, signal=name, message=message, killed=killed, too_big=too_big)

    def _bury(self) -> tuple[int, bool]:
        """Waits until the worker is gone: its exit code, and whether it ran out of memory."""
        assert self._connection is not None
        connection, self._connection = self._connection, None
        try:
            self._control.settimeout(_DYING_SECONDS)
            code, too_big = json.loads(self._control.recv(4096))
        except BaseException as error:
            # The supervisor is dead, or out of step with us. A worker does not outlive it.
            self.close()
            if not isinstance(error, OSError | ValueError):
                raise
            return -signal.SIGKILL, False
        finally:
            connection.close()
            scratch.remove(f"{scratch.prefix}{self._pid}-")
        return code, too_big

    def _log_tail(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        text = os.pread(self._log.fileno(), 1 << 16, max(0, size - (1 << 16))).decode(errors="replace")
        said, _, stack = text.partition("Fatal Python error")
        innermost = [line for line in stack.splitlines() if line.startswith("  File")][:1]
        return "\n".join([said[-_LOG_TAIL:].strip(), *innermost]).strip("\n")


def run_here(function: Callable[..., T], *arguments: Any, stage: Stage) -> Outcome[T]:
    """For what cannot be sent to the worker: the same outcome, with no isolation and no time limit."""
    outcome: Outcome[T] = Outcome(stage)
    token = progress.current.set(progress.Progress(lambda now: setattr(outcome, "stage", now.stage), outcome.tracked))
    try:
        outcome.value = function(*arguments)
    except Exception as error:
        outcome.raised = Raised.of(error)
        outcome.failure, outcome.message = Status.ERROR, outcome.raised.summary
    finally:
        progress.current.reset(token)
    return outcome


def _deadlocked(pid: int) -> bool:
    """Whether it waits for a lock while none of its threads runs, as `free` does on a corrupt heap."""
    try:
        states = {psutil.Process(thread.id).status() for thread in psutil.Process(pid).threads()}
        return states == {psutil.STATUS_SLEEPING} and "futex" in Path(f"/proc/{pid}/wchan").read_text()
    except (OSError, psutil.Error):
        return False


def _import_path() -> list[str]:
    return [*map(str, sys.path), str(Path(__file__).parents[2])]


def _context() -> Context:
    import torch

    try:
        directory = os.getcwd()
    except FileNotFoundError:
        directory = tempfile.gettempdir()
    return Context(directory, _import_path(), _DEFAULT_ENVIRONMENT | dict(os.environ), torch.get_default_dtype())


shared = Worker()
"""The worker that every check in this process uses."""
run = shared.run
