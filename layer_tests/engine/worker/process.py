"""A new interpreter that Ctrl-C does not reach, and that can be ended with all that it has started."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import IO, Any

from layer_tests.engine.worker.deaths import Death
from layer_tests.engine.worker.launcher import environment, import_path

if sys.platform == "win32":
    from layer_tests.engine.worker import windows as system
else:
    from layer_tests.engine.worker import posix as system

# Not on the command line, whose length Windows limits.
_BOOT = "import importlib, json, sys; sys.path[:], module, arguments = json.loads(sys.stdin.readline()); "
_BOOT += "importlib.import_module(module).main(*arguments)"


class Process:
    """It calls `main(*arguments, *pipes)` of a module. If it `survives`, it does not end with this process."""

    def __init__(
        self,
        module: str,
        arguments: Sequence[Any],
        pipes: Sequence[int] = (),
        log: IO[bytes] | None = None,
        survives: bool = False,
    ) -> None:
        path = [_absolute(entry) for entry in import_path()]
        output = log or subprocess.DEVNULL
        # Not in the caller's folder, which Windows would then refuse to remove.
        settings = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output, "bufsize": 0, "cwd": sys.base_prefix}
        self._popen, inherited = system.start(["-c", _BOOT], environment(), pipes, **settings)
        self.pid, self.poll, self.wait = self._popen.pid, self._popen.poll, self._popen.wait
        assert self._popen.stdin is not None
        self.orders = self._popen.stdin
        self._group = None if survives else system.Group(self.pid)
        self._ending = threading.RLock()
        self.tell(json.dumps([path, module, [*arguments, *inherited]]))

    def tell(self, line: str) -> None:
        """On its standard input, if it is still there to read."""
        with contextlib.suppress(OSError):
            self.orders.write(f"{line}\n".encode())

    def end(self) -> None:
        with self._ending:
            group, self._group = self._group, None
            if group is not None:
                group.kill()
            self._popen.kill()

    def close(self) -> None:
        self.end()
        self.wait()
        self.orders.close()

    def death(self) -> Death:
        return system.death(self.wait())


def _absolute(entry: str) -> str:
    try:
        return os.path.abspath(entry)
    except FileNotFoundError:
        return entry
