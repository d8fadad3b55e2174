"""The resident memory of a process and its descendants. Pages that two of them share count twice."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import psutil


def resident_gib(root: psutil.Process, descendants: bool = True) -> float:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)] if descendants else [root]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
    return total / 2**30


@contextlib.contextmanager
def peak_gib() -> Iterator[Callable[[], float]]:
    """Gives a function that tells the peak so far, of this process and its descendants."""
    peak, done = 0.0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.05):
            peak = max(peak, resident_gib(psutil.Process()))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield lambda: peak
    finally:
        done.set()
        watcher.join()
