"""Runs functions in a child process, so that a crash, a hang or a runaway allocation is one outcome.

    outcome = worker.run(function, *arguments, timeout=60)

`function` calls `worker.enter(stage)` as it goes: each stage has the whole time limit.
"""

from layer_tests.worker.client import Worker, run, shared
from layer_tests.worker.job import enter, loading, record, retire
from layer_tests.worker.outcome import Outcome, Raised

__all__ = ["Outcome", "Raised", "Worker", "enter", "loading", "record", "retire", "run", "shared"]
