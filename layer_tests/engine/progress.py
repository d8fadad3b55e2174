"""How a function in the worker tells its caller how far it has come. Anywhere else, these calls do nothing."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from layer_tests.results.result import Stage

T = TypeVar("T")

_LOADING_SECONDS = 120


@dataclass(frozen=True)
class Entered:
    stage: Stage
    at: float
    tracked: list[object]
    timeout: float | None
    at_least: float = 0
    call: int | None = None
    """Which of several inputs is running."""

    def limit(self, of_job: float) -> float:
        return max(self.timeout or of_job, self.at_least)


@dataclass
class Progress:
    send: Callable[[Entered], object] = id
    tracked: list[object] = field(default_factory=list)
    retiring: bool = False
    holding: bool = False
    chores: list[Callable[[], object]] = field(default_factory=list)


current: ContextVar[Progress] = ContextVar("progress")
watcher: ContextVar[Callable[[Entered], object]] = ContextVar("watcher", default=id)
"""In the caller: is told of each stage as the worker enters it."""


def enter(stage: Stage, timeout: float | None = None, at_least: float = 0, call: int | None = None) -> None:
    """Begins a stage, with the job's time limit or its own."""
    progress = current.get(Progress())
    progress.send(Entered(stage, time.monotonic(), progress.tracked, timeout, at_least, call))


def each_call(calls: Sequence[T]) -> Iterator[T]:
    """For eager runs. Each of several calls has the time limit to itself."""
    for number, call in enumerate(calls):
        if len(calls) > 1:
            enter(Stage.REFERENCE, call=number)
        yield call


@contextlib.contextmanager
def loading(stage: Stage) -> Iterator[None]:
    """For imports, which take seconds once and are no part of what is tested. Then `stage` begins afresh."""
    enter(stage, at_least=_LOADING_SECONDS)
    yield
    enter(stage)


def track(record: T) -> T:
    """The caller gets a copy of `record` at each new stage and at the end, so that it outlives a crash."""
    current.get(Progress()).tracked.append(record)
    return record


def after_reply(chore: Callable[[], object]) -> None:
    """Work for a later job, which the worker does while the caller is busy with this one's reply."""
    current.get(Progress()).chores.append(chore)


def hold(wanted: bool) -> None:
    """While the worker holds something that the next job needs, it is not replaced merely for having grown."""
    current.get(Progress()).holding = wanted


def retire() -> None:
    """Has this worker replaced after the current job."""
    current.get(Progress()).retiring = True
