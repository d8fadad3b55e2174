"""Runs functions in a child process, so that a crash, a hang or a runaway allocation is one outcome.

    outcome = worker.run(function, *arguments, timeout=60)

`function` calls `progress.enter(stage)` as it goes: each stage has the whole time limit.
"""

from layer_tests.engine.worker.client import Worker, run, shared
from layer_tests.engine.worker.nesting import is_nested, nested, run_here
from layer_tests.engine.worker.outcome import Outcome

__all__ = ["Outcome", "Worker", "is_nested", "nested", "run", "run_here", "shared"]
