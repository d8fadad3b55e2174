"""Compiled models, kept for the next test that has the same graph. Compiling is most of a small test's time."""

import hashlib
import re
import tempfile
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

MAX_MODELS = 128
MAX_BYTES = 256 << 20
# These keep a generator in the compiled model, so that a second test would get other numbers than the first.
_STATEFUL = re.compile(rb'type="(RandomUniform|Multinomial)"')
# Names hold a counter of the process, and take no part in computing.
_NAMES = re.compile(rb'(<(?:net|layer|port) [^>]*?)\b(?:name|names)="[^"]*"')
_OUTPUT_NAMES = re.compile(rb' output_names="[^"]*"')


@dataclass(frozen=True)
class Key:
    digest: bytes
    size: int
    """Bytes of constants and inputs."""


def key_of(
    model: Any, inputs: Sequence[np.ndarray], device: str, precision: str, config: Mapping[str, str]
) -> Key | None:
    """Equal keys mean equal operations, attributes, constants, types, shapes and settings. `None`: do not keep it."""
    import openvino

    nodes = model.get_ordered_ops()
    size = sum(node.get_byte_size() for node in nodes if node.get_type_name() == "Constant")
    size += sum(array.nbytes for array in inputs)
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
    # Hints to the compiler, of which the file holds only some.
    hints = [sorted(node.get_rt_info()) for node in nodes]
    rest = (device, precision, sorted(config.items()), [(array.dtype.str, array.shape) for array in inputs], hints)
    parts = (_OUTPUT_NAMES.sub(b"", _NAMES.sub(rb"\1", graph)), constants, repr(rest).encode())
    return Key(b"".join(hashlib.sha256(part).digest() for part in parts), size + len(constants))


class Cache:
    """The most recently used ones, within a number of models and of bytes."""

    def __init__(self, max_models: int = MAX_MODELS, max_bytes: int = MAX_BYTES) -> None:
        self._models: OrderedDict[Key, Any] = OrderedDict()
        self._max_models, self._max_bytes = max_models, max_bytes

    def __len__(self) -> int:
        return len(self._models)

    def take(self, key: Key | None) -> Any:
        """Removes the model, so that one which then fails is not used again."""
        return self._models.pop(key, None) if key else None

    def put(self, key: Key | None, compiled: Any) -> None:
        if key is None:
            return
        # Intermediate values can be far larger than what the key counts.
        compiled.release_memory()
        self._models[key] = compiled
        while len(self._models) > self._max_models or sum(each.size for each in self._models) > self._max_bytes:
            self._models.popitem(last=False)
