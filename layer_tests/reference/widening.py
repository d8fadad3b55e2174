"""What a run in float64 needs besides `InFloat64`: torch compares dtypes before any operator is dispatched."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from layer_tests.core.torch_private import tree_map
from layer_tests.reference.rounding import widen


class _Retrying(TorchFunctionMode):
    """A function that refuses its arguments gets them again in float64, unless it would write to a copy."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return function(*args, **(kwargs or {}))
        except RuntimeError:
            if getattr(function, "__name__", "").endswith("_") or "out" in (kwargs or {}):
                raise
        return function(*tree_map(widen, args), **tree_map(widen, kwargs or {}))


@contextlib.contextmanager
def widened() -> Iterator[None]:
    """New tensors are float64, and so are the weights of each module that runs, even one that a function holds."""
    narrow: list[tuple[torch.Tensor, torch.Tensor]] = []

    def widen_weights(module: torch.nn.Module, _: Any) -> None:
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            if tensor.is_floating_point() and widen(tensor.dtype) != tensor.dtype:
                narrow.append((tensor, tensor.data))
                tensor.data = widen(tensor.data)

    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with register_module_forward_pre_hook(widen_weights), _Retrying():
            yield
    finally:
        torch.set_default_dtype(before)
        # A module that is a global of an imported package outlives this run.
        for tensor, data in narrow:
            tensor.data = data
