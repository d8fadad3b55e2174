"""The kernel and its reference, on their way to the worker. They are opened there once, and keep their state."""

import contextlib
import ctypes
import gc
import mmap
import os
import re
import sys
import sysconfig
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from layer_tests.engine import worker
from layer_tests.engine.worker.libraries import loaded
from layer_tests.engine.worker.payload import Payload
from layer_tests.support.torch_private.kernels import definition_of, operator_names

# Large, and never the home of a user's operator.
_NOT_SEARCHED = (
    Path(torch.__file__).parent,
    Path(torch.__file__).parents[1] / "nvidia",
    Path(os.environ.get("SYSTEMROOT", "/usr/lib")),
)
_LIBRARY_NAME = re.compile(r"\.(so|dylib|dll|pyd)\b", re.IGNORECASE)
# torch::Library, as each system's compiler spells it.
_LIBRARY_CLASS = b"Library@torch@@" if sys.platform == "win32" else b"5torch7Library"
_opened: dict[bytes, "Functions"] = {}
_running_files: list[dict[str, Any]] = []


class FarEnough(BaseException):
    """A file that the worker runs for its operators has come to its own call of `check_kernel`."""


@dataclass(frozen=True)
class Functions:
    kernel: Callable[..., Any]
    reference: Callable[..., Any]


@dataclass(frozen=True)
class Shipped:
    payload: Payload[tuple[list[object], Functions]]
    """The definitions of operators come first, so that they are registered when the functions are opened."""
    libraries: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """These two register further operators."""
    key: bytes = field(default_factory=lambda: uuid.uuid4().bytes)

    def open(self) -> Functions:
        if self.key not in _opened:
            for library in self.libraries:
                ctypes.CDLL(library)
            for file in self.files:
                _run_file(file)
            detached: list[torch.Tensor] = []
            with _without_collections():
                _opened[self.key] = self.payload.open("", detached)[1]
            for tensor in detached:
                tensor.requires_grad_(isinstance(tensor, torch.nn.Parameter))
        return _opened[self.key]


def ship(kernel: Callable[..., Any], reference: Callable[..., Any]) -> Shipped:
    """A `TypeError` says what cannot be sent."""
    functions = Functions(kernel, reference)
    payload = _packed([], functions)
    # `torch.ops.space.name` is no more than three names in a function's code.
    code, theirs = bytes(payload.buffers[0]), worker.run(operator_names, timeout=600).value
    spaces = {name.partition("::")[0] for name in operator_names() - theirs if _mentions(code, name)}
    missing = sorted(name for name in operator_names() - theirs if name.partition("::")[0] in spaces)
    definitions = list(filter(None, map(definition_of, missing)))
    undefined = [name for name in missing if not definition_of(name)]
    libraries = {name: _libraries_of(name) for name in undefined}
    files = [file for name in undefined if not libraries[name] for file in _files_of(name)]
    return Shipped(
        _packed(definitions, functions) if definitions else payload,
        tuple(dict.fromkeys(library for found in libraries.values() for library in found)),
        tuple(dict.fromkeys(files)),
    )


def stop_a_running_file() -> None:
    if _running_files and _running_files[-1]["__name__"] == "__worker__":
        raise FarEnough


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """What imports make is no garbage, and looking for some in it is a quarter of their time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _packed(definitions: list[object], functions: Functions) -> Payload[tuple[list[object], Functions]]:
    try:
        return Payload.of((definitions, functions))
    except Exception as error:
        raise TypeError(
            f"the kernel and its reference cannot be sent to the worker process: {error}. "
            "Define them at the top level of a module that can be imported, or make that object inside them."
        ) from error


def _mentions(text: bytes | mmap.mmap, operator: str) -> bool:
    return all(text.find(part.encode(), 0) >= 0 for part in operator.split("::"))


def _libraries_of(operator: str) -> list[str]:
    """Torch does not record which library registered an operator."""

    def registers(path: str) -> bool:
        with (
            contextlib.suppress(OSError, ValueError),
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            return content.find(_LIBRARY_CLASS, 0) >= 0 and _mentions(content, operator)
        return False

    paths = filter(_LIBRARY_NAME.search, loaded())
    return [path for path in paths if not any(map(Path(path).is_relative_to, _NOT_SEARCHED)) and registers(path)]


def _files_of(operator: str) -> Iterator[str]:
    """The user's files that seem to define it through `torch.library`."""
    installed = (sysconfig.get_path("stdlib"), str(Path(torch.__file__).parents[1]), str(Path(__file__).parents[1]))
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        if file.endswith(".py") and not file.startswith(installed) and os.path.isfile(file):
            source = Path(file).read_bytes()
            if b"define(" in source and _mentions(source, operator):
                yield os.path.abspath(file)


def _run_file(file: str) -> None:
    # Its globals are kept, because an operator lasts only as long as its `Library`.
    _running_files.append(scope := {"__name__": "__worker__", "__file__": file})
    try:
        with contextlib.suppress(FarEnough):
            exec(compile(Path(file).read_bytes(), file, "exec"), scope)
    finally:
        scope["__name__"] = "__done__"
