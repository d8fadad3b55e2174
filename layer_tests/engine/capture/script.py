"""The mode "script"."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.engine.capture.base import Captured, Snippet
from layer_tests.engine.capture.flat import buffers_restored
from layer_tests.engine.capture.openvino_types import TYPE_NAMES
from layer_tests.engine.capture.plain import Refused, arguments
from layer_tests.engine.capture.trace import Trace, decoder_of, script_ops
from layer_tests.inputs.outputs import Layout, flatten, layout_of, snapshot
from layer_tests.inputs.workload import Call, Workload

_NEED_FREEZING = {"prim::Uninitialized", "prim::unchecked_cast"}


class Script(Trace):
    graph_modes = ("script",)
    # Tracing a part of a scripted graph keeps its nodes as they are.
    parts_mode = "trace"
    needs_source = True
    bakes_values = bakes_sizes = False
    source = "torch.jit.script(model)"

    def _plain(self, workload: Workload) -> Captured:
        """With no example the inputs have no rank or type, and no device compiles that. So users add `input`."""
        import openvino

        module = workload.module
        decoder, _ = decoder_of(module, None)

        def named(call: Call) -> dict[str, torch.Tensor]:
            """Each argument becomes an input, and so does each entry of a dict."""
            given = arguments(module, call, defaults=True)
            entries = {key: item for each in given.values() if isinstance(each, Mapping) for key, item in each.items()}
            return {name: tensor for name, each in (entries | given).items() if (tensor := _fed(each)) is not None}

        def port_of(tensor: torch.Tensor) -> tuple[Any, Any]:
            shape = [-1] * tensor.dim() if self.dynamic else list(tensor.shape)
            kind = getattr(openvino.Type, TYPE_NAMES[tensor.real.dtype])
            return openvino.PartialShape(shape + [2] * tensor.is_complex()), kind

        def bind(model: Any) -> list[int]:
            """The entries of a dict and complex tensors cannot be described before the conversion."""
            tensors, positions = named(workload.calls[0]), []
            for port in model.inputs:
                if (name := next((name for name in tensors if name in port.names), None)) is None:
                    raise Refused(f"it makes one tensor input of {port.any_name!r}, which is not a tensor or a number")
                shape, kind = port_of(tensors[name])
                port.get_node().set_partial_shape(shape)
                port.get_node().set_element_type(kind)
                positions.append(list(tensors).index(name))
            model.validate_nodes_and_infer_types()
            return positions

        fed = [_fed(each) for each in arguments(module, workload.calls[0], defaults=True).values()]
        ports = [port_of(each) for each in fed if each is not None and not each.is_complex()]
        return Captured(
            decoder,
            ops=script_ops(decoder.graph_element),
            replay=lambda call: snapshot(call(decoder.pt_module)),
            feed=lambda call: list(named(call).values()),
            bind=bind,
            hints={"input": ports} if ports and len(ports) == len(fed) else {},
            converts_bare=True,
        )

    def script(self, workload: Workload) -> Snippet:
        if not self.plain:
            return super().script(workload)
        ports = ", ".join(f"(ov.PartialShape({shape}), ov.Type.{name})" for shape, name in self._ports(workload))
        return Snippet("program = model", hints=f"input=[{ports}]" if ports else "", bare=True)

    def _program(self, module: Any, call: Call) -> tuple[Any, Layout, tuple[str, ...]]:
        names = [f"tensor_{index}" for index in range(len(call.tensors))]
        named = call.with_tensors(map(_Name, names))
        listed = [*map(_source, named.args), *(f"{_keyword(k)}={_source(v)}" for k, v in named.kwargs.items())]
        holder = torch.jit.script(_Holder(torch.jit.script(module)))
        holder.define(f"def forward({', '.join(['self', *names])}):\n    return self.module({', '.join(listed)})\n")
        ops = script_ops(holder.inlined_graph)
        with buffers_restored(holder):
            layout = layout_of(flatten(holder(*call.tensors)))
        # Freezing folds constant operations, which OpenVINO then never computes. Optional values and dicts need it.
        if _NEED_FREEZING.intersection(ops) or {"prim::DictConstruct", "aten::__getitem__"}.issubset(ops):
            holder = torch.jit.freeze(holder, optimize_numerics=False)
        return holder, layout, ops


def _fed(value: Any) -> torch.Tensor | None:
    numbers = value if isinstance(value, list | tuple) else [value]
    if numbers and all(isinstance(each, int | float) for each in numbers):
        return torch.tensor(value, dtype=torch.float32 if isinstance(numbers[0], float) else None)
    return value if isinstance(value, torch.Tensor) else None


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
