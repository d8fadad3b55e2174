"""The mode "trace"."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from layer_tests.engine.capture.base import Capture, Captured, Snippet
from layer_tests.engine.capture.flat import Flat, buffers_restored, capturing, replaying
from layer_tests.engine.capture.openvino_types import TYPE_NAMES
from layer_tests.engine.capture.plain import arguments, obstacle, refusing, untraceable
from layer_tests.inputs.outputs import Layout, Outputs, Place, attributes, snapshot
from layer_tests.inputs.workload import Call, Workload
from layer_tests.support.frames import users_line
from layer_tests.support.torch_private import forget_scripted_classes, uncompiled


def script_ops(block: Any) -> tuple[str, ...]:
    """The kinds of node in a TorchScript graph, those in branches and loops included."""
    kinds = [(node.kind(), *(kind for inner in node.blocks() for kind in script_ops(inner))) for node in block.nodes()]
    return tuple(dict.fromkeys(kind for found in kinds for kind in found))


def decoder_of(module: Any, example: Any, explain: Callable[[], str] = str) -> tuple[Any, Any]:
    """The first half of OpenVINO's conversion, which traces or scripts: the decoder, and the example as it took it."""
    from openvino.tools.ovc.moc_frontend.pytorch_frontend_utils import get_pytorch_decoder

    forget_scripted_classes()
    with refusing(explain):
        found = get_pytorch_decoder(module, example, {})
    return found["input_model"], found["example_input"]


class Trace(Capture):
    graph_modes = ("trace",)
    bakes_values = bakes_sizes = True
    plain_call = "convert_model"
    source = "torch.jit.trace(model, next(calls()), check_trace=False)"

    def __call__(self, workload: Workload) -> Captured:
        lines: list[str] = []
        with warnings.catch_warnings():
            warnings.simplefilter("always", torch.jit.TracerWarning)
            warnings.showwarning = lambda *_, **__: lines.append(users_line())
            captured = super().__call__(workload)
        return replace(captured, baked=tuple(dict.fromkeys(lines)))

    def _plain(self, workload: Workload) -> Captured:
        module = workload.module

        def example(call: Call) -> Any:
            # A module that is TorchScript already takes no keywords from OpenVINO.
            if call.kwargs and isinstance(module, torch.jit.ScriptModule):
                return tuple(arguments(module, call).values())
            return arguments(module, call) if call.kwargs else call.args

        def feed(call: Call) -> list[torch.Tensor]:
            return Call((example(call),), {}).tensors

        def replay(call: Call) -> Outputs:
            return snapshot(Call(tuple(taken), {}).with_tensors(feed(call))(decoder.pt_module))

        first = workload.calls[0]
        decoder, taken = decoder_of(module, example(first.copy()), lambda: obstacle(module, first, untraceable))
        hints, shapes = {"example_input": taken}, [tensor.shape for tensor in feed(first)]
        if not self.dynamic and shapes and all(isinstance(each, torch.Tensor) for each in taken):
            hints["input"] = list(map(list, shapes))
        ops = script_ops(decoder.graph_element)
        return Captured(decoder, (), ops, replay, feed, hints=hints, static_shapes=None if self.dynamic else shapes)

    def _adapted(self, workload: Workload) -> Captured:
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
        ports = [] if self.plain and self.dynamic else self._ports(workload)
        listed = ", ".join(f"(ov.PartialShape({shape}), ov.Type.{name})" for shape, name in ports)
        hints = ["example_input=next(calls())"] * bool(workload.calls[0].tensors or self.plain)
        hints += [f"input=[{listed}]"] * bool(ports)
        return Snippet(f"program = {'model' if self.plain else self.source}", hints=", ".join(hints))

    def _program(self, module: Any, call: Call) -> tuple[Any, Layout, tuple[str, ...]]:
        from openvino.frontend.pytorch.patch_functions import FunctionsPatcher

        def traced(without: set[Place]) -> tuple[Any, Flat]:
            flat = Flat(module, own := call.copy(), without)
            with FunctionsPatcher(), uncompiled(), buffers_restored(module):
                return torch.jit.trace(flat, tuple(own.tensors), check_trace=False), flat

        program, flat = traced(set())
        if flat.attributes():
            # A size that an object keeps, as a cache keeps its length, is a tensor only while it is traced.
            with uncompiled(), buffers_restored(module):
                sizes = {*flat.attributes()} - {*attributes(call.copy()(module))}
            program, flat = traced(sizes) if sizes else (program, flat)
        return program, flat.layout(), script_ops(program.inlined_graph)

    def _ports(self, workload: Workload) -> list[tuple[list[int], str]]:
        tensors = workload.calls[0].tensors
        if not all(tensor.dtype in TYPE_NAMES for tensor in tensors):
            return []
        return [([-1] * each.dim() if self.dynamic else list(each.shape), TYPE_NAMES[each.dtype]) for each in tensors]
