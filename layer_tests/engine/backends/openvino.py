"""OpenVINO's devices: convert, compile and infer."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jinja2
import numpy as np
import torch

from layer_tests.engine import progress
from layer_tests.engine.backends import openvino_devices as devices
from layer_tests.engine.backends import openvino_errors
from layer_tests.engine.backends.base import Backend, Executable, RunInfo
from layer_tests.engine.backends.cache import Cache, Key, graph_key
from layer_tests.engine.backends.openvino_draws import with_same_draws
from layer_tests.engine.backends.sixteen_bits.rounding import simulated
from layer_tests.engine.capture import Capture, Captured, Snippet
from layer_tests.engine.capture.ir import SavedModel, Stepped
from layer_tests.engine.capture.openvino_types import DTYPES, TYPE_NAMES
from layer_tests.inputs.outputs import Outputs, arrange
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import DEFAULT, Options
from layer_tests.results.result import Diagnosis, Stage
from layer_tests.support.names import suggestion

_FED_BYTES = 16 << 20
_SCRIPT = jinja2.Template(
    """\
{% if captured.bare and captured.hints %}
ov.convert_model(program)  # It must also convert with no description of its inputs.
{% endif %}
converted = ov.convert_model(program{{ ", " if captured.hints else "" }}{{ captured.hints }})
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
    takes_draws = True

    @classmethod
    def needs(cls, device: str) -> list[str]:
        # Every installation has the CPU, and asking would load the other plugins.
        return [name for name in devices.physical(device) if name != "CPU"]

    @classmethod
    def devices(cls) -> dict[str, str]:
        found = {name: devices.property_of(name, "FULL_DEVICE_NAME") for name in devices.core().available_devices}
        # "GPU" and "GPU.0" are one device, and OpenVINO lists only one of the two names.
        return found | {name[:-2]: title for name, title in found.items() if name.endswith(".0")}

    @classmethod
    def of(cls, device: str, options: Options) -> Backend:
        # The config wins, so what it names is the precision that was asked for.
        hinted = devices.PRECISIONS.get(str(options.config.get(devices.HINT)).lower(), options.precision)
        return cls(device, options.precision if options.precision == DEFAULT else hinted, options.config)

    def exact(self) -> "OpenVino":
        """The same device with nothing rounded that need not be."""
        return replace(self, precision="FP32", config=devices.without(self.config, devices.ROUNDING))

    def split(self, default_load: bool) -> tuple[Backend, Backend | None]:
        shipped = replace(self, precision=DEFAULT) if default_load and self.precision == "FP32" else self
        ran = devices.probe(self.device, shipped.settings())
        if ran == "FP32" and self.precision in ("FP32", DEFAULT):
            return self, None
        # Whatever else is left to the device stays so, such as the type of a cache.
        config = devices.without(self.config, devices.OF_PRECISION)
        config |= {devices.HINT: "f32"} if self.precision == DEFAULT else {}
        exact = replace(self, precision=DEFAULT if self.precision == DEFAULT else "FP32", config=config)
        if devices.precision_on(self.device, "FP32") != "FP32":
            exact = OpenVino("CPU")
        is_real = shipped.precision in (ran, "FP32", DEFAULT)
        return exact, shipped if is_real else Predicted(self.device, self.precision)

    def edited(self, model: Any) -> Any:
        """The model that it compiles."""
        return model

    def compiled(self, model: Any, settings: dict[str, Any]) -> Any:
        return compile_model(model, self.device, settings)

    def describe_compiled(self, compiled: Any, stateful: bool, is_saved: bool, info: RunInfo) -> None:
        is_open = self.precision == DEFAULT or self.config
        if is_open or len(devices.candidates(self.device)) > 1:
            info.precision = devices.precision_of(compiled, self.device, self.precision)
        if is_open or is_saved:
            info.settings = devices.reported(compiled, self.device, stateful)

    def refusal(self) -> str:
        import openvino
        import openvino.opset13 as ops

        given = ops.parameter([1], openvino.Type.f32)
        model = openvino.Model([ops.relu(given)], [given])
        for key, value in self.config.items():
            try:
                self.compiled(model, {key: value})
            except RuntimeError as error:
                known = [
                    each
                    for name in devices.candidates(self.device)
                    for each in devices.property_of(name, "SUPPORTED_PROPERTIES")
                ]
                reason = (
                    openvino_errors.reason(str(error)) if key in known else f"It is unknown.{suggestion(key, known)}"
                )
                return f"{self.device} refuses {key}={value} in the config. {reason}"
        return ""

    def captures(self, options: Options) -> list[Capture]:
        return (
            [SavedModel("ir", path=str(options.ir), decode=options.decode)] if options.ir else super().captures(options)
        )

    def describe(self, info: RunInfo) -> None:
        import openvino

        title = (
            " + ".join(devices.property_of(name, "FULL_DEVICE_NAME") for name in devices.physical(self.device))
            or self.device
        )
        info.precision = devices.precision_on(self.device, self.precision)
        info.versions |= {"openvino": openvino.__version__.partition("-")[0], "device": title}

    @contextlib.contextmanager
    def build(self, captured: Captured, workload: Workload, info: RunInfo) -> Iterator[Executable]:
        progress.enter(Stage.CONVERT)
        converted = captured.converted = captured.converted or convert(captured, workload.calls[0])
        info.output_names = [port.names for port in converted.model.outputs]
        _describe_inputs(converted, captured, workload.calls[0], info)
        progress.enter(Stage.COMPILE)
        stateful = bool(converted.model.get_variables())
        settings, key = self.settings(stateful), converted.key
        if key:
            # With the inputs' sizes, since a model that has met other sizes can compute otherwise.
            tensors = [tensor for call in workload.calls for tensor in call.tensors]
            digest = key.digest + repr((self.device, self.precision, settings, [x.shape for x in tensors])).encode()
            key = Key(digest, key.size + sum(tensor.nbytes for tensor in workload.calls[0].tensors))
        if (kept := compiled_models.take(key)) and self.reuse:
            info.reused.append(Stage.COMPILE)
        else:
            # The compiled model shares the weights of what was captured.
            model = with_same_draws(converted.model) if workload.same_draws else converted.model
            kept = self.compiled(self.edited(model), settings), captured
        self.describe_compiled(kept[0], stateful, not captured.cacheable, info)
        others = [
            Request(self.compiled(self.edited(each), self.settings())).infer
            for each in (captured.others if isinstance(captured, Stepped) else ())
        ]
        inferences = itertools.count()

        def infer(request: Request, call: Call) -> Outputs:
            next(inferences)
            if isinstance(captured, Stepped) and captured.steps:
                request.reset()
                return arrange(captured.steps(request.infer, call, *others), ())
            tensors = captured.feed(call)
            return arrange(request.infer([tensors[position] for position in converted.positions]), captured.layout)

        yield functools.partial(infer, Request(kept[0]))
        # The key knows nothing of any further calls.
        if key and next(inferences) <= len(workload.calls):
            # Intermediate values can be far larger than what the key counts.
            kept[0].release_memory()
            compiled_models.put(key, kept)

    def diagnose(self, error: BaseException) -> Diagnosis:
        return openvino_errors.diagnose(f"{type(error).__name__}: {error}")

    def script(self, captured: Snippet, workload: Workload) -> Snippet:
        unusual = any(tensor.is_complex() or tensor.dtype == torch.bfloat16 for tensor in workload.calls[0].tensors)
        code = _SCRIPT.render(captured=captured, config=self.settings(), device=repr(self.device), unusual=unusual)
        return Snippet(code, ("import openvino as ov",))

    def settings(self, stateful: bool = False) -> dict[str, Any]:
        return devices.settings(self.device, self.precision, self.config, stateful)


