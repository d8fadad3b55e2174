"""What the worker keeps for later jobs. Capturing and compiling are nearly all of a small check's time."""

import hashlib
import re
from typing import Any, NamedTuple

import cachetools

from layer_tests.support import scratch

# A compiled model also holds two threads.
MAX_ENTRIES = 128
MAX_BYTES = 256 << 20
# These keep a generator in the compiled model, so that a second job would get other numbers than the first.
_RANDOM = {"RandomUniform", "Multinomial"}
# Names hold a counter of the process, and take no part in computing.
_NAMES = re.compile(rb' (?:name|names|output_names)="[^"]*"')
_NAMED_TAG = re.compile(rb"<(?:net|layer|port) [^>]*>")


class Key(NamedTuple):
    digest: bytes
    size: int
    """About how many bytes the entry holds."""


class Cache:
    """The most recently used entries, within a number of them and of bytes."""

    def __init__(self, max_entries: int = MAX_ENTRIES, max_bytes: int = MAX_BYTES) -> None:
        least = max_bytes // max_entries
        self.entries = cachetools.LRUCache[bytes, Any](max_bytes, lambda entry: min(max(entry[1], least), max_bytes))

    def take(self, key: Key | None) -> Any:
        """Removes the entry, so that one which then fails is not used again."""
        return self.entries.pop(key.digest, (None,))[0] if key else None

    def put(self, key: Key, value: Any) -> None:
        self.entries[key.digest] = value, key.size


def graph_key(model: Any) -> Key | None:
    """For an OpenVINO model: its operations, constants, types and shapes. `None` means that it must not be kept."""
    import openvino

    nodes = model.get_ordered_ops()
    size = sum(node.get_byte_size() for node in nodes if node.get_type_name() == "Constant")
    # Reading every weight of a larger model would cost more than it can save.
    if size > MAX_BYTES // 256:
        return None
    try:
        with scratch.folder() as folder:
            paths = folder / "model.xml", folder / "model.bin"
            openvino.serialize(model, *paths)
            graph, constants = (path.read_bytes() for path in paths)
    except (OSError, RuntimeError):
        return None
    if any(f'type="{kind}"'.encode() in graph for kind in _RANDOM):
        return None
    graph = _NAMED_TAG.sub(lambda tag: _NAMES.sub(b"", tag[0]), graph)
    # Hints to the compiler, of which the file holds only some.
    hints = repr([sorted(node.get_rt_info()) for node in nodes]).encode()
    # A device may hold its own, reordered copy of the constants.
    return Key(b"".join(hashlib.sha256(part).digest() for part in (graph, constants, hints)), 2 * size)
