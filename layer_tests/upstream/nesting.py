"""Inputs and outputs as flat lists."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any


def flattenize(res: Iterable[Any], types: Collection[type] = (list, tuple, dict)) -> list[Any]:
    """The leaves, without `None`. Only containers of exactly these types are opened."""
    return list(_leaves(res, types))


def flattenize_inputs(res: Iterable[Any]) -> list[Any]:
    """A list is one input."""
    return flattenize(res, (tuple, dict))


def flattenize_outputs(res: Iterable[Any]) -> list[Any]:
    return flattenize(res)


def _leaves(items: Iterable[Any], types: Collection[type]) -> Iterator[Any]:
    for item in items:
        if type(item) in types:
            yield from _leaves(item.values() if isinstance(item, dict) else item, types)
        elif item is not None:
            yield item
