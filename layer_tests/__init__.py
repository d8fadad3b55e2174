"""Does a PyTorch module compute the same on OpenVINO, and on custom CUDA kernels, as it does eagerly?"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layer_tests.core.result import CheckFailed, Pair, Report, Result, Stage, Status
    from layer_tests.fix.mending import fix
    from layer_tests.kernels.checking import check_kernel
    from layer_tests.locate.search import locate
    from layer_tests.pipeline import adapt, check

__all__ = [
    "CheckFailed",
    "Pair",
    "Report",
    "Result",
    "Stage",
    "Status",
    "adapt",
    "check",
    "check_kernel",
    "fix",
    "locate",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Every pytest run imports this package for its plugin, so nothing loads before it is used.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "check_kernel":
        return importlib.import_module("layer_tests.kernels.checking").check_kernel
    if name in ("fix", "locate"):
        return importlib.import_module(f"layer_tests.{name}")
    return getattr(importlib.import_module(f"layer_tests.{'pipeline' if name.islower() else 'core.result'}"), name)
