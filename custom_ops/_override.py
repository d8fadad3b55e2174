"""`use_custom_ops()`: torch's own calls reach our kernels."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from custom_ops import _native

_lock = threading.Lock()
_open_blocks = 0


class _Counts(NamedTuple):
    launches: Counter[str]
    fallbacks: Counter[str]


def _counts_so_far() -> _Counts:
    counts = _Counts(Counter(), Counter())
    for name, launches, fallbacks in _native.kernels.override_counts():
        counts.launches[name] += launches
        counts.fallbacks[name] += fallbacks
    return counts


class Usage:
    """The calls made during one `use_custom_ops()` block, by operation. It can be read inside the block, and after."""

    def __init__(self) -> None:
        self._before = _counts_so_far()
        self._after: _Counts | None = None

    @property
    def launches(self) -> Counter[str]:
        """Calls that our kernels served."""
        return (self._after or _counts_so_far()).launches - self._before.launches

    @property
    def fallbacks(self) -> Counter[str]:
        """Calls that were handed back to torch, such as those in float64."""
        return (self._after or _counts_so_far()).fallbacks - self._before.fallbacks

    def __repr__(self) -> str:
        return f"Usage(launches={dict(self.launches)}, fallbacks={dict(self.fallbacks)})"


@contextmanager
def use_custom_ops() -> Iterator[Usage]:
    """Sends torch's activations, norms, softmax, their backward passes, add, fill and arange to our kernels.

    It holds for every thread of the process, until the last open block ends.
    """
    global _open_blocks
    with _lock:
        _native.load()
        usage = Usage()
        if _open_blocks == 0:
            _native.kernels.set_override(True)
        _open_blocks += 1
    try:
        yield usage
    finally:
        with _lock:
            usage._after = _counts_so_far()
            _open_blocks -= 1
            if _open_blocks == 0:
                _native.kernels.set_override(False)
