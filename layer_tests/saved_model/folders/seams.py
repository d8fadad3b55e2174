"""Where the work of one IR begins and ends inside a PyTorch model, and that part as a module of its own."""

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from layer_tests.engine.capture.ports import Port, bound
from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.workload import Call

Tensors = dict[str, torch.Tensor]
Handler = Callable[[Callable[..., Any], Call], Any]
"""Is given the method and its arguments, in place of each call."""
# optimum-intel's names for what diffusers calls `sample` and `parameters`.
_PREFIXES = ("out_", "latent_")


@dataclass(frozen=True)
class Place:
    path: str
    method: str = "forward"

    def of(self, model: torch.nn.Module) -> Any:
        return getattr(model.get_submodule(self.path), self.method)


@dataclass(frozen=True)
class Seam:
    name: str
    file: str
    start: Place
    """Its arguments are the IR's inputs."""
    end: Place
    """Its results are the IR's outputs."""
    caller: Place
    """It leads from the one to the other. Mostly the three are the same."""
    taps: Mapping[str, Place] = field(default_factory=dict)
    """Inputs of the IR that the model makes on the way. Each is the first argument of its place."""

    @classmethod
    def around(cls, name: str, file: str, path: str, method: str = "forward") -> "Seam":
        return cls(name, file, place := Place(path, method), place, place)


@dataclass(frozen=True)
class Ports:
    """Of the IR of one seam."""

    inputs: tuple[Port, ...]
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, model: Any) -> "Ports":
        inputs, outputs = ([Port.of(port, n) for n, port in enumerate(side)] for side in (model.inputs, model.outputs))
        return cls(tuple(inputs), tuple(port.name for port in outputs))

    def fitted(self, given: Tensors) -> Tensors:
        """As optimum-intel feeds the IR, which takes a time step as a vector of integers, for example."""

        def fit(port: Port, tensor: torch.Tensor) -> torch.Tensor:
            is_vector = port.shape.rank.is_static and len(port.shape) == 1
            return (torch.atleast_1d(tensor) if is_vector else tensor).to(port.dtype or tensor.dtype)

        return {port.name: fit(port, given[port.name]) for port in self.inputs}


@dataclass(frozen=True)
class Passage:
    """One time that the model runs a part."""

    inputs: Tensors
    """By the names of the IR. A tensor for which that has no input keeps its own name."""
    names: tuple[str, ...]
    """Those of the tensors with which the part starts, in their order."""
    call: Call
    """Of the seam's caller."""
    outputs: Tensors


class _Reached(Exception):
    pass


def until(model: torch.nn.Module, place: Place, take: Handler, run: Callable[[], object]) -> Any:
    """What `take` makes of the first call of `place`. The rest of `run` is left out."""

    def stop(method: Callable[..., Any], call: Call) -> None:
        raise _Reached(take(method, call))

    try:
        with _intercepted(model, place, stop):
            run()
    except _Reached as reached:
        return reached.args[0]
    raise ValueError(f"the model does not run {place.path} on these inputs")


@contextlib.contextmanager
def watched(model: torch.nn.Module, seam: Seam, ports: Ports, after: Callable[[Passage], object]) -> Iterator[None]:
    """`after` may write into the outputs, and the model then goes on with what it wrote."""
    inputs, names, calls = Tensors(), list[str](), list[Call]()
    started = seam.start.of(model)

    def caller(method: Callable[..., Any], call: Call) -> Any:
        calls[:] = [call]
        return call(method)

    def start(method: Callable[..., Any], call: Call) -> Any:
        own = [port for port in ports.inputs if port.name not in seam.taps]
        by_position = {at: port.name for at, port in zip(bound(own, started, call), own, strict=True)}
        places = [place for place, leaf in call.leaves if isinstance(leaf, torch.Tensor)]
        names[:] = [by_position.get(at, "_".join(map(str, place))) for at, place in enumerate(places)]
        inputs.update(zip(names, call.copy().tensors, strict=True))
        return call(method)

    def tap(name: str) -> Handler:
        def handler(method: Callable[..., Any], call: Call) -> Any:
            inputs[name] = call.tensors[0]
            return call(method)

        return handler

    def end(method: Callable[..., Any], call: Call) -> Any:
        result = call(method)
        after(Passage(dict(inputs), tuple(names), calls[0], _named(result, ports.outputs)))
        return result

    with contextlib.ExitStack() as stack:
        taps = ((place, tap(name)) for name, place in seam.taps.items())
        for place, handler in ((seam.end, end), *taps, (seam.start, start), (seam.caller, caller)):
            stack.enter_context(_intercepted(model, place, handler))
        yield


