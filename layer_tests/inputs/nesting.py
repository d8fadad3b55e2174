"""What a nested value holds. Inputs and outputs are both taken apart by these rules."""

import copy
import dataclasses
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

MAX_NESTING = 64
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType, torch.nn.Module, torch.Tensor, np.ndarray)

Place = tuple[Any, ...]
"""The indices, keys and attributes that lead to a part."""


def is_container(value: Any) -> bool:
    """If not, it may still be an object that holds tensors, such as a key-value cache."""
    return isinstance(value, Mapping | tuple | list | deque) or dataclasses.is_dataclass(type(value))


def children(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list | deque):
        return list(enumerate(value))
    if isinstance(value, _OPAQUE):
        return []
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    state: Any = object.__getstate__(value)
    return [item for part in (state if isinstance(state, tuple) else [state]) for item in (part or {}).items()]


def leaves(value: Any, place: Place = (), ancestors: tuple[int, ...] = ()) -> Iterator[tuple[Place, Any]]:
    """Of inputs. An object that holds no tensor is one leaf."""
    if len(place) > MAX_NESTING:
        raise ValueError(f"the inputs are nested more than {MAX_NESTING} deep")
    parts = [] if id(value) in ancestors else children(value)
    found = [leaf for step, child in parts for leaf in leaves(child, (*place, step), (*ancestors, id(value)))]
    is_plain = type(value) in (tuple, list, dict) and id(value) not in ancestors
    yield from found if is_plain or any(is_array(leaf) for _, leaf in found) else [(place, value)]


def mapped(change: Callable[[Any], Any], value: Any, ancestors: tuple[int, ...] = ()) -> Any:
    """A copy in which each tensor and array is changed. What holds none is shared."""
    if is_array(value):
        return change(value)
    before = [] if id(value) in ancestors else children(value)
    after = [(step, mapped(change, child, (*ancestors, id(value)))) for step, child in before]
    if all(old is new for (_, old), (_, new) in zip(before, after, strict=True)):
        return value
    if isinstance(value, tuple | list | deque):
        items = [item for _, item in after]
        if isinstance(value, deque):
            return deque(items, value.maxlen)
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    result = copy.copy(value)
    for step, item in after:
        result.__setitem__(step, item) if isinstance(value, Mapping) else object.__setattr__(result, step, item)
    return result


def is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray | np.generic) and not isinstance(value, str | bytes)
