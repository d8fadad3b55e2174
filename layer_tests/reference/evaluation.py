"""The setting in which a module runs eagerly: no gradients, no dropout and nothing compiled."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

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


class Evaluation(TorchFunctionMode):
    """Dropout is left out, as an inference runtime leaves it out, even where `eval()` cannot reach it."""

    dropped = False
    """The module asked for dropout."""
    read_values = False
    """The module read a tensor's values into Python."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = list(args), dict(kwargs or {})
        self.read_values |= getattr(function, "__name__", "") in _READING
        if function in _RECURRENT and not kwargs:
            # The rate is the only float among its arguments, and the switch follows it.
            at = next((at for at, each in enumerate(args) if isinstance(each, float)), None)
            if at is not None and args[at] and args[at + 1]:
                self.dropped, args[at] = True, 0.0
        elif function in _DROPPING:
            (name, at), switch = _DROPPING[function]
            enabled = switch is None or (args[switch[1]] if switch[1] < len(args) else kwargs.get(switch[0], True))
            holder, key = (args, at) if at < len(args) else (kwargs, name)
            if enabled and (at < len(args) or name in kwargs) and holder[key]:  # type: ignore[index]
                self.dropped, holder[key] = True, 0.0  # type: ignore[index]
        return function(*args, **kwargs)


@contextlib.contextmanager
def evaluating() -> Iterator[Evaluation]:
    with torch.no_grad(), unfused_attention(), uncompiled(), Evaluation() as mode:
        yield mode
