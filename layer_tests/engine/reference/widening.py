"""What a run in float64 needs besides `InFloat64`: torch compares dtypes before any operator is dispatched."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from layer_tests.engine.reference.evaluation import DTYPE_ANSWERS, asks_for_dtype
from layer_tests.engine.reference.rounding import widen
from layer_tests.support.torch_private import tree_map


class _Disguising(TorchFunctionMode):
    """Code that looks at a dtype, as in `finfo(x.dtype).eps`, sees the one that it saw in eager."""

    def __init__(self, answers: Mapping[str, Sequence[torch.dtype]]) -> None:
        super().__init__()
        self._answers = {line: itertools.cycle(dtypes) for line, dtypes in answers.items()}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (line := asks_for_dtype(function)) not in self._answers:
            return function(*args, **kwargs)
        dtype = next(self._answers[line])
        if function in DTYPE_ANSWERS:
            return DTYPE_ANSWERS[function](dtype)
        # The default epsilon of rms_norm is that of the type in which it computes.
        eps = kwargs.get("eps", args[3] if len(args) > 3 else None)
        eps = min(torch.finfo(dtype).eps, torch.finfo(torch.float32).eps) if eps is None else eps
        return function(*args[:3], **kwargs | {"eps": eps})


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
def widened(dtypes_read: Mapping[str, Sequence[torch.dtype]]) -> Iterator[None]:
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
        with register_module_forward_pre_hook(widen_weights), _Retrying(), _Disguising(dtypes_read):
            yield
    finally:
        torch.set_default_dtype(before)
        # A module that is a global of an imported package outlives this run.
        for tensor, data in narrow:
            tensor.data = data
