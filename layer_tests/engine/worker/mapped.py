"""The weights of a large model, in files that each copy in the worker maps. Only what it writes to is copied."""

import contextlib
import os
import weakref
from collections.abc import Iterable
from pathlib import Path

import torch

from layer_tests.support import scratch

LARGE_MODEL = 64 << 20
_LARGE_TENSOR = 1 << 18

Address = tuple[int, int]
"""Of a storage's first byte, and its size."""


class Folder:
    """It lasts as long as this object."""

    def __init__(self) -> None:
        lifetime = contextlib.ExitStack()
        self.path = lifetime.enter_context(scratch.folder())
        weakref.finalize(self, lifetime.close)


class MappedFile:
    def __init__(self, folder: Folder, storage: torch.UntypedStorage) -> None:
        self._folder, self.path, self.size = folder, folder.path / os.urandom(8).hex(), storage.nbytes()
        with self.path.open("wb") as file:
            file.write(_bytes(storage).numpy().data)

    def holds(self, storage: torch.UntypedStorage) -> bool:
        """The user may have changed the weights since they were written."""
        return self.path.exists() and torch.equal(_bytes(opened(self.path, self.size)), _bytes(storage))


# One check packs its module many times.
_written = weakref.WeakValueDictionary[Address, MappedFile]()


def address_of(storage: torch.UntypedStorage) -> Address:
    return storage.data_ptr(), storage.nbytes()


def files_for(weights: Iterable[torch.Tensor]) -> dict[Address, MappedFile]:
    """There are none for a small model. What the disk has no room for is left out, and is then sent."""
    plain = (each for each in weights if type(each) is torch.nn.Parameter and each.is_cpu)
    storages = {address_of(s): s for x in plain if x.layout == torch.strided and (s := x.untyped_storage()).data_ptr()}
    if sum(size for _, size in storages) < LARGE_MODEL:
        return {}
    files, folder = {}, None
    with contextlib.suppress(OSError):
        for address, storage in storages.items():
            if storage.nbytes() >= _LARGE_TENSOR:
                if not ((file := _written.get(address)) and file.holds(storage)):
                    file = _written[address] = MappedFile(folder := folder or Folder(), storage)
                files[address] = file
    return files


def opened(path: Path, size: int) -> torch.UntypedStorage:
    return torch.from_file(str(path), shared=False, size=size, dtype=torch.uint8, device="cpu").untyped_storage()


def _bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
