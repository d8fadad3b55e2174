"""The mode "export"."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, TensorArgument

from layer_tests.engine import progress
from layer_tests.engine.capture.base import Capture, Captured, Snippet
from layer_tests.engine.capture.flat import Flat, capturing, replaying
from layer_tests.engine.capture.plain import Refused, not_tensors, obstacle, refusing, unexportable
from layer_tests.inputs.outputs import Layout, snapshot
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Stage
from layer_tests.support.torch_private import op_name, size_oblivious
from layer_tests.support.torch_private.graphs import exported_arguments


class Export(Capture):
    graph_modes = ("export",)
    bakes_sizes = True
    plain_call = "export and convert_model"

    def is_plain(self, workload: Workload) -> bool:
        return super().is_plain(workload) or (self.plain and workload.exported is not None)

    def _plain(self, workload: Workload) -> Captured:
        from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder

        program = workload.exported or self._exported_plainly(workload, torch.export.export)
        if any(isinstance(spec.arg, ConstantArgument) for spec in program.graph_signature.output_specs):
            # This is still torch's work, and it refuses some outputs that are no tensors.
            with refusing(lambda: obstacle(workload.module, workload.calls[0], not_tensors)):
                TorchFXPythonDecoder.from_exported_program(program)
        names, positional, _ = exported_arguments(program)
        module = functools.cache(program.module)
        inputs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
        tensors = [each.name for each in inputs if isinstance(each, TensorArgument)]

        def feed(call: Call) -> list[torch.Tensor]:
            return Call(call.args, {name: call.kwargs[name] for name in names[positional:]}).tensors

        def bind(model: Any) -> list[int]:
            if other := [port.any_name for port in model.inputs if port.names.isdisjoint(tensors)]:
                raise Refused(
                    f"it keeps the constant {other[0]!r} as an input without a type, which no device compiles"
                )
            return [tensors.index(min(port.names.intersection(tensors))) for port in model.inputs]

        shapes = None if self.dynamic else [tensor.shape for tensor in feed(workload.calls[0])]
        ops = exported_ops(program)
        return Captured(program, (), ops, lambda call: snapshot(call(module())), feed, bind=bind, static_shapes=shapes)

    def _adapted(self, workload: Workload) -> Captured:
        program, layout = self._exported_flat(workload, torch.export.export)
        module = functools.cache(program.module)
        return Captured(
            program,
            layout,
            exported_ops(program),
            replaying(lambda *tensors: module()(*tensors), layout),
            names=list(program.graph_signature.user_inputs),
            static_shapes=None if self.dynamic else [tensor.shape for tensor in workload.calls[0].tensors],
        )

    def script(self, workload: Workload) -> Snippet:
        exported = self._export_source(workload, "torch.export.export", "strict=False")
        return Snippet(exported, names="program.graph_signature.user_inputs", static=not self.dynamic)

    def _exported_plainly(self, workload: Workload, export: Callable[..., Any]) -> Any:
        _warm_up(type(self), export)
        call, free, oblivious = _example(workload)
        call, sizes = call.copy(), torch.export.ShapesCollection()
        for tensor, dims in zip(call.tensors, free, strict=True):
            sizes[tensor] = dict.fromkeys(dims, torch.export.Dim.AUTO)
        with refusing(lambda: obstacle(workload.module, call, unexportable)), size_oblivious(oblivious):
            shapes = sizes.dynamic_shapes(workload.module, call.args, call.kwargs) if self.dynamic else None
            return export(workload.module, call.args, kwargs=call.kwargs, dynamic_shapes=shapes)

    def _exported_flat(self, workload: Workload, export: Callable[..., Any]) -> tuple[Any, Layout]:
        _warm_up(type(self), export)
        call, free, oblivious = _example(workload)
        flat, sizes = Flat(workload.module, call.copy()), tuple(dict.fromkeys(d, torch.export.Dim.AUTO) for d in free)
        with capturing(workload.module), size_oblivious(oblivious):
            shapes = (sizes,) if self.dynamic and sizes else None
            return export(flat, tuple(call.copy().tensors), dynamic_shapes=shapes), flat.layout()

    def _export_source(self, workload: Workload, function: str, options: str) -> str:
        call, free, oblivious = _example(workload)
        number = [each is call for each in workload.calls].index(True)
        example, lines = f"list(calls())[{number}]" if number else "next(calls())", []
        if self.dynamic and free:
            lines.append(f"free = tuple(dict.fromkeys(dims, torch.export.Dim.AUTO) for dims in {free})")
            options += ", dynamic_shapes=free"
        if oblivious:
            lines.append("with torch.fx.experimental._config.patch(backed_size_oblivious=True):")
        return "\n".join([*lines, f"{'    ' * oblivious}program = {function}(model, {example}, {options})"])


def exported_ops(program: torch.export.ExportedProgram) -> tuple[str, ...]:
    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    return tuple(dict.fromkeys(filter(None, (op_name(node.target) for graph in graphs for node in graph.nodes))))


def _example(workload: Workload) -> tuple[Call, list[list[int]], bool]:
    """The call to export, the free dimensions of each tensor, and whether one of those has a size of 0 or 1."""
    varying = {
        (position, dim)
        for position, tensors in enumerate(zip(*(call.tensors for call in workload.calls), strict=True))
        for dim in range(tensors[0].dim())
        if len({tensor.shape[dim] for tensor in tensors}) > 1
    }
    # Export divides by the example's sizes, so an empty dimension cannot be a free one.
    call = min(workload.calls, key=lambda call: sum(call.tensors[i].shape[dim] == 0 for i, dim in varying))
    free = [
        [dim for dim, size in enumerate(tensor.shape) if size > 1 or (position, dim) in varying]
        for position, tensor in enumerate(call.tensors)
    ]
    return call, free, any(call.tensors[position].shape[dim] < 2 for position, dim in varying)


_warm: set[type] = set()


def _warm_up(kind: type, export: Callable[..., Any]) -> None:
    """The first export of a process imports for seconds, which must not count against the time limit."""
    if kind not in _warm:
        with progress.loading(Stage.CAPTURE):
            export(torch.nn.Tanh().eval(), (torch.ones(2),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
        _warm.add(kind)
