"""Bytecode for the workers, where Python has none and may write none, as in many containers.

Compiling is then most of an import's time. So what the caller has imported is compiled on the idle cores, into a
temporary folder. Nothing waits for that: a worker compiles what it does not find there.
"""

import atexit
import contextlib
import inspect
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from subprocess import DEVNULL

from layer_tests.support import scratch

_MOST_PROCESSES = 12
# Relative to the folder, which cannot come back once it is removed. A hash tells any later edit, where a time may not.
_COMPILE = """
import os, py_compile, sys
os.nice(19)
sys.pycache_prefix = "."
for file in sys.argv[2:]:
    if os.getppid() == int(sys.argv[1]) and os.access(file, os.R_OK):
        py_compile.compile(file, quiet=2, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
"""


class _Cache:
    def __init__(self) -> None:
        self._owner, self._met = os.getpid(), set[str]()
        self._compilers: list[subprocess.Popen[bytes]] = []
        # By this name the supervisor removes it, should this process be killed.
        self.folder = Path(tempfile.gettempdir(), f"{scratch.prefix}{os.urandom(4).hex()}").absolute()
        self.folder.mkdir(0o700)
        atexit.register(self._remove)

    def top_up(self) -> None:
        new = {name: module for name, module in sys.modules.copy().items() if name not in self._met}
        self._met.update(new)
        # Asked in the usual way, a lazy module would load.
        found = (inspect.getattr_static(module, "__file__", None) for module in new.values())
        files = [file for file in found if isinstance(file, str) and file.endswith(".py")]
        count = min(os.cpu_count() or 1, _MOST_PROCESSES, len(files))
        self._compilers = [each for each in self._compilers if each.poll() is None]
        for at in range(count):
            command = [sys.executable, "-S", "-c", _COMPILE, str(os.getpid()), *files[at::count]]
            with contextlib.suppress(OSError):
                self._compilers.append(subprocess.Popen(command, cwd=self.folder, stdout=DEVNULL, stderr=DEVNULL))

    def _remove(self) -> None:
        if os.getpid() == self._owner:
            for compiler in self._compilers:
                compiler.kill()
                compiler.wait()
            scratch.remove(self.folder.name)


_cache: _Cache | None = None


def options() -> list[str]:
    """For the command line of a new interpreter."""
    global _cache
    of_torch = getattr(sys.modules.get("torch"), "__cached__", None)
    if _cache is None and sys.dont_write_bytecode and of_torch and not os.path.exists(of_torch):
        with contextlib.suppress(OSError):
            _cache = _Cache()
    top_up()
    return ["-B", "-X", f"pycache_prefix={_cache.folder}"] if _cache else []


def top_up() -> None:
    """With what has been imported since."""
    if _cache:
        _cache.top_up()