class Predicted(OpenVino):
    """A precision that the device lacks. The CPU computes in FP32, and rounds wherever such a device would."""

    predicts = True

    def describe(self, info: RunInfo) -> None:
        super().describe(info)
        info.precision = self.precision

    def settings(self, stateful: bool = False) -> dict[str, Any]:
        return devices.settings("CPU", "FP32", {}, stateful)

    def edited(self, model: Any) -> Any:
        return simulated(model, self.precision)

    def compiled(self, model: Any, settings: dict[str, Any]) -> Any:
        return compile_model(model, "CPU", settings)

    def describe_compiled(self, compiled: Any, stateful: bool, is_saved: bool, info: RunInfo) -> None:
        """The CPU's settings tell nothing."""


def to_model(program: Any, **hints: Any) -> Any:
    import openvino

    return program if isinstance(program, openvino.Model) else openvino.convert_model(program, **hints)


def convert(captured: Captured, call: Call) -> _Converted:
    import openvino

    if captured.converts_bare and captured.hints:
        to_model(captured.program)
    model, names = to_model(captured.program, **captured.hints), list(captured.names)
    positions = [names.index(min(port.names & set(names))) if names else n for n, port in enumerate(model.inputs)]
    positions = captured.bind(model) if captured.bind else positions
    if captured.static_shapes is not None:
        real = {n: at for n, at in enumerate(positions) if not captured.feed(call)[at].is_complex()}
        wanted = {n: openvino.PartialShape(list(captured.static_shapes[at])) for n, at in real.items()}
        if any(model.input(n).partial_shape != shape for n, shape in wanted.items()):
            model.reshape(wanted)
    return _Converted(model, positions, graph_key(model) if captured.cacheable else None)


