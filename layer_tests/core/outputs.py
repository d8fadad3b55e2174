"""What a module returned, as a flat list of tensors that remember their place."""

import dataclasses
import functools
import types
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

MAX_NESTING = 64
_NUMBERS: dict[tuple[type, ...], torch.dtype] = {
    (bool, np.bool_, torch.SymBool): torch.bool,
    (int, np.integer, torch.SymInt): torch.int64,
    (float, np.floating, torch.SymFloat): torch.float64,
    (complex,): torch.complex128,
}
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType, torch.nn.Module)

Place = tuple[int | str, ...]


@dataclass(frozen=True)
class Output:
    place: Place
    """The indices and keys that lead to it."""
    tensor: torch.Tensor
    number: bool = False
    """It was a Python number, so only the kind of its dtype counts."""

    @property
    def name(self) -> str:
        return name_of(self.place)


Outputs = tuple[Output, ...]
Layout = tuple[tuple[Place, bool], ...]
"""For each flat output, its place and whether it was a Python number."""


def name_of(place: Place) -> str:
    first, *rest = place or (0,)
    return f"output {first!r}" + "".join(f"[{step!r}]" for step in rest)


def flatten(value: Any) -> Outputs:
    """Every tensor and number in `value`. `None` and text hold no result, and are left out."""
    return tuple(_walk(value, (), frozenset(), numbers=True))


def snapshot(value: Any) -> Outputs:
    """Like `flatten`, with dense copies on the CPU, which later calls of the module cannot change."""
    return tuple(dataclasses.replace(output, tensor=_dense_copy(output.tensor)) for output in flatten(value))


def layout_of(outputs: Outputs) -> Layout:
    return tuple((output.place, output.number) for output in outputs)


def arrange(tensors: Sequence[torch.Tensor], layout: Layout) -> Outputs:
    """Gives a program's flat results their places. Results beyond the layout get their position."""
    outputs: list[Output] = []
    for tensor in tensors:
        ahead = layout[len(outputs) :]
        # TorchScript's list of numbers, such as a size, arrives as one vector.
        is_list = tensor.dim() == 1 and 0 < len(tensor) <= len(ahead) and all(n for _, n in ahead[: len(tensor)])
        for part in tensor.unbind() if is_list else [tensor]:
            place, number = layout[len(outputs)] if len(outputs) < len(layout) else ((len(outputs),), False)
            outputs.append(Output(place, part, number))
    return tuple(outputs)


def _walk(value: Any, place: Place, ancestors: frozenset[int], numbers: bool) -> Iterator[Output]:
    if len(place) > MAX_NESTING:
        raise ValueError(f"the outputs are nested more than {MAX_NESTING} deep")
    if isinstance(value, torch.Tensor) and not value.is_nested:
        yield Output(place, value)
    elif isinstance(value, np.ndarray):
        yield Output(place, torch.from_numpy(value.copy()))
    elif dtypes := [dtype for kinds, dtype in _NUMBERS.items() if isinstance(value, kinds)]:
        if numbers:
            # Tracing cannot record torch.full of a bool, nor export torch.tensor of a symbolic size.
            made = torch.tensor if isinstance(value, bool | np.bool_) else functools.partial(torch.full, ())
            yield Output(place, made(value, dtype=dtypes[0]), number=True)
    elif id(value) not in ancestors:
        children, is_container = _children(value)
        for step, child in children:
            yield from _walk(child, (*place, step), ancestors | {id(value)}, numbers and is_container)


def _children(value: Any) -> tuple[Sequence[tuple[Any, Any]], bool]:
    if isinstance(value, torch.Tensor):
        return list(enumerate(value.unbind())), True
    if isinstance(value, Mapping):
        return [(key if isinstance(key, int) else str(key), item) for key, item in value.items()], True
    if isinstance(value, tuple | list):
        return list(enumerate(value)), True
    if isinstance(value, _OPAQUE):
        return [], False
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)], True
    # Another object, such as a key-value cache: its tensors are results, its numbers are bookkeeping.
    return list(getattr(value, "__dict__", {}).items()), False


def _dense_copy(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    return tensor.to("cpu", memory_format=torch.contiguous_format, copy=True).resolve_conj().resolve_neg()
