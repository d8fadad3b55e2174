"""A capture that ends in the files which the user will get, so that what is checked is what is shipped."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from layer_tests.check.other_inputs.sizes import Range
from layer_tests.engine import progress
from layer_tests.engine.backends.openvino import convert
from layer_tests.engine.backends.openvino_devices import core
from layer_tests.engine.backends.pytorch import PyTorch
from layer_tests.engine.capture import Capture, Captured
from layer_tests.engine.capture.flat import replaying
from layer_tests.engine.capture.openvino_types import TYPE_NAMES
from layer_tests.engine.capture.plain import Refused
from layer_tests.engine.job import Job, execute
from layer_tests.engine.references import pack
from layer_tests.graph import Graph
from layer_tests.graph.running import GraphModule
from layer_tests.inputs.outputs import Layout
from layer_tests.inputs.sizes import Axis
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Result, Stage
from layer_tests.support.torch_private import tree_leaves
from layer_tests.support.torch_private.graphs import exported_arguments

Shapes = tuple[tuple[int, ...], ...]
"""For each tensor of a call, with -1 for a size that is free."""


@dataclass(frozen=True)
class NamedInput:
    """An input of the model."""

    name: str
    position: int
    """Among the tensors of a call."""


@dataclass(frozen=True)
class Converted(Capture):
    inner: Capture = field(default_factory=lambda: Capture(""))
    layout: Layout = ()
    """Of the user's module. Its rewritten form gives a flat tuple."""
    ports: tuple[NamedInput, ...] = ()
    path: str = ""
    """Where the model is saved. Without one it is only converted."""
    in_memory: bool = False
    """The conversion itself is run, as `check` does. Saving drops marks that decide what is fused."""
    shapes: Shapes | None = None

    @property
    def plain_call(self) -> str:  # type: ignore[override]
        return self.inner.plain_call

    def prepare(self, workload: Workload) -> Workload:
        return self.inner.prepare(workload)

    def is_plain(self, workload: Workload) -> bool:
        return replace(self.inner, plain=self.plain).is_plain(workload)

    def __call__(self, workload: Workload) -> Captured:
        import openvino

        captured, call = replace(self.inner, plain=self.plain)(workload), workload.calls[0]
        if not self.path:
            return replace(captured, layout=self.layout)
        progress.enter(Stage.CONVERT)
        converted = convert(captured, call)
        places = {id(tensor): position for position, tensor in enumerate(call.tensors)}
        fed = captured.feed(call)
        if any(id(fed[at]) not in places for at in converted.positions):
            raise Refused("it makes an input of an argument that is no tensor")
        model = self._finished(converted.model, [places[id(fed[at])] for at in converted.positions], call)
        self._name(model)
        if self.shapes:
            real = (port for port in self.ports if not call.tensors[port.position].is_complex())
            model.reshape({port.name: openvino.PartialShape(list(self.shapes[port.position])) for port in real})
        openvino.save_model(model, self.path, compress_to_fp16=False)
        return replace(
            _runnable(model if self.in_memory else core().read_model(self.path), self.layout, self.ports),
            ops=captured.ops,
            plain=captured.plain,
            baked=captured.baked,
        )

    def _finished(self, model: Any, positions: Sequence[int], call: Call) -> Any:
        """With every input of the module in the order of its signature, even one that conversion has dropped."""
        import openvino
        import openvino.opset13 as opset

        known, parameters = dict(zip(positions, model.get_parameters(), strict=True)), []
        for port in self.ports:
            tensor = call.tensors[port.position]
            if port.position not in known:
                real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
                shape = openvino.PartialShape([-1] * real.dim() if self.dynamic else list(real.shape))
                known[port.position] = opset.parameter(shape, getattr(openvino.Type, TYPE_NAMES[real.dtype]))
            parameters.append(known[port.position])
        return openvino.Model(model.get_results(), model.get_sinks(), parameters, model.get_friendly_name())

    def _name(self, model: Any) -> None:
        keys = [place[0] if len(place) == 1 and isinstance(place[0], str) else "" for place, _ in self.layout]
        wanted = {*keys, *(port.name for port in self.ports)}
        # A value inside the model may have one of these names by chance.
        for output in (each for node in model.get_ops() for each in node.outputs() if each.get_names() & wanted):
            output.get_tensor().set_names(output.get_names() - wanted)
        for given, port in zip(model.inputs, self.ports, strict=True):
            given.get_tensor().set_names({port.name})
            given.get_node().set_friendly_name(port.name)
        for output, key in zip(model.outputs, keys, strict=False):
            if key:
                output.get_tensor().set_names({key} | (output.get_names() & wanted))


