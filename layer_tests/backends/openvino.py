"""OpenVINO's devices: convert, compile and infer."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
import torch

from layer_tests.backends import openvino_errors
from layer_tests.backends.base import Backend, Executable, RunInfo
from layer_tests.backends.cache import Cache, Key, graph_key
from layer_tests.capture import Capture, Captured, Snippet
from layer_tests.capture.ir import SavedModel
from layer_tests.capture.openvino_types import DTYPES, TYPE_NAMES
from layer_tests.core import progress
from layer_tests.core.options import Options
from layer_tests.core.outputs import Outputs, arrange
from layer_tests.core.result import Diagnosis, Stage
from layer_tests.core.workload import Call, Workload

_VIRTUAL = ("AUTO", "HETERO", "MULTI", "BATCH")
_HINTS = {"FP32": "f32", "FP16": "f16", "BF16": "bf16"}
_SCRIPT = jinja2.Template(
    """\
converted = ov.convert_model(program{{ ", " if captured.hints else "" }}{{ captured.hints }})
{% if captured.after %}
{{ captured.after }}
{% endif %}
{% if captured.names %}
names = {{ captured.names }}
used = [names.index(min(port.names & set(names))) for port in converted.inputs]
{% if captured.static %}
converted.reshape({n: ov.PartialShape(list(next(calls())[at].shape)) for n, at in enumerate(used)})
{% endif %}
{% endif %}
config = {{ config }}
request = ov.Core().compile_model(converted, {{ device }}, config).create_infer_request()


