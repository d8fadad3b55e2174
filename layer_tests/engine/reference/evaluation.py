"""The setting in which a module runs eagerly: no gradients, no dropout and nothing compiled."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from layer_tests.inputs.workload import unfused_attention
from layer_tests.support.frames import is_ours, users_line
from layer_tests.support.torch_private import uncompiled

_DROPOUTS = ("dropout", "alpha_dropout", "feature_dropout", "feature_alpha_dropout")
# For each function: the name and the position of the rate at which it drops, and of the switch that enables that.
_DROPPING: dict[Any, tuple[tuple[str, int], tuple[str, int] | None]] = {
    **{getattr(torch, name + end): (("p", 1), ("train", 2)) for name in _DROPOUTS for end in ("", "_")},
    **{getattr(F, name): (("p", 1), ("training", 2)) for name in vars(F) if "dropout" in name},
    F.scaled_dot_product_attention: (("dropout_p", 4), None),
    F.multi_head_attention_forward: (("dropout_p", 10), ("training", 13)),
}
_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_READING = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero"}
_READING |= {f"__{name}__" for name in ("bool", "int", "float", "index", "array", "contains", "dlpack")}
_COPYING = (torch.tensor, torch.Tensor.new_tensor)
_UNTRACED = (vars(torch.Tensor.__base__)["data"].__get__, torch.Tensor.__deepcopy__)
DTYPE_ANSWERS: dict[Any, Callable[[torch.dtype], Any]] = {
    vars(torch.Tensor.__base__)["dtype"].__get__: lambda dtype: dtype,
    vars(torch.Tensor.__base__)["itemsize"].__get__: lambda dtype: dtype.itemsize,
    torch.Tensor.element_size: lambda dtype: dtype.itemsize,
}
"""The ways to ask a tensor for its dtype, and what each makes of one."""
# These give a 16-bit tensor without computing in 16 bits.
_MOVING = {"to", "half", "bfloat16", "type", "type_as", "clone", "contiguous", "detach", "cat", "stack", "expand"}
_MOVING |= {"view", "reshape", "flatten", "squeeze", "unsqueeze", "transpose", "permute", "t", "__get__", "__getitem__"}


class Evaluation(TorchFunctionMode):
    """Dropout is left out, as an inference runtime leaves it out, even where `eval()` cannot reach it."""

    dropped = False
    """The module asked for dropout."""
    _holds_halves = _computes_in_halves = False

    def __init__(self) -> None:
        super().__init__()
        self.reads: dict[str, bool] = {}
        """The lines that take a tensor's values out of the graph, and whether the tracer warns of it."""
        self.dtypes_read: dict[str, list[torch.dtype]] = {}
        """The answers to each line that asks for a dtype."""

    @property
    def only_casts(self) -> bool:
        """The module puts values into 16 bits, and computes nothing in them."""
        return self._holds_halves and not self._computes_in_halves

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = list(args), dict(kwargs or {})
        if reads_values(function, args):
            self.reads.setdefault(users_line(), True)
        elif function in _UNTRACED and not isinstance(args[0], torch.nn.Parameter):
            self.reads[users_line()] = False
        if function in _RECURRENT and not kwargs:
            # The rate is the only float among its arguments, and the switch follows it.
            at = next((at for at, each in enumerate(args) if isinstance(each, float)), None)
            if at is not None and args[at] and args[at + 1]:
                self.dropped, args[at] = True, 0.0
        elif function in _DROPPING:
            (name, at), switch = _DROPPING[function]
            enabled = switch is None or (args[switch[1]] if switch[1] < len(args) else kwargs.get(switch[0], True))
            holder: Any = args if at < len(args) else kwargs
            key = at if at < len(args) else name
            if enabled and (at < len(args) or name in kwargs) and holder[key]:
                self.dropped, holder[key] = True, 0.0
        result = function(*args, **kwargs)
        if line := asks_for_dtype(function):
            self.dtypes_read.setdefault(line, []).append(args[0].dtype if args else kwargs["input"].dtype)
        first = result[0] if isinstance(result, tuple) and result else result
        if isinstance(first, torch.Tensor) and first.dtype in (torch.float16, torch.bfloat16) and not _is_our_call():
            self._holds_halves = True
            self._computes_in_halves |= getattr(function, "__name__", "") not in _MOVING
        return result


def reads_values(function: Any, args: Sequence[Any]) -> bool:
    """Whether this call takes a tensor's values into Python."""
    return getattr(function, "__name__", "") in _READING or (function in _COPYING and _holds_tensor(args))


def asks_for_dtype(function: Any) -> str:
    """In a mode: the line that is calling this function, if its result depends on a tensor's dtype."""
    if function not in (*DTYPE_ANSWERS, F.rms_norm, torch.rms_norm):
        return ""
    frame = _caller()
    return "" if is_ours(frame.f_code.co_filename) else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _is_our_call() -> bool:
    return is_ours(_caller().f_code.co_filename)


def _caller() -> Any:
    """The frame that called the torch function which a mode is handling."""
    frame: Any = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    while frame.f_code.co_name in ("__torch_function__", "handle_torch_function"):
        frame = frame.f_back
    return frame


def _holds_tensor(args: Sequence[Any]) -> bool:
    """Whether the data is a tensor, or a short list with one."""
    data = args[-1] if args else None
    return any(isinstance(each, torch.Tensor) for each in (data[:16] if isinstance(data, list | tuple) else [data]))


@contextlib.contextmanager
def evaluating() -> Iterator[Evaluation]:
    with torch.no_grad(), unfused_attention(), uncompiled(), Evaluation() as mode:
        yield mode
