"""The inputs of a saved model, and which tensor of a call each one takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.engine.capture.openvino_types import DTYPES
from layer_tests.inputs.workload import Call, parameters_of

_SUPPLIED = {"position_ids", "beam_idx"}


@dataclass(frozen=True)
class Port:
    name: str
    names: frozenset[str]
    dtype: torch.dtype | None
    shape: Any

    @classmethod
    def of(cls, port: Any, number: int) -> "Port":
        name = max(sorted(port.names), key=str.isidentifier, default=str(number))
        return cls(name, frozenset(port.names), DTYPES.get(port.element_type.to_string()), port.partial_shape)

    def taking(self, tensor: torch.Tensor) -> torch.Tensor:
        fits = self.shape.compatible(type(self.shape)(list(tensor.shape)))
        if not tensor.is_complex() and not (fits and self.dtype in (None, tensor.dtype)):
            wanted, given = f"{self.dtype or 'any dtype'}{self.shape}", f"{tensor.dtype}{list(tensor.shape)}"
            raise ValueError(f"input {self.name!r} takes {wanted}, but {given} was given")
        return tensor


def bound(ports: Sequence[Port], module: Any, call: Call) -> list[int]:
    """For each input of the model, the position of its tensor: by name where that tells, else in order."""
    declared = parameters_of(module)
    arguments = dict(zip(declared, range(len(call.args)), strict=False)) | {name: name for name in call.kwargs}
    places = [place for place, leaf in call.leaves if isinstance(leaf, torch.Tensor)]
    # A tensor inside a dict goes by its key.
    known = {place[-1]: at for at, place in enumerate(places) if [p[-1] for p in places].count(place[-1]) == 1}
    known |= {name: places.index((key,)) for name, key in arguments.items() if (key,) in places}
    named = [next((known[name] for name in (port.name, *port.names) if name in known), None) for port in ports]
    rank = {key: declared.index(name) for name, key in arguments.items() if name in declared}
    left = sorted((at for at in range(len(places)) if at not in named), key=lambda at: rank.get(places[at][0], 1 << 30))
    unbound = [port for port, at in zip(ports, named, strict=True) if at is None]
    absent = ({*declared} | _SUPPLIED) - arguments.keys()
    if len(left) < len(unbound) or (len(unbound) < len(ports) and any(port.name in absent for port in unbound)):
        missing = [port.name for port in unbound]
        hint = " For a language model, decode=N (--decode N) supplies them." if "beam_idx" in missing else ""
        takes = ", ".join(port.name for port in ports)
        raise ValueError(f"these inputs are missing: {', '.join(missing)}. The saved model takes {takes}.{hint}")
    return [left.pop(0) if at is None else at for at in named]
