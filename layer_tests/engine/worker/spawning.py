"""The launcher of Windows and macOS. Each worker is a new interpreter, so spare ones do their imports ahead."""

import contextlib
import json
import os
import queue
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import psutil

from layer_tests.engine.worker import channel, memory
from layer_tests.engine.worker.deaths import Death
from layer_tests.engine.worker.launcher import DYING_SECONDS, POLL_SECONDS, START_SECONDS, Launcher, tail_of
from layer_tests.engine.worker.process import Process
from layer_tests.support import scratch

# A crash takes two: one to confirm it, and one for the next job.
_SPARES = 2
_FREE_FOR_ALL_SPARES = 4 * memory.GIB
_DRAINING_SECONDS = 5


class Spawning(Launcher):
    def __init__(self) -> None:
        self._spares: list[_Interpreter] = []
        self._worker: _Interpreter | None = None
        self._janitor: Process | None = None
        self._slow_imports: Sequence[str] = ()

    @property
    def _current(self) -> "_Interpreter":
        assert self._worker is not None
        return self._worker

    def start(self) -> None:
        for dead in [each for each in self._spares if each.process.poll() is not None]:
            self._spares.remove(dead)
            dead.close()
        if not (self._spares or self._worker):
            self._add_spare()
        elif self._janitor is None or self._janitor.poll() is not None:
            self._tell_janitor()

    def launch(self, limit: int, slow_imports: Sequence[str]) -> None:
        self._slow_imports = slow_imports
        self.start()
        self._worker, self.running = self._spares.pop(0), True
        self._worker.watch(limit)

    def send(self, buffers: Sequence[Any]) -> None:
        # One imports at a time, and none before the worker is ready, so that they take little from its jobs.
        is_time = len(self._spares) < _SPARES and all(each.is_ready for each in self._spares)
        if is_time and (not self._spares or psutil.virtual_memory().available > _FREE_FOR_ALL_SPARES):
            self._add_spare()
        self._current.send(buffers)

    def receive(self, deadline: float) -> list[bytearray]:
        return self._current.receive(deadline)

    def last_words(self) -> str:
        return tail_of(self._current.log)

    def kill(self) -> None:
        self._current.process.end()

    def bury(self) -> Death:
        worker, self._worker, self.running = self._current, None, False
        try:
            # Its pipe may close a moment before it has an exit code.
            _patiently(lambda: worker.process.poll() is not None, time.monotonic() + DYING_SECONDS)
        finally:
            worker.close()
            self._tell_janitor()
        return replace(worker.process.death(), too_big=worker.too_big)

    def abandon(self, used: bool) -> None:
        for each in self._interpreters():
            each.process.end()
        if used and self._worker:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._worker.process.wait(_DRAINING_SECONDS)

    def disown(self) -> None:
        # The janitor waits for the last process that holds its pipe.
        if self._janitor is not None:
            self._janitor.orders.close()

    def close(self) -> None:
        while self._spares:
            self._spares.pop().close()
        janitor, self._janitor = self._janitor, None
        if janitor is not None:
            janitor.close()

    def _interpreters(self) -> list["_Interpreter"]:
        return [*self._spares, *filter(None, [self._worker])]

    def _add_spare(self) -> None:
        self._spares.append(_Interpreter(self._slow_imports))
        self._tell_janitor()

    def _tell_janitor(self) -> None:
        if self._janitor is not None and self._janitor.poll() is not None:
            self._janitor.close()
            self._janitor = None
        if self._janitor is None:
            self._janitor = Process("layer_tests.engine.worker.janitor", [scratch.prefix], survives=True)
        self._janitor.tell(json.dumps([each.process.pid for each in self._interpreters()]))


class _Interpreter:
    """Threads do its reading and writing, because on Windows neither a time limit nor Ctrl-C stops a pipe's."""

    def __init__(self, slow_imports: Sequence[str]) -> None:
        self.too_big = False
        self._arrivals: queue.SimpleQueue[list[bytearray] | Exception] = queue.SimpleQueue()
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as undo:
            self.log = undo.enter_context(tempfile.TemporaryFile(buffering=0))
            (their_input, output), (input_, their_output) = os.pipe(), os.pipe()
            theirs.callback(os.close, their_input)
            theirs.callback(os.close, their_output)
            self._pipes = channel.Pipes(input_, output)
            undo.callback(self._pipes.close)
            arguments = [scratch.prefix, slow_imports]
            self.process = Process(
                "layer_tests.engine.worker.spawned", arguments, (their_input, their_output), self.log
            )
            self.process.orders.close()
            undo.pop_all()
        self._reader = _in_background(self._read)

    @property
    def is_ready(self) -> bool:
        """Of a spare, which greets once it has done its imports."""
        return not self._arrivals.empty()

    def watch(self, limit: int) -> None:
        _in_background(lambda: self._watch(limit))

    def send(self, buffers: Sequence[Any]) -> None:
        def write() -> None:
            with contextlib.suppress(OSError, ValueError):
                channel.send(self._pipes, buffers)

        writer, deadline = _in_background(write), time.monotonic() + START_SECONDS
        while writer.is_alive() and self.process.poll() is None and time.monotonic() < deadline:
            writer.join(POLL_SECONDS)

    def receive(self, deadline: float) -> list[bytearray]:
        self._next(deadline)
        return self._next(time.monotonic() + START_SECONDS)

    def close(self) -> None:
        self.process.close()
        self._reader.join(_DRAINING_SECONDS)
        # Closing would wait for a read that is under way.
        if not self._reader.is_alive():
            self._pipes.close()
        self.log.close()

    def _next(self, deadline: float) -> list[bytearray]:
        while True:
            try:
                arrival = self._arrivals.get(timeout=POLL_SECONDS)
            except queue.Empty:
                if time.monotonic() > deadline:
                    raise TimeoutError from None
                continue
            if isinstance(arrival, Exception):
                raise arrival
            return arrival

    def _read(self) -> None:
        """Each message arrives twice: empty as it begins, and then whole."""
        try:
            while True:
                self._arrivals.put(channel.receive(self._pipes, begun=lambda: self._arrivals.put([])))
        except Exception as error:
            self._arrivals.put(error)

    def _watch(self, limit: int) -> None:
        while self.process.poll() is None and not self.too_big:
            with contextlib.suppress(psutil.Error, OSError):
                self.too_big = memory.resident(self.process.pid) > limit
            time.sleep(0 if self.too_big else POLL_SECONDS)
        self.process.end()
        # A process that has left the worker's group may keep the pipe open.
        self._reader.join(_DRAINING_SECONDS)
        self._arrivals.put(EOFError())


def _in_background(work: Callable[[], object]) -> threading.Thread:
    (thread := threading.Thread(target=work, name="layer-tests worker", daemon=True)).start()
    return thread


def _patiently(condition: Callable[[], bool], deadline: float) -> None:
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
