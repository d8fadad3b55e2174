"""What differs between systems: how a worker is started, reached, watched and ended."""

import importlib
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

from layer_tests.engine.worker.deaths import Death

METHOD_VARIABLE = "LAYER_TESTS_START_METHOD"
START_SECONDS = 600
DYING_SECONDS = 30
POLL_SECONDS = 0.05
_LOG_READ, _LOG_TAIL = 1 << 16, 1500
# With these words faulthandler begins its stack.
_STACK = re.compile("Fatal Python error|Windows fatal exception")
_PRELOADED = ("torch", "openvino", "openvino.frontend.pytorch.ts_decoder", "layer_tests.check.checking")
_DEFAULT_ENVIRONMENT = {
    # Conversion sends telemetry by default.
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    # Spinning OpenMP threads would take the cores from OpenVINO's.
    "OMP_WAIT_POLICY": "PASSIVE",
    # Each run gets its own copy of the weights. Without huge pages, most of a copy's time goes to page faults.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


class Launcher(ABC):
    """It has one worker at a time, from `launch` to `bury`. No process of its own outlives the caller."""

    running = False
    """Whether there is a worker to bury."""

    @abstractmethod
    def start(self) -> None:
        """Begins the slow imports, unless it has, and does not wait for them."""

    @abstractmethod
    def launch(self, limit: int, slow_imports: Sequence[str]) -> None:
        """Takes a new worker, which is killed if it outgrows `limit` bytes."""

    @abstractmethod
    def send(self, buffers: Sequence[Any]) -> None:
        """A worker that dies meanwhile is found by the next `receive`."""

    def doze(self, timeout: float) -> None:  # noqa: B027
        """May leave the first stages of a job unread for a moment, which is never longer than `timeout`."""

    @abstractmethod
    def receive(self, deadline: float) -> list[bytearray]:
        """`TimeoutError` if no message has begun by then. `EOFError` or another `OSError` if the worker is gone."""

    def is_deadlocked(self, pid: int) -> bool:
        """Whether it waits for a lock while none of its threads runs. Only Linux tells."""
        return False

    @abstractmethod
    def last_words(self) -> str:
        """The end of what the worker printed during this job, and the innermost line that it ran."""

    @abstractmethod
    def kill(self) -> None:
        """With all that it has started."""

    @abstractmethod
    def bury(self) -> Death:
        """Waits until the worker is gone."""

    @abstractmethod
    def abandon(self, used: bool) -> None:
        """From a signal's handler, so at any point of a job. A worker that was `used` might write new files."""

    def disown(self) -> None:  # noqa: B027
        """In a forked child, whose parent keeps the worker."""

    @abstractmethod
    def close(self) -> None:
        """Ends every process, once the worker is buried."""


def start_method() -> str:
    """macOS has a fork too, but its libraries do not survive one."""
    possible = ("fork", "spawn") if sys.platform == "linux" else ("spawn",)
    if (method := os.environ.get(METHOD_VARIABLE) or possible[0]) not in possible:
        raise ValueError(f"{METHOD_VARIABLE} must be {' or '.join(possible)} on this system, not {method!r}")
    return method


def preload(more: Iterable[str] = ()) -> None:
    for name in (*_PRELOADED, *more):
        importlib.import_module(name)


def import_path() -> list[str]:
    return [*map(str, sys.path), str(Path(__file__).parents[3])]


def environment() -> dict[str, str]:
    return _DEFAULT_ENVIRONMENT | dict(os.environ)


def tail_of(log: IO[bytes]) -> str:
    log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_READ))
    said, *stack = _STACK.split(log.read(_LOG_READ).decode(errors="replace").replace("\r\n", "\n"))
    innermost = [line for line in "".join(stack[-1:]).splitlines() if line.startswith("  File")][:1]
    return "\n".join([said[-_LOG_TAIL:].strip(), *innermost]).strip("\n")
