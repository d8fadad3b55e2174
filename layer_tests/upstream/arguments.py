"""From the arguments of `_test`, in either of its two forms, to a case and its setup."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from layer_tests.names import choose, suggestion
from layer_tests.options import PRECISIONS
from layer_tests.upstream import host
from layer_tests.upstream.base import PytorchLayerTest
from layer_tests.upstream.case import Case, Setup

_REQUIRED = ("kind", "ie_device", "precision", "ir_version")
_POSITIONAL = ("infer_timeout", "dynamic_shapes")
_OPTIONS = (
    *("kwargs_to_prepare_input", "trace_model", "freeze_model", "use_convert_model", "use_mo_convert"),
    *("custom_eps", "quantized_ops", "quant_size", "dynamic_quantization_group_size"),
    *("fx_kind", "dynamic_shapes_for_export", "aot_autograd", "dynamic"),
)
_HOOKS = ("convert_directly_via_frontend", "convert_via_mo", "_resolve_input_shape_dtype")
_OWN_HOOKS = {name: getattr(PytorchLayerTest, name) for name in _HOOKS}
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


def read(test: PytorchLayerTest, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[PytorchLayerTest, Case, Setup]:
    given = _bind(args, kwargs)
    options = given.get("options", {})
    misspelt = tuple(
        f"_test has no option {name!r}.{suggestion(name, [*_OPTIONS, *_POSITIONAL])}"
        for name in options
        if name not in _OPTIONS
    )
    for text in misspelt:
        warnings.warn(text, stacklevel=3)
    # The test object travels to the worker only if it has to: its class holds every parameter of every test.
    overridden = any(getattr(getattr(test, name), "__func__", None) is not own for name, own in _OWN_HOOKS.items())
    owner = test if overridden else PytorchLayerTest()
    case = Case(
        model=given["model"],
        inputs=tuple(test._prepare_input(**options.get("kwargs_to_prepare_input") or {})),
        convert=owner.convert_via_mo if options.get("use_convert_model") else owner.convert_directly_via_frontend,
        resolve=owner._resolve_input_shape_dtype,
        export_shapes=options.get("dynamic_shapes_for_export"),
    )
    group_size = options.get("dynamic_quantization_group_size")
    infer_timeout, timeout = _timeouts(given.get("infer_timeout"))
    setup = Setup(
        mode=_mode(test, options),
        device=given["ie_device"],
        precision=choose(given["precision"], PRECISIONS, "precision"),
        kinds=_names(given["kind"]),
        fx_kinds=_names(options.get("fx_kind")),
        old_signature="ref_net" in given,
        dynamic_shapes=bool(given.get("dynamic_shapes", True)),
        freeze=bool(options.get("freeze_model", True)),
        custom_eps=options.get("custom_eps"),
        quantum=_quantum(options),
        config={} if group_size is None else {"DYNAMIC_QUANTIZATION_GROUP_SIZE": str(group_size)},
        aot_autograd=bool(options.get("aot_autograd")),
        dynamic_compile=options.get("dynamic", False),
        compare=not test.skip_framework,
        overridden=overridden,
        infer_timeout=infer_timeout,
        timeout=timeout,
        seed=host.current.seed,
        misspelt=misspelt,
    )
    return test, case, setup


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


def _mode(test: PytorchLayerTest, options: Mapping[str, Any]) -> str:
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
        return host.current.timeout, host.current.timeout
    if not infer_timeout > 0:
        raise ValueError(f"infer_timeout must be a positive number of seconds, not {infer_timeout}")
    return infer_timeout, max(infer_timeout, min(_LEAST_SECONDS, host.current.timeout))