def _describe_inputs(converted: _Converted, captured: Captured, call: Call, info: RunInfo) -> None:
    if isinstance(captured, Stepped) or converted.model.get_variables():
        return
    tensors, fed = call.tensors, captured.feed(call)
    ports = zip(converted.positions, converted.model.inputs, strict=True)
    shapes = {id(fed[at]): port.partial_shape for at, port in ports if at < len(fed)}
    info.unfed, info.ranges = tuple(at for at, tensor in enumerate(tensors) if id(tensor) not in shapes), {}
    for at, tensor in enumerate(tensors):
        shape = shapes.get(id(tensor))
        sizes = list(shape) if shape is not None and shape.rank.is_static else []
        for dim, own in enumerate(tensor.shape):
            low, high = (sizes[dim].min_length, sizes[dim].max_length) if dim < len(sizes) else (0, -1)
            is_fixed = captured.static_shapes is not None
            info.ranges[at, dim] = (own, own) if is_fixed else (low, math.inf if high < 0 else high)


def compile_model(model: Any, device: str, settings: dict[str, Any]) -> Any:
    return devices.core().compile_model(model, device, settings)


class Request:
    def __init__(self, compiled: Any) -> None:
        self._compiled, self._request = compiled, compiled.create_infer_request()
        # OpenVINO can write a later result into an earlier input. Had that been freed, the heap would be corrupt.
        self._fed: list[Any] = []
        self._held = 0
        self._spare: dict[int, Any] = {}

    def reset(self) -> None:
        self._request.reset_state()

    def infer(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        reuses = self._held > _FED_BYTES
        for index, tensor in enumerate(tensors):
            fed = _to_openvino(tensor, self._memory(index, tensor.nbytes) if reuses and tensor.numel() else None)
            self._request.set_input_tensor(index, fed)
            if not reuses:
                self._fed.append(fed)
                self._held += tensor.nbytes + 256
        # With one thread, a synchronous infer swallows errors and returns stale output.
        self._request.start_async()
        self._request.wait()
        return [_from_openvino(tensor) for tensor in self._request.output_tensors]

    def _memory(self, index: int, size: int) -> Any:
        """A long run of inputs takes turns in one buffer for each port, so that memory does not grow with it."""
        if len(self._spare.get(index, ())) < size:
            self._spare[index] = np.empty(max(size, 2 * len(self._spare.get(index, ()))), np.uint8)
            self._fed.append(self._spare[index])
        return self._spare[index][:size]


def _to_openvino(tensor: torch.Tensor, memory: Any = None) -> Any:
    import openvino

    tensor = tensor.resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    kind, shape = getattr(openvino.Type, TYPE_NAMES[tensor.dtype]), openvino.Shape(list(tensor.shape))
    result = openvino.Tensor(kind, shape) if memory is None else openvino.Tensor(memory, shape, kind)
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
