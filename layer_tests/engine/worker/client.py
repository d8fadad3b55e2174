"""The caller's side: it sends a job, follows its stages, and says how the worker died."""

import atexit
import contextlib
import os
import pickle
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from layer_tests.engine import progress
from layer_tests.engine.worker import memory
from layer_tests.engine.worker.deaths import KILLED, Death
from layer_tests.engine.worker.launcher import START_SECONDS, Launcher, environment, import_path, start_method
from layer_tests.engine.worker.nesting import is_nested, run_here
from layer_tests.engine.worker.outcome import Outcome
from layer_tests.engine.worker.server import Context, Finished, import_after_reply
from layer_tests.results.result import Stage, Status
from layer_tests.support import scratch
from layer_tests.support.errors import WorkerUnavailable

if TYPE_CHECKING:
    from layer_tests.engine.worker.payload import Payload

T = TypeVar("T")

# What memory that an earlier job corrupted leads to.
_MAY_BE_INHERITED = ("SIGSEGV", "SIGABRT", "SIGBUS")


class Worker:
    """One worker at a time, replaced whenever it dies. Jobs from several threads take turns."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._started: Launcher | None = None
        self._pid = 0
        self._used = self._accepted = False
        self._death = KILLED
        self._limit = 0
        self._slow_imports: list[str] = []
        self._imported: dict[str, object] = {}
        self._spare: Worker | None = None
        self._preparing: threading.Thread | None = None
        self._wanted: Sequence[str] = ()
        atexit.register(self.close)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._disown)

    @property
    def _launcher(self) -> Launcher:
        self._started = self._started or _new_launcher()
        return self._started

    def _disown(self) -> None:
        """The worker stays the parent's, and so does the thread that may hold the lock."""
        if self._started is not None:
            self._started.disown()
            if torch := sys.modules.get("torch"):
                # Judging has started OpenMP's threads. The child lacks them, and would wait for them for ever.
                torch.set_num_threads(1)
        self._lock, self._started, self._preparing = threading.RLock(), None, None

    def start(self) -> None:
        """Begins the slow imports, without waiting for them."""
        with self._lock:
            self._launcher.start()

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
        if is_nested():
            return run_here(function, *arguments, stage=stage, timeout=timeout)
        self.start()
        from layer_tests.engine.worker.payload import Payload

        payload = Payload.of((function, arguments))
        with scratch.guarded(self._abandon), self._lock:
            try:
                self._connect(payload)
                used = self._used
                outcome: Outcome[T] = self._attempt(payload, timeout, stage)
                if not self._accepted and (used or (outcome.failure is Status.CRASH and not outcome.too_big)):
                    # It had died while it waited for a job, or was dying.
                    self._connect(payload)
                    used, outcome = False, self._attempt(payload, timeout, stage)
                if outcome.failure is Status.CRASH and (outcome.killed or self._death.maybe_killed):
                    how = outcome.signal or f"it {self._death.cause}"
                    note = f"The first worker was killed from outside ({how}); this result is from a new one."
                    self._connect(payload)
                    outcome = self._attempt(payload, timeout, stage)
                    alike = outcome.failure is Status.CRASH and (outcome.killed or self._death.maybe_killed)
                    return outcome if alike else replace(outcome, notes=(note,))
                if confirm_crash and used and (outcome.deadlocked or outcome.signal in _MAY_BE_INHERITED):
                    fate = "deadlocked" if outcome.deadlocked else self._death.cause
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

    @contextlib.contextmanager
    def standing_by(self, modules: Sequence[str]) -> Iterator[None]:
        """Inside it, each worker's successor starts beside it and imports these. The last one waits for a later job."""
        with self._lock:
            self._wanted = modules
            self._prepare_spare()
        try:
            yield
        finally:
            self._wanted = ()

    def _prepare_spare(self) -> None:
        if not self._wanted or self._preparing:
            return
        spare = self._spare = self._spare or Worker()
        modules = {name: getattr(sys.modules.get(name), "__spec__", None) for name in self._wanted}

        def prepare() -> None:
            # If it cannot start, the job that needs it will say so.
            with contextlib.suppress(WorkerUnavailable):
                spare.run(import_after_reply, list(modules), timeout=START_SECONDS)
                spare._imported |= modules

        self._preparing = threading.Thread(target=prepare, daemon=True)
        self._preparing.start()

    def _take_spare(self) -> None:
        if not (self._preparing and self._spare):
            return
        self._preparing.join()
        self._preparing = None
        # It answers once its imports are done, whose time is no part of any job's.
        self._spare.run(int, timeout=START_SECONDS)
        for name in ("_started", "_pid", "_used", "_limit", "_imported"):
            vars(self)[name], vars(self._spare)[name] = vars(self._spare)[name], vars(self)[name]
        self._prepare_spare()

    def restart(self) -> None:
        """Kills the worker. The next job gets a new one."""
        with self._lock:
            if self._started is not None and self._started.running:
                self._started.kill()
                self._bury()

    def close(self) -> None:
        if self._spare is not None:
            if self._preparing:
                self._preparing.join()
            self._spare.close()
            self._preparing = None
        if self._started is None:
            return
        self.restart()
        launcher, self._started = self._started, None
        if launcher is not None:
            launcher.close()

    def _abandon(self) -> None:
        if (launcher := self._started) is not None:
            launcher.abandon(self._used)

    def _connect(self, payload: "Payload") -> None:
        """Leaves a live worker that has no outdated copy of what the job imports."""
        limit = memory.limit()
        if not self._launcher.running:
            self._take_spare()
        outdated = any(self._imported.get(name, spec) is not spec for name, spec in payload.imports.items())
        if outdated or limit != self._limit:
            self.restart()
        if not self._launcher.running:
            self._used, self._imported, self._limit = False, {}, limit
            self._launch()
        self._imported |= payload.imports

    def _launch(self) -> None:
        launcher = self._launcher
        launcher.start()
        try:
            launcher.launch(self._limit, self._slow_imports)
            self._pid = pickle.loads(launcher.receive(time.monotonic() + START_SECONDS)[0])
        except (EOFError, OSError) as error:
            cause = str(error)
            if launcher.running and not isinstance(error, TimeoutError):
                cause = launcher.last_words() or self._crashed(Outcome(Stage.REFERENCE)).message
            raise WorkerUnavailable(f"the worker did not start:\n{cause}") from None

    def _attempt(self, payload: "Payload", timeout: float, stage: Stage) -> Outcome[Any]:
        from layer_tests.engine.worker.payload import Payload

        launcher, self._used, self._accepted = self._launcher, True, False
        outcome: Outcome[Any] = Outcome(stage)

        def close_stage(at: float) -> None:
            outcome.times[outcome.stage] = outcome.times.get(outcome.stage, 0.0) + max(0.0, at - since)

        launcher.send([pickle.dumps(_context()), *payload.buffers])
        since, allowed = time.monotonic(), timeout
        launcher.doze(timeout)
        while True:
            try:
                buffers = launcher.receive(since + allowed)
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
                    outcome.tracked, outcome.call = entered.tracked, entered.call
                    progress.watcher.get()(entered)
                case Finished() as finished:
                    close_stage(finished.at)
                    self._slow_imports, outcome.tracked = finished.slow_imports, finished.tracked
                    if finished.retiring:
                        self.restart()
                    if raised := finished.raised:
                        return replace(outcome, failure=Status.ERROR, message=raised.summary, raised=raised)
                    return replace(outcome, returned=finished.value)

    def _hung(self, outcome: Outcome[T], allowed: float) -> Outcome[T]:
        stuck = self._launcher.is_deadlocked(self._pid)
        self.restart()
        cause = " The worker was waiting for a lock, which corrupted memory can cause." if stuck else ""
        return replace(
            outcome, failure=Status.HANG, deadlocked=stuck, message=f"No answer within {allowed:g} s.{cause}"
        )

    def _crashed(self, outcome: Outcome[T]) -> Outcome[T]:
        log, death = self._launcher.last_words(), self._bury()
        if death.too_big:
            cause = f"outgrew its {self._limit / memory.GIB:.3g} GiB of memory (set {memory.LIMIT_VARIABLE} for more)"
            death = Death(cause, KILLED.signal, too_big=True)
        self._death = death
        outside = "That signal comes from outside, as when the machine is short of memory. Try again." * death.killed
        message = "\n".join(filter(None, [f"The worker {death.cause}.", death.detail, outside, log]))
        outcome = replace(outcome, failure=Status.CRASH, signal=death.signal, message=message)
        return replace(outcome, killed=death.killed, too_big=death.too_big)

    def _bury(self) -> Death:
        try:
            return self._launcher.bury()
        finally:
            scratch.remove(f"{scratch.prefix}{self._pid}-")


def _new_launcher() -> Launcher:
    method = start_method()
    if sys.platform == "linux" and method == "fork":
        from layer_tests.engine.worker.forking import Forking

        return Forking()
    from layer_tests.engine.worker.spawning import Spawning

    return Spawning()


def _context() -> Context:
    import torch

    try:
        directory = os.getcwd()
    except FileNotFoundError:
        directory = tempfile.gettempdir()
    return Context(directory, import_path(), environment(), torch.get_default_dtype())


shared = Worker()
"""The worker that every check in this process uses."""
run = shared.run
