"""In the worker: the time of one call, by the host's clock, which counts the work of every stream."""

import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch

from layer_tests.check_kernel import gpu
from layer_tests.check_kernel.lateness import wait_for_threads
from layer_tests.check_kernel.observer import Observer, moved
from layer_tests.check_kernel.report import KernelTiming
from layer_tests.check_kernel.shipping import Functions
from layer_tests.inputs.outputs import Outputs, flatten
from layer_tests.inputs.workload import Call

_FLUSHED_BYTES = {"cpu": 1 << 25, "cuda": 1 << 28}


class Stopwatch:
    """Times the kernel, the reference and a copy in turn, so that a change in the machine's load meets all three."""

    def __init__(self, functions: Functions, observer: Observer, device: str) -> None:
        self._functions, self._observer = functions, observer
        self._cache = torch.empty(_FLUSHED_BYTES[torch.device(device).type], dtype=torch.uint8, device=device)

    def round(self, call: Call, keep: Callable[[Any], Outputs]) -> tuple[Outputs, KernelTiming]:
        """`keep` copies the kernel's result as soon as the clock has stopped, so that the call can be judged."""
        own, other = (moved(call.copy(), self._observer.roles) for _ in range(2))
        with torch.no_grad():
            result, kernel = self._timed(lambda: own(self._functions.kernel))
            outputs = keep(self._observer.results(result, own.tensors))
            result, reference = self._timed(lambda: other(self._functions.reference))
        touched = {id(x): x.nbytes for x in (*other.tensors, *(each.tensor for each in flatten(result)))}
        source, target = self._cache.new_ones(2, (sum(touched.values()) + 1) // 2).unbind()
        return outputs, KernelTiming(kernel, reference, self._timed(lambda: target.copy_(source))[1])

    def _timed(self, work: Callable[[], Any]) -> tuple[Any, float]:
        threads = set(threading.enumerate())
        self._cache.zero_()
        gpu.wait()
        start = perf_counter()
        result = work()
        if threading.active_count() > len(threads):
            wait_for_threads(threads)
        gpu.wait()
        return result, perf_counter() - start
