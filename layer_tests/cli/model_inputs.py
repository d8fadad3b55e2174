"""Input files, and whether their tensors are what a model takes."""

import difflib
import inspect
import pickle
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from layer_tests.inputs.data_set import NamedCall, split
from layer_tests.inputs.workload import Call
from layer_tests.support.names import suggestion
from layer_tests.support.torch_private import tree_leaves
from layer_tests.support.torch_private.graphs import exported_arguments

_POSITION = re.compile(r"(?:arr_)?([0-9]+)")
_MISSPELT = 0.8


def read(path: Path) -> Call:
    """Names are keywords, except those that only count: 0, 1, … and NumPy's arr_0, arr_1, …"""
    try:
        with warnings.catch_warnings(action="ignore"):
            call = Call.of(_READERS[path.suffix.lower()](path))
    except pickle.UnpicklingError:
        raise ValueError(f"{path} is damaged, or holds more than tensors, arrays, numbers, lists and dicts") from None
    except Exception as error:
        cause = str(error).strip().partition(". ")[0] or type(error).__name__
        raise ValueError(f"cannot read the inputs in {path}: {cause}") from None
    numbered = {int(found[1]): name for name in call.kwargs if (found := _POSITION.fullmatch(name))}
    if sorted(numbered) != list(range(len(numbered))):
        raise ValueError(
            f"the inputs in {path} must be numbered from 0 with no gap, not {', '.join(numbered.values())}"
        )
    args = (*call.args, *(call.kwargs[numbered[position]] for position in sorted(numbered)))
    return Call(args, {name: value for name, value in call.kwargs.items() if name not in numbered.values()})


def fitted(call: Call, module: Any, own: Call | None) -> Call:
    """`call`, as `module` takes it. `own` holds the inputs that came with the module."""
    if isinstance(module, torch.export.ExportedProgram):
        return _fitted_to_program(call, module)
    signature = _signature(module)
    if signature is None:
        return call
    parameters = signature.parameters.values()
    names = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    # **kwargs would swallow a misspelt name, so one that is nearly a known name is refused all the same.
    known = list(dict.fromkeys([*names, *(own.kwargs if own else ())]))
    call = _respelt(call, known, open_ended=any(each.kind is each.VAR_KEYWORD for each in parameters))
    _bound(call, signature, names)
    return call


def unstacked(name: str, call: Call, own: Call | None, rows: int | None, is_converted: bool) -> Iterator[NamedCall]:
    """The inputs in one file. It holds several if `rows` says so, or the module's `own` example shows that it does."""
    sizes = {len(tensor) if tensor.dim() else 0 for tensor in call.tensors}
    is_stack = len(sizes) == 1 and min(sizes) > 0
    if rows is not None and not is_stack:
        raise ValueError(f"--batch splits the first dimension, and the tensors in {name} do not share one")
    example = own.tensors if own and is_stack and rows is None else []
    if {x.dim() - 1 for x in call.tensors} == {x.dim() for x in example} and len(example) == len(call.tensors):
        return ((f"{name}[{number}]", each) for number, each in enumerate(split(call, None)))
    if {x.dim() for x in call.tensors} == {x.dim() for x in example} and len({len(x) for x in example}) == 1:
        # A model that is converted here takes any batch, so only a batch of one says how the application calls it.
        step = len(example[0])
        rows = step if step == 1 or (is_converted and step and min(sizes) % step == 0) else None
    if rows is None or min(sizes) <= rows:
        return iter([(name, call)])
    starts = range(0, min(sizes), rows)
    places = (str(at) if rows == 1 else f"{at}:{min(at + rows, min(sizes))}" for at in starts)
    return ((f"{name}[{place}]", each) for place, each in zip(places, split(call, rows), strict=True))


def _signature(module: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(module.forward if isinstance(module, torch.nn.Module) else module)
    except ValueError:
        # Built-in and scripted functions have none. Running them will tell.
        return None


def _respelt(call: Call, known: list[str], open_ended: bool = False) -> Call:
    folded = {name.casefold(): name for name in known}
    kwargs = {}
    for name, value in call.kwargs.items():
        spelt = name if name in known else folded.get(name.strip().casefold(), name)
        if spelt not in known and (not open_ended or difflib.get_close_matches(name, known, cutoff=_MISSPELT)):
            raise ValueError(f"it has no input {name!r}.{suggestion(name, known)} It takes: {', '.join(known)}")
        if spelt in kwargs:
            raise ValueError(f"{spelt!r} is given twice")
        kwargs[spelt] = value
    return Call(call.args, kwargs)


def _bound(call: Call, signature: inspect.Signature, names: list[str]) -> Mapping[str, Any]:
    try:
        return signature.bind(*call.args, **call.kwargs).arguments
    except TypeError as error:
        count = len(call.args) + len(call.kwargs)
        raise ValueError(f"{error} ({count} given). It takes: {', '.join(names) or 'nothing'}") from None


def _fitted_to_program(call: Call, program: torch.export.ExportedProgram) -> Call:
    """An exported program takes each argument only in the way, and the dtype, in which it was exported."""
    names, positional, examples = exported_arguments(program)
    signature = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names])
    call = _respelt(call, names)
    # A number that export made a constant need not be in a file of tensors.
    constants = {name: each for name, each in examples.items() if isinstance(each, bool | int | float | str | None)}
    missing = {name: each for name, each in constants.items() if name not in names[: len(call.args)]}
    arguments = _bound(Call(call.args, missing | call.kwargs), signature, names)
    for name in names:
        for given, wanted in zip(tree_leaves(arguments[name]), tree_leaves(examples[name]), strict=False):
            if isinstance(wanted, torch.Tensor) and _kind(given) != _kind(wanted):
                raise ValueError(f"{name} must be {_kind(wanted)}, not {_kind(given)}")
    return Call(tuple(arguments[name] for name in names[:positional]), {n: arguments[n] for n in names[positional:]})


def _kind(value: Any) -> str:
    return f"a {value.dim()}-d {value.dtype} tensor" if isinstance(value, torch.Tensor) else type(value).__name__


def _numpy(path: Path) -> Any:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


def _torch(path: Path) -> Any:
    # What NumPy's arrays and numbers are rebuilt from, by the names of NumPy 1 and 2. None of it runs the file's code.
    builders: list[Any] = [each.__reduce__()[0] for each in (np.zeros(1), np.float32(0))]
    allowed: list[Any] = [np.ndarray, np.dtype, bytes, *{type(np.dtype(code)) for code in "?bhilqBHILQefdFD"}]
    allowed += [(each, f"numpy.{core}.multiarray.{each.__name__}") for each in builders for core in ("core", "_core")]
    with path.open("rb") as file, torch.serialization.safe_globals(allowed):
        return torch.load(file, map_location="cpu", weights_only=True)


def _safetensors(path: Path) -> Any:
    import safetensors.torch

    return safetensors.torch.load_file(path)


_READERS: dict[str, Callable[[Path], Any]] = {
    ".npz": _numpy,
    ".npy": _numpy,
    ".safetensors": _safetensors,
    ".pt": _torch,
    ".pth": _torch,
}
