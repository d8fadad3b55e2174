"""The worker's side: it runs one job after another, and tells the caller how far each has come."""

import contextlib
import functools
import importlib
import os
import pickle
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from layer_tests.engine import progress
from layer_tests.engine.worker import channel, memory
from layer_tests.engine.worker.outcome import Raised

# Converters leak. A worker that has grown by this much since its first job is replaced.
_GROWTH_LIMIT = memory.GIB
# Imports that take seconds. Once a worker has needed one, its successors are born with it.
_SLOW_IMPORTS = (
    "torch._dynamo",
    "torch.distributed.tensor",  # The check of a trace imports it, and sympy with it.
    "openvino.frontend.pytorch.fx_decoder",
    "layer_tests.reproducer",
)
_born_with: set[str] = set()


@dataclass(frozen=True)
class Context:
    """The state of the caller's process that a job would see if it ran there."""

    directory: str
    path: list[str]
    environment: dict[str, str]
    default_dtype: Any


@dataclass(frozen=True)
class Finished:
    value: Any
    raised: Raised | None
    at: float
    tracked: list[object]
    retiring: bool
    slow_imports: list[str]


def serve(connection: channel.Stream, before_reply: Callable[[], object]) -> None:
    warnings.simplefilter("ignore")
    _born_with.update(sys.modules)
    state = progress.Progress(lambda message: channel.send(connection, [pickle.dumps(message)]))
    progress.current.set(state)
    channel.send(connection, [pickle.dumps(os.getpid())])
    settled_size = 0
    with contextlib.suppress(EOFError, OSError):
        while not state.retiring:
            context, *buffers = channel.receive(connection)
            # From here on, a death is this job's.
            channel.send(connection, [pickle.dumps(None)])
            _run(connection, before_reply, context, buffers, state, settled_size)
            while state.chores:
                with contextlib.suppress(Exception):
                    state.chores.pop()()
            settled_size = settled_size or memory.resident(os.getpid())


def imported() -> list[str]:
    """The modules that this worker has had to import. Each comes before those that it has imported."""
    return [name for name in reversed(list(sys.modules)) if name not in _born_with]


def import_after_reply(modules: list[str]) -> None:
    for name in reversed(modules):
        progress.after_reply(functools.partial(importlib.import_module, name))


def _run(
    connection: channel.Stream,
    before_reply: Callable[[], object],
    context: bytearray,
    buffers: list[Any],
    state: progress.Progress,
    settled: int,
) -> None:
    from layer_tests.engine.worker.payload import Payload

    with contextlib.suppress(OSError):
        os.ftruncate(2, 0)
        os.lseek(2, 0, os.SEEK_SET)
    value = raised = frames = None
    state.tracked = []
    try:
        _adopt(pickle.loads(context))
        function, arguments = Payload[Any](buffers).open()
        value = function(*arguments)
        del function, arguments
    except BaseException as error:
        # What the frames hold lives until the reply is out: a device may still be reading the failed request.
        raised, frames = Raised.of(error), error.__traceback__
    buffers.clear()
    largest = max(settled + _GROWTH_LIMIT, memory.limit() // 3 if state.holding else 0)
    state.retiring |= bool(settled) and memory.resident(os.getpid()) > largest
    rest = (time.monotonic(), state.tracked, state.retiring, [name for name in _SLOW_IMPORTS if name in sys.modules])
    try:
        reply = Payload.of(Finished(value, raised, *rest))
    except Exception as error:
        reply = Payload.of(Finished(None, Raised.of(error), *rest))
    before_reply()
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
    # A module may have changed any of these during an earlier job.
    torch.set_grad_enabled(True)
    torch.set_default_device(None)
    torch.set_flush_denormal(False)
    torch.set_autocast_enabled("cpu", False)
    torch.backends.mha.set_fastpath_enabled(True)
    backends: Any = torch.backends
    backends.mkldnn.enabled = True
    backends.fp32_precision = backends.mkldnn.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)
