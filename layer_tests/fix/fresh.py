"""Of the other values and sizes that `inputs` makes from an example, those that eager PyTorch takes."""

import contextlib
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch

from layer_tests.engine import progress, worker
from layer_tests.engine.references import pack
from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.sizes import grown
from layer_tests.inputs.values import can_vary, similar
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import Options
from layer_tests.results.result import Stage

_MOST_RUNS = 8


@dataclass(frozen=True)
class FreshCalls:
    values: Call | None = None
    """Other values, in the shapes of the first call."""
    sizes: Call | None = None
    """Other values, and another size wherever eager takes one."""
    revealing: Call | None = None
    """Values for which the module's Python code does something else than for the first call."""
    obstacle: str = ""
    """Why the search did not come to its end."""


def fresh_calls(workload: Workload, options: Options) -> FreshCalls:
    # Export takes a size of 1 for a constant.
    settings = options.shapes == "dynamic", options.modes != ("export",)
    payload, fatal = pack(workload), set[int]()
    # Eager itself can crash or hang on inputs that it does not expect. The next run then passes over those.
    for _ in range(_MOST_RUNS):
        outcome = worker.run(_search, payload.open, *settings, fatal, timeout=options.timeout, confirm_crash=False)
        if not outcome.failure or not (count := outcome.latest(_Count)) or not count.probes:
            break
        fatal.add(count.probes)
    return FreshCalls(obstacle=outcome.message) if outcome.failure else outcome.value


def _search(open_workload: Callable[[], Workload], resize: bool, grow_ones: bool, fatal: set[int]) -> FreshCalls:
    """In the worker."""
    with progress.loading(Stage.REFERENCE):
        workload = open_workload().ready()
    first, probe = workload.calls[0], _Probe(workload, fatal)

    def revalued(call: Call) -> Call | None:
        return next(filter(probe.accepts, similar(call)), None)

    if not can_vary(first):
        return FreshCalls()
    values = revalued(first)
    resized = grown(first, probe.accepts, grow_ones) if resize else None
    return FreshCalls(values, resized and (revalued(resized) or resized))


@dataclass
class _Count:
    probes: int = 0


class _Probe:
    def __init__(self, workload: Workload, fatal: set[int]) -> None:
        self._module, self._fatal, self._count = workload.module, fatal, progress.track(_Count())
        start = time.monotonic()
        self._had_nan = self._gives_nan(workload.calls[0]) is not False
        self._patience = 3 + 50 * (time.monotonic() - start)

    def accepts(self, call: Call) -> bool:
        """NaN where the given inputs lead to none means that these are outside the module's domain."""
        self._count.probes += 1
        progress.enter(Stage.REFERENCE, self._patience)
        gives_nan = None if self._count.probes in self._fatal else self._gives_nan(call)
        return gives_nan is not None and (self._had_nan or not gives_nan)

    def _gives_nan(self, call: Call) -> bool | None:
        with contextlib.suppress(Exception), torch.no_grad(), warnings.catch_warnings(action="ignore"):
            tensors = [output.tensor for output in flatten(call.copy()(self._module))]
            return any(bool(x.isnan().any()) for x in tensors if x.layout == torch.strided and not x.is_quantized)
        return None