def run(inputs, kept=[]):
{% if captured.names %}
    inputs = [inputs[at] for at in used]
{% endif %}
{% if unusual %}
    inputs = [(torch.view_as_real(x) if x.is_complex() else x).contiguous() for x in inputs]
    bf16 = lambda x: ov.Tensor(x.view(torch.int16).numpy(), x.shape, ov.Type.bf16)
    kept.append([bf16(x) if x.dtype == torch.bfloat16 else x.numpy() for x in inputs])
{% else %}
    kept.append([x.contiguous().numpy() for x in inputs])  # The request goes on using their memory.
{% endif %}
    request.start_async(kept[-1], share_inputs=True)
    request.wait()
    outputs = [(torch.tensor(x.data), x.element_type) for x in request.output_tensors]
    return [x.view(torch.bfloat16) if kind == ov.Type.bf16 else x for x, kind in outputs]""",
    trim_blocks=True,
)

compiled_models = Cache()


@dataclass(frozen=True)
class _Converted:
    model: Any
    positions: list[int]
    """For each input of the model, the position of the tensor that feeds it."""
    key: Key | None


class OpenVino(Backend):
    name, title = "openvino", "OpenVINO"

    @classmethod
    def needs(cls, device: str) -> list[str]:
        # Every installation has the CPU, and asking would load the other plugins.
        return [name for name in _physical(device) if name != "CPU"]

    @classmethod
    def devices(cls) -> dict[str, str]:
        found = {name: _property(name, "FULL_DEVICE_NAME") for name in core().available_devices}
        # "GPU" and "GPU.0" are one device, and OpenVINO lists only one of the two names.
        return found | {name[:-2]: title for name, title in found.items() if name.endswith(".0")}

    @classmethod
    def of(cls, device: str, options: Options) -> Backend:
        return cls(device, options.precision, options.config)

    def captures(self, options: Options) -> list[Capture]:
        return [SavedModel("ir", path=str(options.ir))] if options.ir else super().captures(options)

    def describe(self, info: RunInfo) -> None:
        import openvino

        title = " + ".join(_property(name, "FULL_DEVICE_NAME") for name in _physical(self.device)) or self.device
        info.precision = precision_on(self.device, self.precision)
        info.versions |= {"openvino": openvino.__version__.partition("-")[0], "device": title}

    @contextlib.contextmanager
    def build(self, captured: Captured, workload: Workload, info: RunInfo) -> Iterator[Executable]:
        progress.enter(Stage.CONVERT)
        converted = captured.converted = captured.converted or convert(captured, workload.calls[0])
        info.output_names = [port.names for port in converted.model.outputs]
        progress.enter(Stage.COMPILE)
        settings, key = self.settings(), converted.key
        if key:
            # With the inputs' sizes, since a model that has met other sizes can compute otherwise.
            tensors = [tensor for call in workload.calls for tensor in call.tensors]
            digest = key.digest + repr((self.device, settings, [tensor.shape for tensor in tensors])).encode()
            key = Key(digest, key.size + sum(tensor.nbytes for tensor in workload.calls[0].tensors))
        if (kept := compiled_models.take(key)) and self.reuse:
            info.reused.append(Stage.COMPILE)
        else:
            # The compiled model shares the weights of what was captured.
            kept = compile_model(converted.model, self.device, settings), captured
        if len(_candidates(self.device)) > 1:
            # Only now is it known which of them computes, and so how much rounding to allow.
            chosen = re.findall(r"[A-Z][\w.]*", str(kept[0].get_property("EXECUTION_DEVICES")))
            info.precision = _coarsest(chosen, self.precision) if chosen else info.precision

        def infer(request: Request, call: Call) -> Outputs:
            tensors = captured.feed(call)
            return arrange(request.infer([tensors[position] for position in converted.positions]), captured.layout)

        yield functools.partial(infer, Request(kept[0]))
        if key:
            # Intermediate values can be far larger than what the key counts.
            kept[0].release_memory()
            compiled_models.put(key, kept)

    def diagnose(self, error: BaseException) -> Diagnosis:
        return openvino_errors.diagnose(f"{type(error).__name__}: {error}")

    def script(self, captured: Snippet, workload: Workload) -> Snippet:
        unusual = any(tensor.is_complex() or tensor.dtype == torch.bfloat16 for tensor in workload.calls[0].tensors)
        code = _SCRIPT.render(captured=captured, config=self.settings(), device=repr(self.device), unusual=unusual)
        return Snippet(code, ("import openvino as ov",))

    def settings(self) -> dict[str, Any]:
        """The precision is pinned, because a CPU with bfloat16 would otherwise use it."""
        wanted = {
            # Quantising activations on the fly is an approximation that nobody asked for.
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
            # Several workers would all pin their threads to the same cores.
            "ENABLE_CPU_PINNING": False,
        }

        def supported(name: str) -> dict[str, Any]:
            # Each device gets a precision that it has: the NPU refuses f32.
            own = {"INFERENCE_PRECISION_HINT": _HINTS[precision_on(name, self.precision)]} | wanted
            return {key: value for key, value in own.items() if key in _property(name, "SUPPORTED_PROPERTIES")}

        each = {name: supported(name) for name in _candidates(self.device)}
        # BATCH has one device, hands its settings on to that, and refuses DEVICE_PROPERTIES.
        if self.device.partition(":")[0] not in _VIRTUAL or self.device.startswith("BATCH"):
            return next(iter(each.values()), {}) | dict(self.config)
        # AUTO would let the CPU answer while another device is compiling, or after it has failed.
        falls_back = self.device.startswith("AUTO") and len(each) > 1
        fallbacks = ("ENABLE_STARTUP_FALLBACK", "ENABLE_RUNTIME_FALLBACK") if falls_back else ()
        return {"DEVICE_PROPERTIES": each} | dict.fromkeys(fallbacks, False) | dict(self.config)


@functools.cache
def core() -> Any:
    import openvino

    return openvino.Core()


def precision_on(device: str, wanted: str) -> str:
    """What the device will really compute in. One that lacks a precision ignores the hint silently."""
    return _coarsest(_candidates(device), wanted)


def _coarsest(devices: Sequence[str], wanted: str) -> str:
    capabilities = [_property(name, "OPTIMIZATION_CAPABILITIES") for name in devices]
    used = [next((each for each in (wanted, *_HINTS) if each in listed), wanted) for listed in capabilities]
    return max(used, key=list(_HINTS).index, default=wanted)


def to_model(program: Any, **hints: Any) -> Any:
    import openvino

    return program if isinstance(program, openvino.Model) else openvino.convert_model(program, **hints)


def convert(captured: Captured, call: Call) -> _Converted:
    import openvino

    model, names = to_model(captured.program, **captured.hints), list(captured.names)
    positions = [names.index(min(port.names & set(names))) if names else n for n, port in enumerate(model.inputs)]
    positions = captured.bind(model) if captured.bind else positions
    if captured.static_shapes is not None:
        real = {n: at for n, at in enumerate(positions) if not captured.feed(call)[at].is_complex()}
        wanted = {n: openvino.PartialShape(list(captured.static_shapes[at])) for n, at in real.items()}
        if any(model.input(n).partial_shape != shape for n, shape in wanted.items()):
            model.reshape(wanted)
    return _Converted(model, positions, graph_key(model) if captured.cacheable else None)


def compile_model(model: Any, device: str, settings: dict[str, Any]) -> Any:
    return core().compile_model(model, device, settings)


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


def _to_openvino(tensor: torch.Tensor) -> Any:
    import openvino

    tensor = tensor.resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    result = openvino.Tensor(getattr(openvino.Type, TYPE_NAMES[tensor.dtype]), openvino.Shape(list(tensor.shape)))
    if tensor.numel():
        _bytes(result).view(tensor.dtype).view(tensor.shape).copy_(tensor)
    return result


def _from_openvino(tensor: Any) -> torch.Tensor:
    dtype = DTYPES[tensor.element_type.to_string()]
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


def _candidates(device: str) -> list[str]:
    """The devices that may do the computing."""
    return _physical(device) or list(core().available_devices)


@functools.cache
def _property(device: str, name: str) -> Any:
    with contextlib.suppress(RuntimeError):
        return core().get_property(device, name)
    return ""
