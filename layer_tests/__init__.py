"""Does a PyTorch module compute the same on OpenVINO, and on custom CUDA kernels, as it does eagerly?"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layer_tests.check.checking import check
    from layer_tests.check_kernel.checking import check_kernel
    from layer_tests.engine.adapting import adapt
    from layer_tests.fix.fixing import fix
    from layer_tests.locate.search import locate
    from layer_tests.results.result import CheckFailed, Pair, Report, Result, Stage, Status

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

_FUNCTIONS = {
    "adapt": "engine.adapting",
    "check": "check.checking",
    "check_kernel": "check_kernel.checking",
    "fix": "fix.fixing",
    "locate": "locate.search",
}


class _Lazy(ModuleType):
    """Every pytest run imports this package for its plugin, so nothing loads before it is used."""

    def __getattr__(self, name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_FUNCTIONS.get(name, 'results.result')}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Python binds each subpackage here as it is imported, which would hide the function of the same name.
        if not (name in _FUNCTIONS and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Lazy
