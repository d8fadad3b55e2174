"""In the worker: the parameters of a kernel and of a reference that are modules."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch


def module_of(function: Callable[..., Any]) -> torch.nn.Module | None:
    """The module, or the one whose method it is."""
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, torch.nn.Module) else None


def trainable(function: Callable[..., Any]) -> dict[str, torch.Tensor]:
    named = module.named_parameters() if (module := module_of(function)) is not None else ()
    return {name: each for name, each in named if each.requires_grad}


def paired(
    wanted: dict[str, torch.Tensor], found: dict[str, torch.Tensor], fits: Callable[[torch.Tensor, torch.Tensor], bool]
) -> dict[str, str]:
    """For each of `wanted`, the one of `found` that fits it: that of the same name, or else the next in order."""
    pairs = {name: name for name, tensor in wanted.items() if name in found and fits(tensor, found[name])}
    for name in [name for name in wanted if name not in pairs]:
        free = (other for other in found if other not in pairs.values() and fits(wanted[name], found[other]))
        if (other := next(free, None)) is not None:
            pairs[name] = other
    return pairs


def is_copy(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.dtype == other.dtype and torch.equal(one.cpu(), other.cpu())


@contextlib.contextmanager
def holding_copies(parameters: Iterable[torch.Tensor]) -> Iterator[None]:
    """Under the mode that computes in float64, the copies are float64, and so their gradients are too."""
    before = [(each, each.data) for each in parameters]
    try:
        for each, data in before:
            each.data = data.clone()
        yield
    finally:
        for each, data in before:
            each.data = data
