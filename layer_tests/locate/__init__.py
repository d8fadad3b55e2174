"""From a model that a device gets wrong to the operations that cause it. This module is also the function `locate`."""

import inspect
import sys
import types

from layer_tests.locate.findings import Culprit, Findings, Kind, Layer, LayerLoss, Operation, Profile, Ranking
from layer_tests.locate.search import locate

__all__ = ["Culprit", "Findings", "Kind", "Layer", "LayerLoss", "Operation", "Profile", "Ranking", "locate"]


class _Callable(types.ModuleType):
    # Importing a subpackage binds its name in the parent, so a function of that name would not stay there.
    __call__ = staticmethod(locate)
    __signature__ = inspect.signature(locate)


sys.modules[__name__].__class__ = _Callable
