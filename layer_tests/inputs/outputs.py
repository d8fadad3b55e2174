"""What a module returned, as a flat list of tensors that remember their place."""

import dataclasses
import functools
import types
from collections.abc import Iterator, MappingView, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from layer_tests.inputs.home import home
from layer_tests.inputs.nesting import MAX_NESTING, children, is_container

_NUMBERS: dict[tuple[type, ...], torch.dtype] = {
    (bool, np.bool_, torch.SymBool): torch.bool,
    (int, np.integer, torch.SymInt): torch.int64,
    (float, np.floating, torch.SymFloat): torch.float64,
    (complex,): torch.complex128,
}

Place = tuple[int | str, ...]


class _Member(int):
    """As the last step of a place: one of the values in a set, which has no order of its own."""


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
    return tuple(_outputs(value))


def snapshot(value: Any) -> Outputs:
    """Like `flatten`, with dense copies at `home`, which later calls of the module cannot change."""
    return _sets_ordered([dataclasses.replace(each, tensor=_dense_copy(each.tensor)) for each in flatten(value)])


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
    return _sets_ordered(outputs)


def attributes(value: Any) -> list[Place]:
    """The places of the scalar tensors that objects hold. Tracing makes such tensors of sizes, which are no results."""
    parts = _parts(value)
    return [place for place, part, listed in parts if not listed and isinstance(part, torch.Tensor) and not part.dim()]


def unjudged(value: Any) -> list[str]:
    """The outputs that may hold results which cannot be reached, such as generators and functions."""
    return [f"{name_of(place)} (a {type(part).__name__})" for place, part, _ in _parts(value) if _hides_results(part)]


def _hides_results(part: Any) -> bool:
    return isinstance(part, Iterator | types.FunctionType | functools.partial | torch.nn.Module)


def _sets_ordered(outputs: list[Output]) -> Outputs:
    """The members of a set are ordered by their values, since their hashes differ from run to run."""

    def key(output: Output) -> tuple[Any, ...]:
        values = output.tensor.real.double().flatten().nan_to_num(0.0, 0.0, 0.0)
        # A plain sum would be the same for any two distributions.
        weighted = float(values @ torch.arange(1, len(values) + 1, dtype=torch.float64, device=values.device).sin())
        return output.number, output.tensor.is_floating_point(), tuple(output.tensor.shape), weighted

    sets: dict[Place, list[int]] = {}
    for at, output in enumerate(outputs):
        if output.place and isinstance(output.place[-1], _Member):
            sets.setdefault(output.place[:-1], []).append(at)
    for place, positions in sets.items():
        for rank, output in enumerate(sorted((outputs[at] for at in positions), key=key)):
            outputs[positions[rank]] = dataclasses.replace(output, place=(*place, _Member(rank)))
    return tuple(outputs)


def _contents(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, torch.Tensor) and value.is_nested:
        return list(enumerate(value.unbind()))
    if isinstance(value, set | frozenset):
        members = [part for each in value for _, part, _ in _parts(each)]
        return [(_Member(number), part) for number, part in enumerate(members)]
    if isinstance(value, MappingView):
        return list(enumerate(value))  # type: ignore[arg-type]
    is_leaf = _hides_results(value) or any(isinstance(value, kinds) for kinds in _NUMBERS)
    return [] if is_leaf else children(value)


def _parts(value: Any, place: Place = (), ancestors: tuple[int, ...] = (), listed: bool = True) -> Iterator[Any]:
    """Each leaf with its place, and whether it lies in containers only. The numbers of other objects are no results."""
    if len(place) > MAX_NESTING:
        raise ValueError(f"the outputs are nested more than {MAX_NESTING} deep")
    parts, contains = _contents(value), is_container(value) or isinstance(value, set | frozenset | MappingView)
    if not parts and (listed or not _hides_results(value)):
        yield place, value, listed
    for step, child in parts if id(value) not in ancestors else ():
        inside = (*place, step if isinstance(step, int) else str(step))
        yield from _parts(child, inside, (*ancestors, id(value)), listed and contains)


def _outputs(value: Any) -> Iterator[Output]:
    for place, part, listed in _parts(value):
        if isinstance(part, torch.Tensor):
            yield Output(place, part)
        elif isinstance(part, np.ndarray):
            yield Output(place, torch.from_numpy(part.copy()))
        elif listed and (dtypes := [dtype for kinds, dtype in _NUMBERS.items() if isinstance(part, kinds)]):
            # Tracing cannot record torch.full of a bool, nor export torch.tensor of a symbolic size.
            made = torch.tensor if isinstance(part, bool | np.bool_) else functools.partial(torch.full, ())
            yield Output(place, made(part, dtype=dtypes[0]), number=True)


def _dense_copy(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    return tensor.to(home(), memory_format=torch.contiguous_format, copy=True).resolve_conj().resolve_neg()
