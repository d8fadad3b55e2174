"""For users' kernels: their operators, and their streams."""

import inspect
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS, CustomOpDef


def operator_names() -> set[str]:
    """Such as aten::add, for all that this process has registered."""
    return {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}


def definition_of(name: str) -> object | None:
    """What `torch.library.custom_op` returned for this operator, if that made it."""
    return OPDEFS.get(name)


def reduced_definition(value: Any) -> tuple[Any, ...] | None:
    """How to pickle what `torch.library.custom_op` returns: opening it registers the operator."""
    if not isinstance(value, CustomOpDef):
        return None
    kernels = {
        device: inspect.getclosurevars(inspect.unwrap(wrapped)).nonlocals["fn"]
        for device, wrapped in value._backend_fns.items()
    }
    # These come afterwards, because they may call the operator.
    state = (kernels, value._abstract_fn, value._backward_fn, value._setup_context_fn)
    arguments = (value._namespace, value._name, value._schema, value._init_fn, value._tags)
    return CustomOpDef, arguments, state, None, None, _register


def _register(definition: CustomOpDef, state: tuple[Any, ...]) -> None:
    kernels, definition._abstract_fn, definition._backward_fn, definition._setup_context_fn = state
    for device, kernel in kernels.items():
        definition.register_kernel(device, kernel)


def below_modes(op: Any, device: torch.device, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls an operator's own kernel. A dispatch mode that is active sees the calls which that makes, and not this."""
    key = getattr(torch._C.DispatchKey, torch._C._dispatch_key_for_device(device.type))
    return op.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)


def times_written(tensor: torch.Tensor) -> int:
    """By torch's own operations."""
    return tensor._version


def occupy_stream(cycles: int) -> None:
    """Keeps the current CUDA stream busy."""
    torch.cuda._sleep(cycles)
