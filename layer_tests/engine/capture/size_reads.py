"""What a module's Python code makes of sizes. While it is traced they are tensors, so each use of one can be seen."""

import contextlib
import io
import operator
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from layer_tests.engine.capture.flat import Flat, buffers_restored
from layer_tests.engine.reference.evaluation import reads_values
from layer_tests.inputs.workload import Call, unfused_attention
from layer_tests.support.frames import users_line
from layer_tests.support.torch_private import DispatchMode, tree_leaves, uncompiled

_MEASURING = {"size", "numel", "nelement", "stride"}
_SHAPE = vars(torch.Tensor.__base__)["shape"].__get__
_COMPARING = {"gt", "ge", "lt", "le", "eq", "ne"}
_DIVIDING = {"remainder", "mod", "fmod", "floor_divide", "floordiv"}
# For each function whose number of results follows a size, the position of its argument `dim`.
_SPLITTING = {"split": 2, "unbind": 1}


@dataclass(frozen=True)
class SizeRead:
    line: str
    value: Any
    """What Python got."""
    margin: float | None = None
    """Of a comparison: the one side less the other."""
    period: float = 0
    """The size was divided by this, so the margin may return."""


@dataclass(frozen=True)
class Reads:
    sizes: tuple[SizeRead, ...] = ()
    values: frozenset[str] = frozenset()
    """The lines that read values. Models often avoid that while they are traced."""
    elements: int = 0
    """How many the module computes in all, as a measure of its work."""


def reads_of(module: Any, call: Call, flipped: int | None = None) -> Reads | None:
    """None if the module cannot be traced. The comparison with the number `flipped` is given the other outcome."""
    watching, counting, call = _Watching(flipped), _ElementCounter(), call.copy()

    def watched(*args: Any, **kwargs: Any) -> Any:
        with counting, watching:
            return module(*args, **kwargs)

    flat = Flat(watched, call)
    flat.owner = module
    # Not `capturing`, which forgets the classes that an earlier trace needs if it is to run again.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"), torch.no_grad():
        with contextlib.redirect_stdout(io.StringIO()), unfused_attention(), buffers_restored(module), uncompiled():
            torch.jit.trace(flat, tuple(call.tensors), check_trace=False)
        return Reads(tuple(watching.sizes), frozenset(watching.values), counting.elements)
    return None


@dataclass(frozen=True)
class _Size:
    """A tensor that was computed from sizes alone."""

    tensor: torch.Tensor
    margin: float | None = None
    period: float = 0


class _Watching(TorchFunctionMode):
    def __init__(self, flipped: int | None) -> None:
        super().__init__()
        self._flipped, self._known = flipped, dict[int, _Size]()
        self._flipped_tensor: torch.Tensor | None = None
        self.sizes: list[SizeRead] = []
        self.values: set[str] = set()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "").strip("_")
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        sizes = [self._known[id(each)] for each in given if id(each) in self._known]
        of_sizes = bool(given) and len(sizes) == len(given)
        if function == _SHAPE or name in _MEASURING:
            self._learn(result)
        elif reads_values(function, args) and not of_sizes:
            self.values.add(users_line())
        elif name == "bool" and of_sizes and isinstance(result, bool):
            from_zero = float(args[0]) if sizes[0].margin is None else sizes[0].margin
            self.sizes.append(SizeRead(users_line(), result, from_zero, sizes[0].period))
            if len(self.sizes) - 1 == self._flipped:
                self._flipped_tensor = args[0]
            # Python may ask one comparison several times, as in `ok = a and b` and then `if ok`.
            return result != (args[0] is self._flipped_tensor)
        elif reads_values(function, args):
            self.sizes.append(SizeRead(users_line(), tuple(float(each) for each in given if each.numel() == 1)))
        elif name == "len":
            self.sizes.append(SizeRead(users_line(), operator.index(result)))
        elif name in _SPLITTING and isinstance(result, tuple):
            dim = (kwargs or {}).get("dim", next(iter(args[_SPLITTING[name] :]), 0))
            self.sizes.append(SizeRead(users_line(), (len(result), operator.index(given[0].shape[dim]))))
        elif of_sizes:
            is_binary = len(args) == 2 and all(isinstance(each, int | float) or _is_scalar(each) for each in args)
            margin = float(args[0]) - float(args[1]) if is_binary and name in _COMPARING else None
            period = float(args[1]) if is_binary and name in _DIVIDING else max(each.period for each in sizes)
            self._learn(result, margin, period)
        return result

    def _learn(self, result: Any, margin: float | None = None, period: float = 0) -> None:
        for tensor in filter(_is_scalar, result if isinstance(result, tuple) else [result]):
            self._known[id(tensor)] = _Size(tensor, margin, period)


class _ElementCounter(DispatchMode):
    elements = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if not getattr(op, "is_view", False):
            self.elements += sum(int(each.numel()) for each in tree_leaves(result) if isinstance(each, torch.Tensor))
        return result


def _is_scalar(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.dim()
