"""Loads and calls the compiled module. No other Python file of this package uses torch's private APIs."""

import importlib.util
from enum import IntEnum
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from custom_ops._build import UnavailableError, build

DEVICE = "cuda"


class Caller(IntEnum):
    """The first argument of every compiled operation; see module.cpp."""

    USER = 0
    DISPATCHER = 1
    CHECKER = 2


class _NotLoaded:
    """Declines every call, which sends it through the dispatcher, where it is checked and the module is loaded."""

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: None


kernels: Any = _NotLoaded()


def load() -> None:
    """Loads the kernels, building them if the cache lacks them. Raises `UnavailableError` with what is missing."""
    global kernels
    if not isinstance(kernels, _NotLoaded):
        return
    archs = visible_archs()
    if not archs:
        cause = "torch sees none" if torch.version.cuda else f"torch {torch.__version__} was built without CUDA"
        raise UnavailableError(f"custom_ops needs an NVIDIA GPU, and nvcc to build for it, but {cause}")
    kernels = import_library(build(archs))


def visible_archs() -> list[int]:
    count = torch.cuda.device_count() if torch.version.cuda and torch.cuda.is_available() else 0
    return [10 * major + minor for major, minor in map(torch.cuda.get_device_capability, range(count))]


def import_library(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("custom_ops._kernels", path)
    assert spec is not None and spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise UnavailableError(f"the kernels do not load: {error}. Delete {path.parent} to build them again") from error
    return module


def schema_defaults(schema: str) -> list[Any]:
    return [argument.default_value for argument in torch._C.parse_schema(schema).arguments]


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._base is not None


def call(name: str, caller: Caller, *arguments: Any) -> Any:
    """Calls a compiled operation, loading the module first. A tensor on the CPU is refused without a build."""
    tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
    for tensor in tensors[:1] if name.startswith("fill") else tensors:  # fill's value may be on the CPU
        if tensor.device.type != DEVICE:
            raise ValueError(f"custom_ops needs CUDA tensors, but got one on {tensor.device}")
    load()
    return getattr(kernels, name)(caller, *arguments)
