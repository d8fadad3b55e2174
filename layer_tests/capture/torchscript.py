"""The modes "trace" and "script"."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.capture.base import Capture, Captured, Snippet
from layer_tests.capture.flat import Flat, buffers_restored, capturing, replaying
from layer_tests.capture.openvino_types import TYPE_NAMES
from layer_tests.core.outputs import Layout, flatten, layout_of
from layer_tests.core.workload import Call, Workload

_NEED_FREEZING = {"prim::Uninitialized", "prim::unchecked_cast"}


def script_ops(block: Any) -> tuple[str, ...]:
    """The kinds of node in a TorchScript graph, those in branches and loops included."""
    kinds = [(node.kind(), *(kind for inner in node.blocks() for kind in script_ops(inner))) for node in block.nodes()]
    return tuple(dict.fromkeys(kind for found in kinds for kind in found))


class Trace(Capture):
    graph_modes = ("trace",)
    source = "torch.jit.trace(model, next(calls()), check_trace=False)"

    def __call__(self, workload: Workload) -> Captured:
        import openvino

        with capturing(workload.module):
            program, layout, ops = self._program(workload.module, workload.calls[0].copy())
        tensors = workload.calls[0].tensors
        hints: dict[str, Any] = {"example_input": tuple(tensors)} if tensors else {}
        if ports := self._ports(workload):
            hints["input"] = [(openvino.PartialShape(shape), getattr(openvino.Type, name)) for shape, name in ports]
        shapes = None if self.dynamic else [tensor.shape for tensor in tensors]
        return Captured(program, layout, ops, replaying(program, layout), hints=hints, static_shapes=shapes)

    def script(self, workload: Workload) -> Snippet:
        ports = ", ".join(f"(ov.PartialShape({shape}), ov.Type.{name})" for shape, name in self._ports(workload))
        hints = ["example_input=next(calls())"] * bool(workload.calls[0].tensors) + [f"input=[{ports}]"] * bool(ports)
        return Snippet(f"program = {self.source}", hints=", ".join(hints))

    def _program(self, module: Any, call: Call) -> tuple[Any, Layout, tuple[str, ...]]:
        flat = Flat(module, call)
        program = torch.jit.trace(flat, tuple(call.tensors), check_trace=False)
        return program, flat.layout(), script_ops(program.inlined_graph)

    def _ports(self, workload: Workload) -> list[tuple[list[int], str]]:
        tensors = workload.calls[0].tensors
        if not all(tensor.dtype in TYPE_NAMES for tensor in tensors):
            return []
        return [([-1] * each.dim() if self.dynamic else list(each.shape), TYPE_NAMES[each.dtype]) for each in tensors]


class Script(Trace):
    graph_modes = ("script",)
    # Tracing a part of a scripted graph keeps its nodes as they are.
    parts_mode = "trace"
    needs_source = True
    source = "torch.jit.script(model)"

    def _program(self, module: Any, call: Call) -> tuple[Any, Layout, tuple[str, ...]]:
        names = [f"tensor_{index}" for index in range(len(call.tensors))]
        named = call.with_tensors(map(_Name, names))
        arguments = [*map(_source, named.args), *(f"{_keyword(k)}={_source(v)}" for k, v in named.kwargs.items())]
        holder = torch.jit.script(_Holder(torch.jit.script(module)))
        holder.define(f"def forward({', '.join(['self', *names])}):\n    return self.module({', '.join(arguments)})\n")
        ops = script_ops(holder.inlined_graph)
        with buffers_restored(holder):
            layout = layout_of(flatten(holder(*call.tensors)))
        # Freezing folds constant operations, which OpenVINO then never computes. Optional values and dicts need it.
        if _NEED_FREEZING.intersection(ops) or {"prim::DictConstruct", "aten::__getitem__"}.issubset(ops):
            holder = torch.jit.freeze(holder, optimize_numerics=False)
        return holder, layout, ops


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
