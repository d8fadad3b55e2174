"""From the arguments of `_test`, in either of its two forms, to the parts of a job."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from layer_tests.engine.backends.base import Backend
from layer_tests.engine.backends.registry import backend_of
from layer_tests.engine.backends.torch_compile import TorchCompile
from layer_tests.engine.devices import resolve
from layer_tests.engine.judge import Criteria
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import PRECISIONS
from layer_tests.support.names import choose, suggestion
from layer_tests.upstream import reporting
from layer_tests.upstream.captures import UpstreamCapture
from layer_tests.upstream.criteria import UpstreamCriteria

_REQUIRED = ("kind", "ie_device", "precision", "ir_version")
_POSITIONAL = ("infer_timeout", "dynamic_shapes")
_OPTIONS = (
    *("kwargs_to_prepare_input", "trace_model", "freeze_model", "use_convert_model", "use_mo_convert"),
    *("custom_eps", "quantized_ops", "quant_size", "dynamic_quantization_group_size"),
    *("fx_kind", "dynamic_shapes_for_export", "aot_autograd", "dynamic"),
)
# A short infer_timeout also ends a conversion that hangs, but must not end one that is merely slow.
_LEAST_SECONDS = 15.0


def _signature(*required: str) -> inspect.Signature:
    plain = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature(
        [
            *(inspect.Parameter(name, plain) for name in required),
            *(inspect.Parameter(name, plain, default=None) for name in _POSITIONAL),
            inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD),
        ]
    )


_FORMS = (_signature("model", "ref_net", *_REQUIRED), _signature("model", *_REQUIRED))


@dataclass(frozen=True)
class TestCall:
    workload: Workload
    capture: UpstreamCapture
    backend: Backend
    criteria: UpstreamCriteria
    our_criteria: Criteria
    custom_eps: float | None
    kinds: tuple[str, ...]
    fx_kinds: tuple[str, ...]
    old_signature: bool
    compare: bool
    infer_timeout: float
    timeout: float
    misspelt: tuple[str, ...]
    """A sentence for each unknown option."""


def read(test: Any, converter: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TestCall:
    """`converter` has the methods that convert. It is the test itself if that overrides any."""
    given = _bind(args, kwargs)
    options = given.get("options", {})
    misspelt = tuple(
        f"_test has no option {name!r}.{suggestion(name, [*_OPTIONS, *_POSITIONAL])}"
        for name in options
        if name not in _OPTIONS
    )
    for text in misspelt:
        warnings.warn(text, stacklevel=3)
    inputs = tuple(test._prepare_input(**options.get("kwargs_to_prepare_input") or {}))
    mode, precision = _mode(test, options), choose(given["precision"], PRECISIONS, "precision")
    quantum, (infer_timeout, timeout) = _quantum(options), _timeouts(given.get("infer_timeout"))
    criteria = UpstreamCriteria.of(mode, precision, options.get("custom_eps"), quantum)
    (device,), group_size = resolve([given["ie_device"]]), options.get("dynamic_quantization_group_size")
    config = {} if group_size is None else {"DYNAMIC_QUANTIZATION_GROUP_SIZE": str(group_size)}
    backend = backend_of(device)(device, precision, config)
    if mode == "compile" and backend.name == "openvino":
        aot_autograd, dynamic = bool(options.get("aot_autograd")), options.get("dynamic", False)
        backend = TorchCompile(device, precision, config, True, aot_autograd, dynamic, infer_timeout)
    return TestCall(
        Workload(given["model"], (Call(_as_tensors(inputs), {}),)),
        UpstreamCapture(
            mode,
            dynamic=bool(given.get("dynamic_shapes", True)),
            owner=converter,
            overridden=converter is test,
            seed=reporting.current.seed,
            freeze=bool(options.get("freeze_model", True)),
            use_convert_model=bool(options.get("use_convert_model")),
            export_shapes=options.get("dynamic_shapes_for_export"),
        ),
        backend,
        criteria,
        # A tie that rounds the other way moves an element by a whole quantum, and is no defect.
        Criteria() if quantum is None else Criteria(atol=criteria.atol),
        options.get("custom_eps"),
        _names(given["kind"]),
        _names(options.get("fx_kind")),
        old_signature="ref_net" in given,
        compare=not test.skip_framework,
        infer_timeout=infer_timeout,
        timeout=timeout,
        misspelt=misspelt,
    )


def _as_tensors(value: Any) -> Any:
    """What a list holds stays as it is."""
    if isinstance(value, tuple):
        return tuple(map(_as_tensors, value))
    if isinstance(value, dict):
        return {key: _as_tensors(item) for key, item in value.items()}
    return torch.from_numpy(np.array(value)) if isinstance(value, np.ndarray) else value


def _bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Six positional arguments fit both forms, but only one of them finds the device and the precision in place."""
    problem = "ie_device and precision must be names, such as 'CPU' and 'FP32'"
    for form in _FORMS:
        try:
            given = form.bind(*args, **kwargs).arguments
        except TypeError as error:
            problem = str(error)
            continue
        precision = given["precision"]
        if isinstance(given["ie_device"], str) and isinstance(precision, str) and not precision.isdigit():
            return given
    raise TypeError(f"_test takes (model, [ref_net,] kind, ie_device, precision, ir_version, …): {problem}")


def _mode(test: Any, options: Mapping[str, Any]) -> str:
    if test.use_torch_compile_backend():
        return "compile"
    if test.use_torch_export():
        return "export"
    return "trace" if options.get("trace_model") else "script"


def _names(kind: Any) -> tuple[str, ...]:
    return () if kind is None else (kind,) if isinstance(kind, str) else tuple(kind)


def _quantum(options: Mapping[str, Any]) -> float | None:
    if not options.get("quantized_ops"):
        return None
    if options.get("quant_size") is None:
        raise TypeError("quantized_ops needs quant_size, the distance between two quantised values")
    return float(np.asarray(options["quant_size"]).max())


def _timeouts(infer_timeout: float | None) -> tuple[float, float]:
    """For inference, and for each other stage."""
    if infer_timeout is None:
        return reporting.current.timeout, reporting.current.timeout
    if not infer_timeout > 0:
        raise ValueError(f"infer_timeout must be a positive number of seconds, not {infer_timeout}")
    return infer_timeout, max(infer_timeout, min(_LEAST_SECONDS, reporting.current.timeout))
