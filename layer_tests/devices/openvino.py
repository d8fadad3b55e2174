"""OpenVINO's devices: convert, compile and infer. All but the names is for the worker only."""

import contextlib
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from layer_tests import worker
from layer_tests.capture import Captured, Layout, arrange, capture, layout_of
from layer_tests.devices.interface import Run
from layer_tests.options import Options
from layer_tests.outputs import flatten
from layer_tests.result import Stage
from layer_tests.subject import Subject
from layer_tests.worker.parcel import Parcel

_VIRTUAL = ("AUTO", "HETERO", "MULTI", "BATCH")
_HINTS = {"FP32": "f32", "FP16": "f16", "BF16": "bf16"}
_TYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "f8e4m3",
    torch.float8_e5m2: "f8e5m2",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint64: "u64",
    torch.uint32: "u32",
    torch.uint16: "u16",
    torch.uint8: "u8",
    torch.bool: "boolean",
}
_DTYPES = {name: dtype for dtype, name in _TYPES.items()}
_LACKS_OPERATION = re.compile(
    r"No conversion rule found|unsupported operation|(operation|operator|op|node)\b[^\n]*\b(is not|isn't) supported"
    r"|Could not find a suitable kernel"
    # How it says that a model cannot return, or take, a complex tensor.
    r"|Consumer: opset1::Result[^\n]*ComplexTypeMark|unknown object: <[\w.]*Complex",
    re.IGNORECASE,
)


class OpenVino:
    title = "OpenVINO"
    first_stage = Stage.CAPTURE
    absence = ""

    def claims(self, device: str) -> bool:
        return True

    def needs(self, device: str) -> list[str]:
        # Every installation has the CPU, and asking would load the other plugins.
        return [name for name in _physical(device) if name != "CPU"]

    def modes(self, subject: Subject, options: Options) -> tuple[str, ...]:
        return ("ir",) if subject.ir else options.modes

    def lacks_operation(self, message: str) -> bool:
        return bool(_LACKS_OPERATION.search(message))

    def devices(self) -> dict[str, str]:
        found = {name: _property(name, "FULL_DEVICE_NAME") for name in core().available_devices}
        # "GPU" and "GPU.0" are one device, and OpenVINO lists only one of the two names.
        return found | {name[:-2]: title for name, title in found.items() if name.endswith(".0")}

    def run(self, parcel: Parcel[Subject], device: str, mode: str, options: Options) -> Run:
        with worker.loading(Stage.CAPTURE):
            precision = precision_on(device, options.precision)
            worker.record(precision=precision, versions=versions(device))
            subject = parcel.open().ready()
        dynamic = options.shapes == "dynamic"
        inputs = [call.tensors for call in subject.calls]
        if subject.ir:
            model, positions, layout = _read(subject)
        else:
            captured = capture(subject, mode, dynamic)
            worker.record(ops=captured.ops)
            worker.enter(Stage.CONVERT)
            (model, positions), layout = convert(captured, inputs[0], dynamic), captured.layout
        worker.enter(Stage.COMPILE)
        request = Request(compile_model(model, device, precision))
        outputs = []
        for tensors in inputs:
            worker.enter(Stage.INFER)
            outputs.append(arrange(request.infer([tensors[position] for position in positions]), layout))
        return Run(tuple(outputs), compressed=bool(subject.ir) and _is_compressed(model))


@functools.cache
def core() -> Any:
    import openvino

    return openvino.Core()


def versions(device: str) -> dict[str, str]:
    import openvino

    title = " + ".join(_property(name, "FULL_DEVICE_NAME") for name in _physical(device)) or device
    return {"torch": str(torch.__version__), "openvino": openvino.__version__.partition("-")[0], "device": title}


def precision_on(device: str, wanted: str) -> str:
    """What the device will really compute in. One that lacks a precision ignores the hint silently."""
    names = _physical(device) or core().available_devices
    capabilities = [_property(name, "OPTIMIZATION_CAPABILITIES") for name in names]
    return next((each for each in (wanted, *_HINTS) if all(each in listed for listed in capabilities)), wanted)


def convert(captured: Captured, tensors: Sequence[torch.Tensor], dynamic: bool) -> tuple[Any, list[int]]:
    """The OpenVINO model, and for each of its inputs the position of the tensor that feeds it."""
    import openvino

    shapes = [openvino.PartialShape([-1] * t.dim() if dynamic else list(t.shape)) for t in tensors]
    if isinstance(captured.program, torch.export.ExportedProgram):
        model = openvino.convert_model(captured.program)
        # An input that the graph does not read is dropped, so positions do not hold.
        names = list(captured.program.graph_signature.user_inputs)
        positions = [next(names.index(name) for name in port.names if name in names) for port in model.inputs]
    else:
        inputs: dict[str, Any] = {"example_input": tuple(tensors)} if tensors else {}
        if tensors and all(tensor.dtype in _TYPES for tensor in tensors):
            types = [getattr(openvino.Type, _TYPES[tensor.dtype]) for tensor in tensors]
            inputs["input"] = list(zip(shapes, types, strict=True))
        model = openvino.convert_model(captured.program, **inputs)
        positions = list(range(len(model.inputs)))
    wanted = {index: shapes[position] for index, position in enumerate(positions) if not tensors[position].is_complex()}
    if not dynamic and any(model.input(index).partial_shape != shape for index, shape in wanted.items()):
        model.reshape(wanted)
    return model, positions


