"""Where a worker begins that is a new interpreter."""

import io
import os
import sys
from collections.abc import Sequence

from layer_tests.engine.worker import channel, launcher, server
from layer_tests.engine.worker.process import system
from layer_tests.support import scratch


def main(prefix: str, slow_imports: Sequence[str], input_: int, output: int) -> None:
    """`prefix` is that of the caller's temporary folders."""
    pipes = channel.Pipes(system.inherit(input_), system.inherit(output))
    scratch.prefix = f"{prefix}{os.getpid()}-"
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    launcher.preload(slow_imports)
    # The check of a trace imports it. Here that can take longer than a stage may, as when a virus scanner reads along.
    if sys.modules["torch"].distributed.is_available():
        launcher.preload(["torch.distributed.tensor"])
    try:
        system.become_worker()
        server.serve(pipes, before_reply=system.release_folder)
    finally:
        os._exit(0)
