"""The argument `ir`, as a path that the worker can read."""

import contextlib
import os
import sys
import weakref
from pathlib import Path
from typing import Any

from layer_tests.support import scratch
from layer_tests.support.ir_folder import Folder
from layer_tests.support.names import suggestion


class _Temporary(str):
    """The path of a model that was given in memory. Its files last as long as this object."""

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def path_of(ir: Any) -> str:
    if isinstance(ir, _Temporary):
        return ir
    if isinstance(ir, str | os.PathLike):
        return str(_existing(Path(ir).expanduser()))
    openvino = sys.modules.get("openvino")
    if openvino is None or not isinstance(ir, openvino.Model):
        raise TypeError(f"ir must be the path of an IR or an ov.Model, not {type(ir).__name__}")
    lifetime = contextlib.ExitStack()
    path = _Temporary(lifetime.enter_context(scratch.folder()) / "model.xml")
    weakref.finalize(path, lifetime.close)
    # Not save_model, which would round the weights.
    openvino.serialize(ir, str(path))
    return path


def _existing(path: Path) -> Path:
    if path.is_dir():
        return Folder.at(path).path
    if not path.exists():
        neighbours = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
        raise ValueError(f"there is no file {path}.{suggestion(path.name, neighbours)}")
    if path.suffix == ".bin":
        raise ValueError(f"{path} holds only weights. Name the .xml file beside it.")
    return path


def files_of(ir: str) -> list[Path]:
    """The graph of each part of the model."""
    return list(Folder.at(Path(ir)).models.values()) if Path(ir).is_dir() else [Path(ir)]
