"""Loads and calls the compiled module. No other Python file of this package uses torch's private APIs."""

import importlib.util
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.nn.modules import module as _modules

from custom_ops._build import OLDEST_ARCH, UnavailableError, build, require_linux

DEVICE = "cuda"


class Caller(IntEnum):
    """The first argument of every compiled operation; see module.cpp."""

    USER = 0
    DISPATCHER = 1
    CHECKER = 2


class _NotLoaded:
    """Declines every call, which sends it through the dispatcher, where it is checked and the module is loaded."""

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: None


kernels: Any = _NotLoaded()


def load() -> None:
    """Loads the kernels, building them if the cache lacks them. Raises `UnavailableError` with what is missing."""
    global kernels
    if not isinstance(kernels, _NotLoaded):
        return
    require_linux()
    archs = visible_archs()
    if not archs:
        cause = "torch sees none" if torch.version.cuda else f"torch {torch.__version__} was built without CUDA"
        raise UnavailableError(f"custom_ops needs an NVIDIA GPU, and nvcc to build for it, but {cause}")
    module = import_library(build(usable(archs)))
    module.set_too_old([index for index, arch in enumerate(archs) if arch < OLDEST_ARCH])
    kernels = module


def usable(archs: list[int]) -> list[int]:
    """Leaves out the GPUs that are too old, unless they all are: the build then says so."""
    return [arch for arch in archs if arch >= OLDEST_ARCH] or archs


def visible_archs() -> list[int]:
    count = torch.cuda.device_count() if torch.version.cuda and torch.cuda.is_available() else 0
    return [10 * major + minor for major, minor in map(torch.cuda.get_device_capability, range(count))]


def import_library(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("custom_ops._kernels", path)
    assert spec is not None and spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise UnavailableError(f"the kernels do not load: {error}. Delete {path.parent} to build them again") from error
    return module


def with_defaults(op: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The dispatcher leaves out trailing arguments that equal their defaults."""
    return *arguments, *(each.default_value for each in op._schema.arguments[len(arguments) :])


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it belongs to one of torch.func's transforms."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def _below_autograd(op: Any, keys: Any, *arguments: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


def _is_differentiated(arguments: tuple[Any, ...]) -> bool:
    tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
    if any(torch.autograd.forward_ad.unpack_dual(each).tangent is not None for each in tensors):
        raise NotImplementedError("custom_ops has no forward-mode derivatives")
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def register_steps(library: torch.library.Library, op: Any, steps: Callable[..., Any]) -> None:
    def kernel(keys: Any, *arguments: Any) -> Any:
        if _is_differentiated(arguments):
            return steps(*with_defaults(op, arguments))
        return _below_autograd(op, keys, *arguments)

    library.impl(op, kernel, "Autograd", with_keyset=True)


def register_derivative(
    library: torch.library.Library, op: Any, backward: Callable[..., Any], setup: Callable[..., None]
) -> None:
    """Like `torch.library.register_autograd`, whose derivatives torch.func refuses.

    This records one level of a transform and leaves the others to the dispatcher, as aten's operators do.
    `backward` takes the context, which inputs need a gradient, and the results' gradients.
    """

    def forward(keys: Any, *arguments: Any) -> Any:
        if not any(is_transformed(each) for each in arguments if isinstance(each, torch.Tensor)):
            return _below_autograd(op, keys, *arguments)
        with torch.enable_grad(), torch.autograd.forward_ad._set_fwd_grad_enabled(True):  # for the outer levels
            return _below_autograd(op, keys, *arguments)

    def backward_after_keys(ctx: Any, *grads: torch.Tensor) -> tuple[Any, ...]:
        return None, *backward(ctx, ctx.needs_input_grad[1:], *grads)

    methods: dict[str, Callable[..., Any]] = {
        "forward": forward,
        "setup_context": lambda ctx, inputs, output: setup(ctx, inputs[1:], output),
        "backward": backward_after_keys,
    }
    base = torch.autograd.function._SingleLevelFunction
    function: Any = type(op.name(), (base,), {name: staticmethod(each) for name, each in methods.items()})

    def kernel(keys: Any, *arguments: Any) -> Any:
        if not _is_differentiated(arguments):
            return _below_autograd(op, keys, *arguments)
        with torch._functorch.utils.enable_single_level_autograd_function():
            return function.apply(keys, *with_defaults(op, arguments))

    library.impl(op, kernel, "Autograd", with_keyset=True)


def autocast_key(device: str) -> str:
    return f"Autocast{device.upper()}"


def has_autocast_rule(aten_name: str, device: str) -> bool:
    name = f"aten::{aten_name}"
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(
        name, getattr(torch.DispatchKey, autocast_key(device))
    )


def without_autocast(device: str) -> Any:
    return torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(getattr(torch.DispatchKey, autocast_key(device))))


def is_hooked(module: torch.nn.Module) -> bool:
    """Whether calling the module does more than to run the `forward` of its class."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _modules._global_forward_hooks
        or _modules._global_forward_pre_hooks
        or _modules._global_backward_hooks
        or _modules._global_backward_pre_hooks
        or "forward" in module.__dict__
    )


def twin_of(module: torch.nn.Module, parameters: dict[str, torch.Tensor]) -> torch.nn.Module:
    """A copy with these parameters, which shares no list, dict or set with the module."""
    twin = object.__new__(type(module))
    for name, each in vars(module).items():
        vars(twin)[name] = each.copy() if isinstance(each, (list, dict, set)) else each
    vars(twin)["_parameters"].update(parameters)
    return twin


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._base is not None


def call(name: str, caller: Caller, *arguments: Any) -> Any:
    """Calls a compiled operation, loading the module first. A tensor on the CPU is refused without a build."""
    tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
    for tensor in tensors[:1] if name.startswith("fill") else tensors:  # fill's value may be on the CPU
        if tensor.device.type != DEVICE:
            raise ValueError(f"custom_ops needs CUDA tensors, but got one on {tensor.device}")
    load()
    return getattr(kernels, name)(caller, *arguments)
