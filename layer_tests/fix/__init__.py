"""From a model that OpenVINO gets wrong to one that it gets right. This module is also the function `fix`."""

import inspect
import sys
import types

from layer_tests.fix.mending import fix
from layer_tests.fix.outcome import Action, Fixed, Rewrite, Timing

__all__ = ["Action", "Fixed", "Rewrite", "Timing", "fix"]


class _Callable(types.ModuleType):
    # Importing a subpackage binds its name in the parent, so a function of that name would not stay there.
    __call__ = staticmethod(fix)
    __signature__ = inspect.signature(fix)


sys.modules[__name__].__class__ = _Callable
