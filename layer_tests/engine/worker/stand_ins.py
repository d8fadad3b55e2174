"""How the objects travel that pickle refuses or damages: caches, weak references and packed weights."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

_CACHED_FUNCTION = type(functools.cache(len))


def reduced(value: Any, travels_by_value: Callable[[Any], bool]) -> tuple[Any, ...] | None:
    # By type, since a proxy claims the class of what it refers to.
    kind = type(value)
    if kind in weakref.ProxyTypes:
        return same, (value.__repr__.__self__,)
    if issubclass(kind, weakref.ref):
        return functools.partial, (same, value())
    if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
        return dict, (), None, None, iter(list(value.items()))
    if kind is functools.cached_property:
        return kind, (value.func,), {"attrname": value.attrname}
    if kind is _CACHED_FUNCTION and travels_by_value(value):
        return _cached, (value.__wrapped__, value.cache_parameters())
    return None


def same(value: Any) -> Any:
    return value


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def is_packed(module: torch.nn.Module) -> bool:
    """A quantised convolution pickles only its weights and settings, and forgets that it is a module."""
    return type(module).__module__.startswith("torch.ao.nn.") and isinstance(module.__getstate__(), tuple)


def empty_module(kind: type[torch.nn.Module]) -> torch.nn.Module:
    module = kind.__new__(kind)
    torch.nn.Module.__init__(module)
    return module
