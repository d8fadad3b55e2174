"""What the worker keeps for later tests. Scripting and compiling are nearly all of a small test's time."""

import hashlib
import re
import tempfile
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from layer_tests.upstream.case import Setup
from layer_tests.upstream.conversion import as_array

# A compiled model also holds two threads.
MAX_ENTRIES = 128
MAX_BYTES = 256 << 20
# These keep a generator in the compiled model, so that a second test would get other numbers than the first.
_STATEFUL = re.compile(rb'type="(RandomUniform|Multinomial)"')
# Names hold a counter of the process, and take no part in computing.
_NAMES = re.compile(rb' (?:name|names|output_names)="[^"]*"')
_NAMED_TAG = re.compile(rb"<(?:net|layer|port) [^>]*>")


@dataclass(frozen=True)
class Key:
    digest: bytes
    size: int
    """About how many bytes the entry holds."""


def module_key(source: Key, inputs: Sequence[Any], setup: Setup) -> Key:
    """For a scripted module and its conversion, which depend on the module's code and data but on no input's values."""
    settings = (setup.dynamic_shapes, setup.freeze, torch.get_default_dtype(), _settings(setup))
    return Key(_digest(source.digest, repr((_form(tuple(inputs)), settings)).encode()), 2 * source.size)


def graph_key(model: Any, inputs: Sequence[np.ndarray], setup: Setup) -> Key | None:
    """For a compiled model: its operations, constants, types, shapes and settings. `None`: do not keep it."""
    import openvino

    nodes = model.get_ordered_ops()
    size = sum(node.get_byte_size() for node in nodes if node.get_type_name() == "Constant")
    if size > MAX_BYTES // 8:
        return None
    try:
        with tempfile.TemporaryDirectory() as folder:
            paths = Path(folder, "model.xml"), Path(folder, "model.bin")
            openvino.serialize(model, *paths)
            graph, constants = (path.read_bytes() for path in paths)
    except (OSError, RuntimeError):
        return None
    if _STATEFUL.search(graph):
        return None
    graph = _NAMED_TAG.sub(lambda tag: _NAMES.sub(b"", tag[0]), graph)
    # Hints to the compiler, of which the file holds only some.
    hints = [sorted(node.get_rt_info()) for node in nodes]
    rest = repr((_form(tuple(inputs)), _settings(setup), hints)).encode()
    # A device may hold its own, reordered copy of the constants.
    return Key(_digest(graph, constants, rest), 2 * max(size, len(constants)))


class Cache:
    """The most recently used entries, within a number of them and of bytes."""

    def __init__(self, max_entries: int = MAX_ENTRIES, max_bytes: int = MAX_BYTES) -> None:
        self._entries: OrderedDict[bytes, tuple[Any, int]] = OrderedDict()
        self._max_entries, self._max_bytes = max_entries, max_bytes
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._entries)

    def take(self, key: Key | None) -> Any:
        """Removes the entry, so that one which then fails is not used again."""
        value, size = self._entries.pop(key.digest, (None, 0)) if key else (None, 0)
        self._bytes -= size
        return value

    def put(self, key: Key, value: Any) -> None:
        self.take(key)
        if key.size > self._max_bytes:
            return
        self._entries[key.digest] = value, key.size
        self._bytes += key.size
        while len(self._entries) > self._max_entries or self._bytes > self._max_bytes:
            self._bytes -= self._entries.popitem(last=False)[1][1]


def _settings(setup: Setup) -> tuple[Any, ...]:
    return setup.device, setup.precision, sorted(setup.config.items())


def _form(value: Any) -> Any:
    """All about inputs but their values."""
    if isinstance(value, tuple):
        return tuple(map(_form, value))
    if isinstance(value, dict):
        return {key: _form(item) for key, item in value.items()}
    array = as_array(value)
    return type(value).__name__, array.dtype.str, array.shape


def _digest(*parts: bytes) -> bytes:
    return b"".join(hashlib.sha256(part).digest() for part in parts)