@dataclass(frozen=True)
class ReadBack(Capture):
    """What `Converted` has saved."""

    path: str = ""
    layout: Layout = ()
    ports: tuple[NamedInput, ...] = ()
    ranges: tuple[tuple[Axis, Range], ...] = ()

    def __call__(self, workload: Workload) -> Captured:
        return _runnable(bounded(core().read_model(self.path), self.ports, dict(self.ranges)), self.layout, self.ports)


@dataclass(frozen=True)
class _Uncaptured(Capture):
    """The rewritten module itself, for PyTorch to run."""

    layout: Layout = ()

    def __call__(self, workload: Workload) -> Captured:
        return Captured(workload.module, self.layout, replay=replaying(workload.module, self.layout))


class Rewritten(GraphModule):
    """A whole graph, without the lists and sizes that only a replaced node took."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(replace(graph, numbers=()).pruned())

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # OpenVINO computes with complex tensors, but cannot return one.
        return tuple(torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in super().forward(*inputs))


def rewritten_in_eager(job: Job, graph: Graph, calls: tuple[Call, ...], layout: Layout) -> Result:
    """How a rewritten graph fares in PyTorch itself, against the reference of the job that checks it on a device."""
    payload, capture = pack(Workload(Rewritten(graph), calls)), _Uncaptured(job.capture.mode, layout=layout)
    return execute(replace(job, payload=payload, capture=capture, backend=PyTorch("PyTorch"))).result


def ports_of(module: Any, call: Call) -> tuple[NamedInput, ...]:
    """Named and ordered as the parameters of `forward` are. The tensors of a nested argument are numbered."""
    numbered = call.with_tensors(NamedInput("", position) for position in range(len(call.tensors)))
    named: dict[str, Any] = {}
    try:
        signature = _signature(module)
        for name, value in signature.bind(*numbered.args, **numbered.kwargs).arguments.items():
            named |= value if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    except (TypeError, ValueError):
        named = {f"input_{number}": value for number, value in enumerate(numbered.args)} | numbered.kwargs
    ports = []
    for name, value in named.items():
        inside = [each for each in tree_leaves(value) if isinstance(each, NamedInput)]
        ports += [NamedInput(name if each is value else f"{name}.{n}", each.position) for n, each in enumerate(inside)]
    return tuple(ports)


def bounded(model: Any, ports: Sequence[NamedInput], ranges: Mapping[Axis, Range]) -> Any:
    """The same model, which now refuses sizes outside these ranges."""
    import openvino

    shapes = {port.position: list(model.input(port.name).partial_shape) for port in ports} if ranges else {}
    for (position, dim), (low, high) in ranges.items():
        shapes[position][dim] = openvino.Dimension(low, -1 if high == math.inf else int(high))
    if shapes:
        model.reshape({port.name: openvino.PartialShape(shapes[port.position]) for port in ports})
    return model


def _runnable(model: Any, layout: Layout, ports: Sequence[NamedInput]) -> Captured:
    return Captured(model, layout, feed=lambda call: [call.tensors[port.position] for port in ports], cacheable=False)


def _signature(module: Any) -> inspect.Signature:
    if isinstance(module, torch.export.ExportedProgram):
        names = exported_arguments(module)[0]
    elif schema := getattr(getattr(module, "forward", module), "schema", None):
        names = [argument.name for argument in schema.arguments if argument.name != "self"]
    else:
        return inspect.signature(getattr(module, "forward", module))
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind, default=None) for name in names])
