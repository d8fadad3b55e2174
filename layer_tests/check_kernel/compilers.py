"""In the worker: processes that fill Triton's cache on disk, from which the kernel's own calls then load."""

import contextlib
import gc
import multiprocessing
import os
import time
from collections.abc import Callable
from typing import Any

from layer_tests.engine import progress
from layer_tests.results.result import Stage

COMPILE_SECONDS = 600
_MOST_PROCESSES, _PROCESS_SECONDS = 16, 60
# An autotuner orders many variants at once, and a fork for each would take longer than they do side by side.
_PER_PROCESS = 4


class Uncompiled(BaseException):
    """It is no `Exception`, which a kernel's wrapper may answer by turning to torch for good."""


class Compilers:
    """They are given work in rounds, because a call shows its next variant only once it has the one before."""

    def __init__(self) -> None:
        self.of_earlier_rounds = set[int]()
        self._of_this_round = set[int]()
        self._ordered: dict[int, Callable[[], object]] = {}
        self._running: dict[tuple[int, ...], tuple[Any, float]] = {}

    def order(self, name: int, work: Callable[[], object]) -> None:
        if name not in self._of_this_round:
            self._of_this_round.add(name)
            self._ordered[name] = work

    def start(self) -> None:
        """Between the kernel's calls, when it holds no lock that a fork would inherit."""
        # A fork cannot use the GPU, but needs none. Threads would wait for Python's lock.
        context: Any = multiprocessing.get_context("fork")
        while self._ordered:
            if len(self._running) >= min(os.cpu_count() or 1, _MOST_PROCESSES):
                progress.enter(Stage.COMPILE, COMPILE_SECONDS)
                self.wait_for(next(iter(self._running))[0])
            names = tuple(self._ordered)[:_PER_PROCESS]
            (process := context.Process(target=_each, args=([self._ordered.pop(name) for name in names],))).start()
            self._running[names] = process, time.monotonic() + _PROCESS_SECONDS

    def end_round(self) -> bool:
        """Whether anything was ordered in it."""
        ordered, self._of_this_round = self._of_this_round, set()
        self.of_earlier_rounds |= ordered
        return bool(ordered)

    def wait_for(self, name: int) -> None:
        for names in [each for each in self._running if name in each]:
            process, deadline = self._running.pop(names)
            process.join(max(0.0, deadline - time.monotonic()))
            process.kill()


def _each(works: list[Callable[[], object]]) -> None:
    gc.disable()
    for work in works:
        # What fails here is compiled by the call that needs it, which then shows the error.
        with contextlib.suppress(Exception):
            work()


compilers = Compilers()
