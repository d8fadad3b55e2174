"""Temporary folders that go with their process, also when it is told to terminate.

Their names begin with a prefix of the process, so whoever knows it can clear up after a process that was killed.
"""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]

prefix = ""
_guards: dict[object, Callable[[], object] | None] = {}
_hidden_in: list[Path] = []


@contextlib.contextmanager
def folder(inside: Path | None = None) -> Iterator[Path]:
    """In the system's temporary folder, or hidden `inside` another."""
    owner = os.getpid()
    with guarded(), contextlib.ExitStack() as undo:
        if inside:
            _hidden_in.append(inside)
            undo.callback(_hidden_in.remove, inside)
        # Not mkdtemp, which on Windows goes on trying other names in a folder that it may not write to.
        name = f"{prefix}{os.urandom(4).hex()}"
        path = (inside / f".{name}" if inside else Path(tempfile.gettempdir(), name)).absolute()
        # On Windows a file that is moved out of a private folder stays private.
        path.mkdir(0o777 if inside and sys.platform == "win32" else 0o700)
        try:
            yield path
        finally:
            # A forked child comes here too.
            if os.getpid() == owner:
                shutil.rmtree(path, ignore_errors=True)


def remove(beginning: str) -> None:
    """What a process with that prefix has left in the system's temporary folder."""
    with contextlib.suppress(OSError):
        _remove(Path(tempfile.gettempdir()), beginning)


@contextlib.contextmanager
def guarded(stop: Callable[[], object] | None = None) -> Iterator[None]:
    """Meanwhile, SIGTERM calls `stop` and removes the folders before it ends the process.

    A handler of the program's own stays in charge.
    """
    _guards[key := object()] = stop
    try:
        _exchange(signal.SIG_DFL, _terminate)
        yield
    finally:
        _guards.pop(key, None)
        if not _guards:
            _exchange(_terminate, signal.SIG_DFL)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM wait until this is over."""
    with contextlib.ExitStack() as postponed, contextlib.ExitStack() as handlers:
        for number in (signal.SIGINT, *_SIGNALS) if _in_main_thread() else ():
            # None is a handler that Python did not install, and could not put back.
            if (earlier := signal.getsignal(number)) is not None:
                handlers.callback(signal.signal, number, earlier)
                signal.signal(number, lambda received, _: postponed.callback(signal.raise_signal, received))
        yield


def _in_main_thread() -> bool:
    """No other may set a signal's handler."""
    return threading.current_thread() is threading.main_thread()


def _exchange(old: object, new: Callable[..., None] | signal.Handlers) -> None:
    for number in _SIGNALS if _in_main_thread() else ():
        if signal.getsignal(number) == old:
            signal.signal(number, new)


def _terminate(number: int, _: object) -> None:
    try:
        for stop in filter(None, list(_guards.values())):
            stop()
        remove(prefix)
        for parent in list(_hidden_in):
            _remove(parent, f".{prefix}")
    finally:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # The first process of a container is deaf to it.


def _remove(parent: Path, beginning: str) -> None:
    for path in parent.glob(f"{beginning}*"):
        shutil.rmtree(path, ignore_errors=True)


def _begin() -> None:
    """A forked child has no say over its parent's folders."""
    global prefix
    prefix = f"layer-tests-{os.urandom(6).hex()}-"
    _guards.clear()
    _exchange(_terminate, signal.SIG_DFL)


_begin()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_begin)
