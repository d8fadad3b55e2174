"""The user's one call, and what the options say of its tensors."""

import contextlib
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.inputs.layouts import span
from layer_tests.inputs.workload import Call
from layer_tests.support.names import suggestion
from layer_tests.support.torch_private import keystr, tree_flatten_with_path

Names = int | str | Iterable[int | str]
"""Inputs, by their positions or the names of their parameters."""
OUTPUT_GRADIENT = "grad_output"
"""In `writes`, the gradients that a backward pass is given."""


@dataclass(frozen=True)
class Role:
    """Of one tensor among the inputs."""

    name: str
    argument: int | str
    """The position or the keyword of the argument that holds it."""
    device: torch.device
    gradient: bool = False
    writable: bool = False
    kept: bool = False
    """Its shape and values are the example's in every case."""


@dataclass(frozen=True)
class Example:
    call: Call
    """With its tensors on the CPU."""
    roles: tuple[Role, ...]
    kept: frozenset[int | str] = frozenset()
    """The arguments that are the same in every case."""
    reuses_gradient: bool = False
    """The backward pass may write to the gradients that it is given."""

    @classmethod
    def of(cls, kernel: Callable[..., Any], inputs: Any, writes: Names = (), keep: Names = ()) -> "Example":
        call, roles = Call.of(inputs), []
        parameters = _parameters(kernel, len(call.args))
        given: dict[Any, Any] = dict(enumerate(call.args)) | call.kwargs
        for argument, value in given.items():
            for path, leaf in tree_flatten_with_path(value)[0]:
                if isinstance(leaf, torch.Tensor):
                    name = f"input {argument!r}{keystr(path)}"
                    _refuse_unusual(leaf, name)
                    roles.append((name, argument, leaf))
        holders = {argument for _, argument, _ in roles}
        written = _arguments(writes, "writes", {*holders, OUTPUT_GRADIENT}, parameters)
        kept = _arguments(keep, "keep", set(given), parameters)
        return cls(
            call.with_tensors(map(_on_cpu, call.tensors)),
            tuple(Role(name, at, x.device, x.requires_grad, at in written, at in kept) for name, at, x in roles),
            frozenset(kept),
            OUTPUT_GRADIENT in written - holders,
        )

    @property
    def device(self) -> torch.device:
        return next((role.device for role in self.roles if role.device.type != "cpu"), torch.device("cpu"))


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides, and the same distance from an aligned address."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    offset, length = int(tensor.storage_offset()) % 16, span(tensor.shape, tensor.stride())
    memory = torch.zeros(offset + length, dtype=tensor.dtype, device="cpu")
    memory[offset:] = tensor.as_strided((length,), (1,))
    return memory.as_strided(tensor.shape, tensor.stride(), offset)


def _refuse_unusual(tensor: torch.Tensor, name: str) -> None:
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise TypeError(f"{name} is sparse, quantised or nested; give the kernel its parts as plain tensors")
    if tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"{name} is on the device {tensor.device}, but kernels are checked on the CPU and on CUDA")


def _parameters(kernel: Callable[..., Any], count: int) -> dict[str, int]:
    with contextlib.suppress(TypeError, ValueError):
        function = kernel.forward if isinstance(kernel, torch.nn.Module) else kernel
        return {name: at for at, name in enumerate(inspect.signature(function).parameters) if at < count}
    return {}


def _arguments(names: Names, option: str, known: set[Any], parameters: dict[str, int]) -> set[int | str]:
    listed = names if isinstance(names, Iterable) and not isinstance(names, str | torch.Tensor) else [names]
    found = set()
    for name in listed:
        if isinstance(name, bool) or not isinstance(name, int | str):
            raise TypeError(f"{option} takes the positions or the names of inputs, not a {type(name).__name__}")
        if (argument := parameters.get(name, name) if isinstance(name, str) else name) not in known:
            choices = [*map(str, known), *(each for each, at in parameters.items() if at in known)]
            hint = suggestion(name, choices) if isinstance(name, str) else ""
            raise ValueError(
                f"{option} names {name!r}, which is no input that it can apply to.{hint} "
                f"Choose from: {', '.join(sorted(choices, key=lambda each: (each == OUTPUT_GRADIENT, each)))}."
            )
        found.add(argument)
    return found
