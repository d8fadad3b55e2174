"""In the worker: the time of one call, by the host's clock, which counts the work of every stream."""

import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from layer_tests.check_kernel import gpu
from layer_tests.check_kernel.observer import ObservedReference, moved
from layer_tests.check_kernel.report import KernelTiming
from layer_tests.engine import progress
from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.workload import Call
from layer_tests.results.result import Stage

_ROUNDS, _BATCH_SECONDS, _MOST_CALLS = 9, 0.02, 1000
# Inputs take turns, so that they do not stay in a GPU's cache.
_ROTATED_BYTES, _MOST_COPIES = 1 << 27, 16


def measure(reference: ObservedReference, call: Call, device: torch.device) -> KernelTiming:
    functions, roles = reference.shipped.open(), reference.observer.roles
    gpu.exact_floats(roles)
    torch.set_grad_enabled(False)
    read = sum(tensor.nbytes for tensor in call.tensors)
    copies = [moved(call.copy(), roles) for _ in range(max(2, min(_ROTATED_BYTES // max(read, 1), _MOST_COPIES)))]
    given = copies[0].tensors
    outputs = [each.tensor for each in flatten(copies[0](functions.reference))]
    written = sum(output.nbytes for output in outputs if not any(output is tensor for tensor in given))
    buffers = [torch.ones(2, (read + written + 1) // 2, dtype=torch.uint8, device=device).unbind() for _ in copies]
    contestants: list[list[Callable[[], object]]] = [
        [partial(functions.kernel, *each.args, **each.kwargs) for each in copies],
        [partial(functions.reference, *each.args, **each.kwargs) for each in copies],
        [partial(target.copy_, source) for source, target in buffers],
    ]
    counts = []
    for calls in contestants:
        _batch(calls, len(calls))
        counts.append(max(1, min(int(_BATCH_SECONDS / _batch(calls, 2)), _MOST_CALLS)))
    # In turns, so that a change in the machine's load meets all three.
    rounds = [list(map(_batch, contestants, counts)) for _ in range(_ROUNDS)]
    return KernelTiming(*map(statistics.median, zip(*rounds, strict=True)))


def _batch(calls: list[Callable[[], object]], count: int) -> float:
    progress.enter(Stage.INFER)
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    for call in itertools.islice(itertools.cycle(calls), count):
        call()
    wait()
    return (time.perf_counter() - start) / count
