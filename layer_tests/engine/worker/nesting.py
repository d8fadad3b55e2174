"""Jobs that a function starts while it is itself in the worker. They run in place, so no tensor has to travel."""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from layer_tests.engine import progress
from layer_tests.engine.worker.outcome import Outcome, Raised
from layer_tests.results.result import Stage, Status
from layer_tests.support.errors import WorkerFailed

T = TypeVar("T")

_nested = ContextVar("nested", default=False)


def is_nested() -> bool:
    return _nested.get()


@contextlib.contextmanager
def nested() -> Iterator[None]:
    """In the worker. Inside it, a crash or a hang of any job ends the outer one."""
    token = _nested.set(True)
    try:
        yield
    finally:
        _nested.reset(token)


def run_here(function: Callable[..., T], *arguments: Any, stage: Stage, timeout: float = 0) -> Outcome[T]:
    """The same outcome as from the worker, with no isolation. Only an outer job's caller can keep the time limit."""
    outer, outcome, since = progress.current.get(progress.Progress()), Outcome[T](stage), time.monotonic()
    if outer.retiring:
        raise WorkerFailed("An earlier job has left this process unfit for another.")

    def enter(now: progress.Entered) -> None:
        nonlocal since
        outcome.times[outcome.stage] = outcome.times.get(outcome.stage, 0.0) + now.at - since
        outcome.stage, outcome.call, since = now.stage, now.call, now.at
        outer.send(progress.Entered(now.stage, now.at, outer.tracked, now.limit(timeout)))

    token = progress.current.set(inner := progress.Progress(enter, outcome.tracked, holding=outer.holding))
    try:
        progress.enter(stage)
        outcome.returned = function(*arguments)
    except Exception as error:
        outcome.raised = Raised.of(error)
        outcome.failure, outcome.message = Status.ERROR, outcome.raised.summary
    finally:
        progress.enter(outcome.stage, call=outcome.call)
        progress.current.reset(token)
    outer.retiring, outer.holding = inner.retiring, inner.holding
    progress.enter(Stage.COMPARE)
    return outcome
