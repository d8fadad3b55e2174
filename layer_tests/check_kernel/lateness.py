"""In the worker: work that a kernel leaves for after its return, on a thread or in a lazy tensor."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

import torch

from layer_tests.inputs.outputs import Outputs

_HELD_SECONDS, _JOIN_SECONDS = 0.25, 0.5
# For threads that Python does not know of.
_LINGER_SECONDS = 0.03


@contextlib.contextmanager
def threads_held_back() -> Iterator[None]:
    """New threads begin once the block has ended, or after a while if it waits for them. Then they get their time."""
    released, before, earlier_hook = threading.Event(), set(threading.enumerate()), threading.getprofile()

    def hold(*_: object) -> None:
        sys.setprofile(None)
        released.wait(_HELD_SECONDS)
        released.set()

    threading.setprofile(hold)
    try:
        yield
    finally:
        threading.setprofile(earlier_hook)
        released.set()
    wait_for_threads(before)
    time.sleep(_LINGER_SECONDS)


def wait_for_threads(known: set[threading.Thread]) -> None:
    """For the others. Those of a pool never end, so the wait is short."""
    deadline = time.monotonic() + _JOIN_SECONDS
    for thread in set(threading.enumerate()) - known:
        # A thread that Python did not start cannot be joined.
        with contextlib.suppress(RuntimeError, AssertionError):
            thread.join(max(0.0, deadline - time.monotonic()))


def lazy_classes(outputs: Outputs) -> set[str]:
    """The subclasses among them that replace a part of Tensor, and so can compute when they are read."""
    kinds = {kind for each in outputs for kind in type(each.tensor).__mro__} - set(torch.nn.Parameter.__mro__)
    replaceable = set(dir(torch.Tensor) if kinds else ()) - {"__dict__", "__weakref__"}
    return {
        kind.__name__
        for kind in kinds
        if any(name in replaceable and hasattr(value, "__get__") for name, value in vars(kind).items())
    }