class Cut(torch.nn.Module):
    """It takes and gives what the IR does. Its submodules have the paths that they have in the whole model."""

    def __init__(self, model: torch.nn.Module, seam: Seam, example: Passage) -> None:
        super().__init__()
        for name, child in _only(model, "", {seam.start.path, seam.end.path}).named_children():
            self.add_module(name, child)
        self._seam, self._call, self._names, self._outputs = seam, example.call, example.names, tuple(example.outputs)
        self.training = model.training

    def forward(self, **inputs: torch.Tensor) -> Tensors:
        seam = self._seam

        def given(names: Sequence[str]) -> Handler:
            return lambda method, call: call.with_tensors(inputs[name] for name in names)(method)

        with contextlib.ExitStack() as stack:
            for place, names in ((seam.start, self._names), *((place, [name]) for name, place in seam.taps.items())):
                stack.enter_context(_intercepted(self, place, given(names)))
            result = until(self, seam.end, lambda method, call: call(method), lambda: self._call(self._entry))
        return _named(result, self._outputs)

    @property
    def _entry(self) -> Any:
        # A module's hooks run only if it is called itself.
        place = self._seam.caller
        return self.get_submodule(place.path) if place.method == "forward" else place.of(self)


def without(model: torch.nn.Module, paths: Collection[str]) -> torch.nn.Module:
    """It shares all other submodules with `model`."""
    return _pruned(model, "", lambda path: path not in paths, lambda path: _leads_to(path, paths))


def _only(model: torch.nn.Module, at: str, paths: Collection[str]) -> torch.nn.Module:
    return _pruned(model, at, lambda path: path in paths or _leads_to(path, paths), lambda path: path not in paths)


def _leads_to(path: str, paths: Collection[str]) -> bool:
    return any(each.startswith(f"{path}.") for each in paths)


def _pruned(
    module: torch.nn.Module, at: str, keeps: Callable[[str], bool], enters: Callable[[str], bool]
) -> torch.nn.Module:
    pruned = copy.copy(module)
    vars(pruned)["_modules"] = {
        name: _pruned(child, f"{at}{name}.", keeps, enters) if child is not None and enters(at + name) else child
        for name, child in vars(module)["_modules"].items()
        if keeps(at + name)
    }
    return pruned


@contextlib.contextmanager
def _intercepted(model: torch.nn.Module, place: Place, handler: Handler) -> Iterator[None]:
    attributes, method = vars(model.get_submodule(place.path)), place.of(model)
    before = attributes.get(place.method)
    attributes[place.method] = lambda *args, **kwargs: handler(method, Call(args, kwargs))
    try:
        yield
    finally:
        del attributes[place.method]
        attributes.update({place.method: before} if before else {})


def _named(result: Any, names: Sequence[str]) -> Tensors:
    """For each output of the IR, the tensor that has its name, or else its position."""
    outputs = flatten(result)
    known = {str(each.place[-1]): each.tensor for each in outputs if each.place}
    known |= {".".join(map(str, each.place)): each.tensor for each in outputs}
    found = {}
    for at, name in enumerate(names):
        key = next((key for key in (name, *map(name.removeprefix, _PREFIXES)) if key in known), None)
        if key is None and at >= len(outputs):
            raise ValueError(f"the model gives nothing for the IR's output {name}")
        found[name] = outputs[at].tensor if key is None else known[key]
    return found
