"""A small process that outlasts a killed caller by a moment, to end its workers and remove its temporary folders."""

import contextlib
import json
import sys

import psutil

from layer_tests.engine.worker.launcher import DYING_SECONDS
from layer_tests.engine.worker.process import system
from layer_tests.support import scratch


def main(prefix: str) -> None:
    """Each line of its input lists the workers that there are now. The input ends when the caller does."""
    pids: list[int] = []
    for line in sys.stdin:
        pids = json.loads(line)
    workers = []
    for pid in pids:
        system.kill_orphan(pid)
        with contextlib.suppress(psutil.Error):
            workers.append(psutil.Process(pid))
    # Until they are gone they may write files, or hold them open.
    with contextlib.suppress(psutil.Error, OSError):
        psutil.wait_procs(workers, DYING_SECONDS)
    scratch.remove(prefix)
