"""Changes one module, by giving it a subclass of its own class that has the same name.

A `forward` on the instance would tie it into a cycle, and a replica of `DataParallel` would call the original.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from torch import nn

from custom_ops._accelerate import rewriting
from custom_ops._accelerate.kernels import MODULES_OWN, RECIPE, Recipe


def can_change(module: nn.Module) -> bool:
    """Not if it is changed already, if its `forward` is not its class's, or if it is copied in a way of its own."""
    kind = type(module)
    usual = kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__
    return usual and "forward" not in vars(module) and not isinstance(module, torch.jit.ScriptModule)


def recipe_of(module: nn.Module) -> Recipe | None:
    return getattr(module, RECIPE, None) if hasattr(type(module), RECIPE) else None


def change(module: nn.Module, recipe: Recipe) -> None:
    original: Any = type(module)
    module.__class__ = _subclass(original, recipe)


def blank(original: Any, recipe: Recipe) -> nn.Module:
    """Pickles name this function. Where the source has changed since, the module gets its own class back."""
    fits = not isinstance(recipe, tuple) or len(recipe) == len(rewriting.sites_of(original.forward) or ())
    return object.__new__(_subclass(original, recipe) if fits else original)


@cache
def _subclass(original: Any, recipe: Recipe) -> Any:
    def reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
        return blank, (original, recipe), module.__getstate__()

    members = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {RECIPE: recipe, "__reduce_ex__": reduce}
    if isinstance(recipe, tuple):
        members |= {rewriting.attribute_of(index): fusion for index, fusion in enumerate(recipe) if fusion}
        members["forward"] = rewriting.rewritten(original.forward, [fusion is not None for fusion in recipe])
    else:
        members |= {"forward": _forward(original.forward), "__setattr__": _setter(original)}
    return type(original)(original.__name__, (original,), members)


def _forward(its_own: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(its_own)
    def forward(self: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        layer = getattr(self, RECIPE)
        result = layer.run(self, *arguments) if layer is not None and len(arguments) == 1 and not keywords else None
        return its_own(self, *arguments, **keywords) if result is None else result

    return forward


def _setter(original: type[nn.Module]) -> Callable[..., None]:
    def set_attribute(self: nn.Module, name: str, value: Any) -> None:
        """The proof holds for the settings that the layer had, so another eps gives it its own code back."""
        is_setting = name in vars(self) and name not in MODULES_OWN and not name.startswith("_")
        is_new_parameter = isinstance(value, torch.Tensor) and getattr(self, name, value) is None
        if is_new_parameter or (is_setting and vars(self)[name] is not value):
            vars(self)[RECIPE] = None
        original.__setattr__(self, name, value)

    return set_attribute
