"""In the worker: Triton's autotuner, which would time each configuration for an eighth of a second at each new size."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from layer_tests.check_kernel.compilers import Uncompiled
from layer_tests.support.torch_private import unobserved

_MILLISECONDS = 1


def briefly(rehearsing: bool) -> contextlib.AbstractContextManager[Any]:
    """Every configuration still runs, and the fastest is taken. Such rough times are not stored on disk.

    A rehearsal goes on past a configuration that is not compiled, and leaves the choice to the case that is judged.
    """
    autotuner = importlib.import_module("triton.runtime.autotuner").Autotuner
    do_bench, tuned_run = importlib.import_module("triton.testing").do_bench, autotuner.run

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        missing: list[Uncompiled] = []

        def bench(call: Callable[[], object], quantiles: tuple[float, ...]) -> Any:
            if not rehearsing:
                # Its buffer for flushing the cache is no allocation of the kernel's.
                with unobserved():
                    return do_bench(call, warmup=0, rep=_MILLISECONDS, quantiles=quantiles)
            try:
                call()
            except Uncompiled as error:
                missing.append(error)
            return [0.0]

        chosen = dict(tuner.cache) if rehearsing else tuner.cache
        with patch.multiple(tuner, do_bench=bench, cache_results=False, cache=chosen):
            launched = tuned_run(tuner, *args, **kwargs)
        if missing:
            raise missing[0]
        return launched

    return patch.object(autotuner, "run", run)
