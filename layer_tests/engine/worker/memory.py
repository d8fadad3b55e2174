"""How much memory a worker has, and may have."""

import contextlib
import functools
import math
import os
from pathlib import Path

import psutil

LIMIT_VARIABLE = "LAYER_TESTS_MEMORY_GIB"
GIB = 1 << 30
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_process = functools.lru_cache(maxsize=1)(psutil.Process)


def resident(pid: int) -> int:
    """Without the files that it maps, where the system tells those apart. It can drop their pages at any time."""
    info = _process(pid).memory_info()
    return int(info.rss - getattr(info, "shared", 0))


def limit() -> int:
    """In bytes: what the user set, or three quarters of the machine's or the container's memory."""
    if text := os.environ.get(LIMIT_VARIABLE):
        with contextlib.suppress(ValueError):
            if 0 < float(text) < math.inf:
                return int(float(text) * GIB)
        raise ValueError(f"{LIMIT_VARIABLE} must be a positive number of GiB, not {text!r}")
    return _default_limit()


@functools.cache
def _default_limit() -> int:
    total = psutil.virtual_memory().total
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int(Path(path).read_text()))
    return total * 3 // 4
