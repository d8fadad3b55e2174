"""Trace, script and export. Each gives a program that takes a call's tensors, flat and in order."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests import worker
from layer_tests.outputs import Output, Outputs, Place, flatten, snapshot
from layer_tests.result import Stage
from layer_tests.subject import Call, Subject
from layer_tests.torch_private import forget_scripted_classes, op_name, size_oblivious
from layer_tests.worker.parcel import Parcel

_NEED_FREEZING = {"prim::Uninitialized", "prim::unchecked_cast"}

Layout = tuple[tuple[Place, bool], ...]
"""For each flat output, its place and whether it was a Python number."""


@dataclass(frozen=True)
class Captured:
    program: Any
    """A ScriptModule or an ExportedProgram."""
    layout: Layout
    ops: tuple[str, ...]


class Flat(torch.nn.Module):
    """Gives any module a tuple of tensors on both sides, which is all that tracing and OpenVINO know."""

    def __init__(self, module: Callable[..., Any], call: Call) -> None:
        super().__init__()
        self.module = module
        self.training = False
        # Behind functions, since export would take these for state of the module.
        self._call_with = lambda tensors: call.with_tensors(tensors)
        layouts: list[Layout] = []
        self._saw = lambda layout: layouts.append(layout)
        self.layout = lambda: layouts[-1]

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = flatten(self._call_with(tensors)(self.module))
        self._saw(layout_of(outputs))
        return tuple(output.tensor for output in outputs)


def capture(subject: Subject, mode: str, dynamic: bool) -> Captured:
    """`subject` must be the worker's own copy (`Subject.ready`)."""
    forget_scripted_classes()
    with torch.no_grad(), _buffers_restored(subject.module):
        return _MODES[mode](subject, dynamic)


def replay(parcel: Parcel[Subject], mode: str, dynamic: bool) -> tuple[Outputs, ...]:
    """In the worker: what the captured graph gives in PyTorch, for each call."""
    subject = parcel.open().ready()
    captured = capture(subject, mode, dynamic)
    program = (
        captured.program.module() if isinstance(captured.program, torch.export.ExportedProgram) else captured.program
    )
    worker.enter(Stage.INFER)
    with torch.no_grad():
        results = [snapshot(program(*call.tensors)) for call in subject.calls]
    return tuple(arrange([output.tensor for output in outputs], captured.layout) for outputs in results)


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


def script_ops(block: Any) -> tuple[str, ...]:
    """The kinds of node in a TorchScript graph, those in branches and loops included."""
    kinds = [(node.kind(), *(kind for inner in node.blocks() for kind in script_ops(inner))) for node in block.nodes()]
    return tuple(dict.fromkeys(kind for found in kinds for kind in found))


def _trace(subject: Subject, dynamic: bool) -> Captured:
    call = subject.calls[0].copy()
    flat = Flat(subject.module, call)
    program = torch.jit.trace(flat, tuple(call.tensors), check_trace=False)
    return Captured(program, flat.layout(), script_ops(program.inlined_graph))


def _script(subject: Subject, dynamic: bool) -> Captured:
    call = subject.calls[0].copy()
    names = [f"tensor_{index}" for index in range(len(call.tensors))]
    named = call.with_tensors(map(_Name, names))
    arguments = [*map(_source, named.args), *(f"{_keyword(k)}={_source(v)}" for k, v in named.kwargs.items())]
    holder = torch.jit.script(_Holder(torch.jit.script(subject.module)))
    holder.define(f"def forward({', '.join(['self', *names])}):\n    return self.module({', '.join(arguments)})\n")
    ops = script_ops(holder.inlined_graph)
    with _buffers_restored(holder):
        layout = layout_of(flatten(holder(*call.tensors)))
    # Freezing folds constant operations, which OpenVINO then never computes. Optional values and dicts need it.
    if _NEED_FREEZING.intersection(ops) or {"prim::DictConstruct", "aten::__getitem__"}.issubset(ops):
        holder = torch.jit.freeze(holder, optimize_numerics=False)
    return Captured(holder, layout, ops)


def _export(subject: Subject, dynamic: bool) -> Captured:
    _warm_export()
    varying = {
        (position, dim)
        for position, tensors in enumerate(zip(*(call.tensors for call in subject.calls), strict=True))
        for dim in range(tensors[0].dim())
        if len({tensor.shape[dim] for tensor in tensors}) > 1
    }
    # Export divides by the example's sizes, so an empty dimension cannot be a free one.
    call = min(subject.calls, key=lambda call: sum(call.tensors[i].shape[dim] == 0 for i, dim in varying)).copy()
    flat = Flat(subject.module, call)
    free = tuple(
        {dim: torch.export.Dim.AUTO for dim, size in enumerate(tensor.shape) if size > 1 or (position, dim) in varying}
        for position, tensor in enumerate(call.tensors)
    )
    with size_oblivious(any(call.tensors[position].shape[dim] < 2 for position, dim in varying)):
        shapes = (free,) if dynamic and free else None
        program = torch.export.export(flat, tuple(call.tensors), dynamic_shapes=shapes, strict=False)
    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    ops = (op_name(node.target) for graph in graphs for node in graph.nodes)
    return Captured(program, flat.layout(), tuple(dict.fromkeys(filter(None, ops))))


@functools.cache
def _warm_export() -> None:
    with worker.loading(Stage.CAPTURE):
        torch.export.export(torch.nn.Tanh(), (torch.ones(2),), dynamic_shapes=({0: torch.export.Dim.AUTO},))


_MODES = {"trace": _trace, "script": _script, "export": _export}


@contextlib.contextmanager
def _buffers_restored(module: Any) -> Iterator[None]:
    """Capturing runs the module once. A module that counts its calls must still start from where eager did."""
    buffers = dict(module.named_buffers()) if isinstance(module, torch.nn.Module) else {}
    before = {name: buffer.clone() for name, buffer in buffers.items()}
    yield
    for name, buffer in buffers.items():
        if buffer.shape == before[name].shape and not torch.equal(buffer, before[name]):
            buffer.copy_(before[name])


class _Holder(torch.nn.Module):
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module
        self.training = False


@dataclass(frozen=True)
class _Name:
    text: str


def _keyword(name: str) -> str:
    if not name.isidentifier():
        raise TypeError(f"TorchScript cannot take the keyword {name!r}")
    return name


def _source(value: Any) -> str:
    """An argument as TorchScript source."""
    match value:
        case _Name():
            return value.text
        case float() if not math.isfinite(value):
            return f"float('{value}')"
        case None | int() | float() | str() | torch.dtype():
            return repr(value)
        case tuple():
            return f"({''.join(f'{_source(item)}, ' for item in value)})"
        case list():
            return f"[{', '.join(map(_source, value))}]"
        case Mapping():
            return f"{{{', '.join(f'{_source(key)}: {_source(item)}' for key, item in value.items())}}}"
    raise TypeError(f"TorchScript cannot take an input of type {type(value).__name__}")
