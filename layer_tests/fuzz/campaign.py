"""Runs the cases of a plan in several processes, each of which has its own worker."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Collection, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from typing import Any

from layer_tests.engine import worker
from layer_tests.engine.worker import memory
from layer_tests.fuzz.plan import Plan

# The programs are tiny, so more than this is a runaway allocation. A GPU's libraries take a part of it.
_WORKER_GIB = 8


def run(
    plan: Plan, seconds: float, processes: int, finished: Collection[str] = ()
) -> Generator[dict[str, Any], None, None]:
    """Each case's record, as it ends. No case is begun later than `seconds` after the first."""
    due = plan.due(finished)
    with _pool(processes) as pool:
        for started in [pool.submit(_call, "validate", plan) for _ in range(processes)]:
            started.result()
        deadline, running = time.monotonic() + seconds, set[Future[dict[str, Any]]]()
        while True:
            free = processes - len(running) if time.monotonic() < deadline else 0
            running |= {pool.submit(_call, "run_case", plan, *case) for case in itertools.islice(due, free)}
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (each.result() for each in done)


@contextlib.contextmanager
def _pool(processes: int) -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("spawn")
    theirs, ours = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(processes, context, _begin, (theirs, min(_WORKER_GIB, memory.limit() / memory.GIB)))
    try:
        yield pool
        pool.shutdown()
    except BrokenExecutor:
        raise OSError("one of the run's processes was killed. Go on with --resume.") from None
    finally:
        ours.close()
        pool.shutdown(cancel_futures=True)
        theirs.close()


def _begin(lifeline: Any, gib: float) -> None:
    """The process ends at once when the other end is closed, as it also is by a kill."""

    def follow() -> None:
        lifeline.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, lambda *_: None)
    os.environ.setdefault(memory.LIMIT_VARIABLE, str(gib))
    # Threads gain nothing on such small tensors, and their waiting takes the cores from the other processes.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    threading.Thread(target=follow, daemon=True).start()
    # It imports torch while this process does.
    worker.shared.start()


def _call(name: str, *arguments: Any) -> Any:
    """By name, so that only these processes import torch."""
    from layer_tests.fuzz import cases

    return getattr(cases, name)(*arguments)
