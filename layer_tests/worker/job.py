"""The worker's side: it runs one job after another, and tells the caller how far each has come."""

import contextlib
import faulthandler
import importlib
import os
import pickle
import resource
import socket
import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from layer_tests.result import Stage
from layer_tests.worker import channel, memory
from layer_tests.worker.outcome import Raised

# Converters leak. A worker that has grown by this much since its first job is replaced.
_GROWTH_LIMIT = memory.GIB
# Imports that take seconds. Once a worker has needed one, its successors are born with it.
_SLOW_IMPORTS = ("torch._dynamo", "openvino.frontend.pytorch.fx_decoder")
_LOADING_SECONDS = 120

_caller: socket.socket | None = None
_retiring = False


@dataclass(frozen=True)
class Context:
    """The state of the caller's process that a job would see if it ran there."""

    directory: str
    path: list[str]
    environment: dict[str, str]
    default_dtype: Any


@dataclass(frozen=True)
class Entered:
    stage: Stage
    at: float
    timeout: float | None
    at_least: float = 0

    def limit(self, of_job: float) -> float:
        return max(self.timeout or of_job, self.at_least)


@dataclass(frozen=True)
class Finished:
    value: Any
    raised: Raised | None
    at: float
    retiring: bool
    slow_imports: list[str]


def enter(stage: Stage, timeout: float | None = None) -> None:
    """Begins a stage, with the job's time limit or its own. Outside a worker it does nothing."""
    _tell(Entered(stage, time.monotonic(), timeout))


@contextlib.contextmanager
def loading(stage: Stage) -> Iterator[None]:
    """For imports, which take seconds once and are no part of the thing under test. Then `stage` begins afresh."""
    _tell(Entered(stage, time.monotonic(), None, _LOADING_SECONDS))
    yield
    enter(stage)


def record(**facts: Any) -> None:
    """Hands plain data to the caller now, in case the job does not live to return it."""
    _tell(facts)


def retire() -> None:
    """Has this worker replaced after the current job."""
    global _retiring
    _retiring = True


def _tell(message: object) -> None:
    if _caller is not None:
        channel.send(_caller, [pickle.dumps(message)])


def serve(connection: socket.socket) -> None:
    global _caller
    _caller = connection
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    _tell(os.getpid())
    settled_size = 0
    with contextlib.suppress(EOFError, OSError):
        while not _retiring:
            _run_next(connection, settled_size)
            settled_size = settled_size or memory.resident(os.getpid())


def _run_next(connection: socket.socket, settled_size: int) -> None:
    from layer_tests.worker.parcel import Parcel

    context, *buffers = channel.receive(connection)
    if not buffers:  # The caller only asks whether this worker still lives.
        return _tell("ready")
    with contextlib.suppress(OSError):
        os.ftruncate(2, 0)
    value = raised = frames = None
    try:
        _adopt(pickle.loads(context))
        function, arguments = Parcel[Any](buffers).open()
        value = function(*arguments)
        del function, arguments
    except BaseException as error:
        # What the frames hold lives until the reply is out: a device may still be reading the failed request.
        raised, frames = Raised.of(error), error.__traceback__
    del buffers
    if settled_size and memory.resident(os.getpid()) > settled_size + _GROWTH_LIMIT:
        retire()
    slow_imports = [name for name in _SLOW_IMPORTS if name in sys.modules]
    try:
        reply = Parcel.of(Finished(value, raised, time.monotonic(), _retiring, slow_imports))
    except Exception as error:
        reply = Parcel.of(Finished(None, Raised.of(error), time.monotonic(), _retiring, slow_imports))
    channel.send(connection, reply.buffers)
    del frames


def _adopt(context: Context) -> None:
    import torch

    with contextlib.suppress(OSError):
        os.chdir(context.directory)
    if sys.path != context.path:
        sys.path[:] = context.path
        importlib.invalidate_caches()
    for name in os.environ.keys() - context.environment.keys():
        del os.environ[name]
    os.environ.update(context.environment.items() - os.environ.items())
    torch.set_default_dtype(context.default_dtype)
    torch.set_grad_enabled(True)
