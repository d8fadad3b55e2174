"""How the objects travel that pickle refuses or damages: caches, weak references, packed weights and such."""

import functools
import importlib
import pkgutil
import sys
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
    return _of_transformers(value)


def _of_transformers(value: Any) -> tuple[Any, ...] | None:
    """It keeps in globals what hidden states a model can give. A copy would silently give none."""
    models = sys.modules.get("transformers.modeling_utils")
    if hasattr(models, "_CAN_RECORD_REGISTRY") and issubclass(type(value), vars(models)["PreTrainedModel"]):
        return _recording_model, (type(value), value._can_record_outputs), value.__getstate__()
    capturing = sys.modules.get("transformers.utils.output_capturing")
    if value is not None and value is getattr(capturing, "_active_collector", None):
        return pkgutil.resolve_name, ("transformers.utils.output_capturing:_active_collector",)
    return None


def _recording_model(kind: type[torch.nn.Module], recordable: Any) -> torch.nn.Module:
    registry = vars(importlib.import_module("transformers.modeling_utils"))["_CAN_RECORD_REGISTRY"]
    dict.__setitem__(registry, str(kind), recordable)
    return kind.__new__(kind)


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
