"""The setting in which a module runs eagerly: no gradients, no dropout and nothing compiled."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from layer_tests.core.frames import users_line
from layer_tests.core.torch_private import uncompiled
from layer_tests.core.workload import unfused_attention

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


class Evaluation(TorchFunctionMode):
    """Dropout is left out, as an inference runtime leaves it out, even where `eval()` cannot reach it."""

    dropped = False
    """The module asked for dropout."""

    def __init__(self) -> None:
        super().__init__()
        self.reads: dict[str, bool] = {}
        """The lines that take a tensor's values out of the graph, and whether the tracer warns of it."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = list(args), dict(kwargs or {})
        if getattr(function, "__name__", "") in _READING or (function in _COPYING and _holds_tensor(args)):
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
        return function(*args, **kwargs)


def _holds_tensor(args: list[Any]) -> bool:
    """Whether the data is a tensor, or a short list with one."""
    data = args[-1] if args else None
    return any(isinstance(each, torch.Tensor) for each in (data[:16] if isinstance(data, list | tuple) else [data]))


@contextlib.contextmanager
def evaluating() -> Iterator[Evaluation]:
    with torch.no_grad(), unfused_attention(), uncompiled(), Evaluation() as mode:
        yield mode