def compile_model(model: Any, device: str, precision: str, config: Mapping[str, Any] | None = None) -> Any:
    return core().compile_model(model, device, settings(device, precision) | dict(config or {}))


def settings(device: str, precision: str) -> dict[str, Any]:
    """`precision` is pinned, because a CPU with bfloat16 would otherwise use it."""
    wanted = {
        "INFERENCE_PRECISION_HINT": _HINTS[precision],
        # Quantising activations on the fly is an approximation that nobody asked for.
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        # Several workers would all pin their threads to the same cores.
        "ENABLE_CPU_PINNING": False,
    }

    def supported(name: str) -> dict[str, Any]:
        return {key: value for key, value in wanted.items() if key in _property(name, "SUPPORTED_PROPERTIES")}

    if device.partition(":")[0] in _VIRTUAL:
        each = {name: supported(name) for name in _physical(device) or core().available_devices}
        # AUTO would let the CPU answer while another device is compiling, or after it has failed.
        falls_back = device.startswith("AUTO") and len(each) > 1
        fallbacks = ("ENABLE_STARTUP_FALLBACK", "ENABLE_RUNTIME_FALLBACK") if falls_back else ()
        return {"DEVICE_PROPERTIES": each} | dict.fromkeys(fallbacks, False)
    return supported(device)


class Request:
    def __init__(self, compiled: Any) -> None:
        self._compiled, self._request = compiled, compiled.create_infer_request()
        # OpenVINO can write a later result into an earlier input. Had that been freed, the heap would be corrupt.
        self._fed: list[Any] = []

    def infer(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        for index, tensor in enumerate(tensors):
            self._fed.append(_to_openvino(tensor))
            self._request.set_input_tensor(index, self._fed[-1])
        # With one thread, a synchronous infer swallows errors and returns stale output.
        self._request.start_async()
        self._request.wait()
        return [_from_openvino(tensor) for tensor in self._request.output_tensors]


def _read(subject: Subject) -> tuple[Any, list[int], Layout]:
    """A model that the user converted. Its inputs are bound by keyword where the names match, else in order."""
    call = subject.calls[0]
    with torch.no_grad():
        outputs = flatten(call.copy()(subject.module))
    worker.enter(Stage.CONVERT)
    model = core().read_model(subject.ir)
    keyed = {key: id(value) for key, value in call.kwargs.items() if isinstance(value, torch.Tensor)}
    order = [id(tensor) for tensor in call.tensors]
    named = [next((order.index(keyed[name]) for name in port.names if name in keyed), None) for port in model.inputs]
    unnamed = [position for position in range(len(order)) if position not in named]
    if len(unnamed) < named.count(None):
        raise ValueError(f"{subject.ir} takes {len(model.inputs)} inputs, but {len(order)} were given")
    positions = [unnamed.pop(0) if position is None else position for position in named]
    for number, (port, position) in enumerate(zip(model.inputs, positions, strict=True)):
        tensor, dtype = call.tensors[position], _DTYPES.get(port.element_type.to_string())
        fits = port.partial_shape.compatible(type(port.partial_shape)(list(tensor.shape)))
        if not tensor.is_complex() and not (fits and dtype in (None, tensor.dtype)):
            wanted, given = f"{dtype or 'any dtype'}{port.partial_shape}", f"{tensor.dtype}{list(tensor.shape)}"
            raise ValueError(f"input {next(iter(port.names), number)!r} takes {wanted}, but {given} was given")
    return model, positions, layout_of(outputs)


def _is_compressed(model: Any) -> bool:
    return any("decompression_0" in operation.get_rt_info() for operation in model.get_ops())


def _to_openvino(tensor: torch.Tensor) -> Any:
    import openvino

    tensor = tensor.resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    result = openvino.Tensor(getattr(openvino.Type, _TYPES[tensor.dtype]), openvino.Shape(list(tensor.shape)))
    if tensor.numel():
        _bytes(result).view(tensor.dtype).view(tensor.shape).copy_(tensor)
    return result


def _from_openvino(tensor: Any) -> torch.Tensor:
    dtype = _DTYPES[tensor.element_type.to_string()]
    if not tensor.size:
        return torch.empty(list(tensor.shape), dtype=dtype)
    raw = _bytes(tensor)
    return (raw != 0 if dtype == torch.bool else raw.clone().view(dtype)).reshape(list(tensor.shape))


def _bytes(tensor: Any) -> torch.Tensor:
    """NumPy has no bfloat16, and would read other numbers."""
    return torch.from_numpy(tensor.data.reshape(-1).view(np.uint8))


def _physical(device: str) -> list[str]:
    """HETERO:GPU,CPU names two. AUTO alone names none."""
    first, _, rest = device.partition(":")
    return re.findall(r"(?<![-\w.(])[A-Z][\w.]*", rest) if first in _VIRTUAL else [device]


@functools.cache
def _property(device: str, name: str) -> Any:
    with contextlib.suppress(RuntimeError):
        return core().get_property(device, name)
    return ""
