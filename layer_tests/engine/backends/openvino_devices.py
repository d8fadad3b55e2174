"""OpenVINO's devices: the settings that they are given, and the precision in which they really compute."""

import contextlib
import functools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from layer_tests.options import DEFAULT

HINTS = {"FP32": "f32", "FP16": "f16", "BF16": "bf16"}
PRECISIONS = {hint: name for name, hint in HINTS.items()}
HINT, _ON_THE_FLY = "INFERENCE_PRECISION_HINT", "DYNAMIC_QUANTIZATION_GROUP_SIZE"
_CACHES = ("KV_CACHE_PRECISION", "KEY_CACHE_PRECISION", "VALUE_CACHE_PRECISION")
OF_PRECISION = (HINT, "EXECUTION_MODE_HINT")
ROUNDING = (*OF_PRECISION, _ON_THE_FLY, *_CACHES)
_VIRTUAL = ("AUTO", "HETERO", "MULTI", "BATCH")
_NESTED = "DEVICE_PROPERTIES"
_NOT_COMPUTING = ("Const", "Input", "Output", "Convert", "Reorder")


@functools.cache
def core() -> Any:
    import openvino

    return openvino.Core()


def physical(device: str) -> list[str]:
    """HETERO:GPU,CPU names two. AUTO alone names none."""
    first, _, rest = device.partition(":")
    return re.findall(r"(?<![-\w.(])[A-Z][\w.]*", rest) if first in _VIRTUAL else [device]


def candidates(device: str) -> list[str]:
    """The devices that may do the computing."""
    return physical(device) or list(core().available_devices)


@functools.cache
def property_of(device: str, name: str) -> Any:
    with contextlib.suppress(RuntimeError):
        return core().get_property(device, name)
    return ""


def settings(device: str, precision: str, config: Mapping[str, Any], stateful: bool) -> dict[str, Any]:
    """All that rounds is pinned: a CPU would use bfloat16 if it can, and quantise activations and the KV cache."""

    def supported(name: str) -> dict[str, Any]:
        # Each device gets a precision that it has: the NPU refuses f32.
        hint = HINTS[precision_on(name, precision)]
        pinned = {HINT: hint, _ON_THE_FLY: "0"} | ({_CACHES[0]: hint} if stateful else {})
        # Several workers would all pin their threads to the same cores.
        own = ({} if precision == DEFAULT else pinned) | {"ENABLE_CPU_PINNING": False}
        known = property_of(name, "SUPPORTED_PROPERTIES")
        return {key: value for key, value in own.items() if key in known}

    each = {name: supported(name) for name in candidates(device)}
    # BATCH has one device, hands its settings on to that, and refuses DEVICE_PROPERTIES.
    if device.partition(":")[0] not in _VIRTUAL or device.startswith("BATCH"):
        return next(iter(each.values()), {}) | dict(config)
    # A device's own properties win over general ones, so the user's general ones are put among them too.
    for name, own in each.items():
        known = property_of(name, "SUPPORTED_PROPERTIES")
        own |= {key: value for key, value in config.items() if key in (*own, *ROUNDING) and key in known}
    given = config.get(_NESTED, {})
    nested = {name: each.get(name, {}) | dict(given.get(name, {})) for name in {**each, **given}}
    # AUTO would let the CPU answer while another device is compiling, or after it has failed.
    falls_back = device.startswith("AUTO") and len(each) > 1
    fallbacks = ("ENABLE_STARTUP_FALLBACK", "ENABLE_RUNTIME_FALLBACK") if falls_back else ()
    return dict.fromkeys(fallbacks, False) | dict(config) | {_NESTED: nested}


def without(config: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """At any depth."""
    kept = {key: value for key, value in config.items() if key not in keys}
    return {key: without(value, keys) if isinstance(value, Mapping) else value for key, value in kept.items()}


def precision_on(device: str, wanted: str) -> str:
    """What the device will compute in. One that lacks a precision ignores the hint silently."""
    return _coarsest((_nearest(name, wanted) for name in candidates(device)), "FP32" if wanted == DEFAULT else wanted)


def precision_of(compiled: Any, device: str, wanted: str) -> str:
    """What a compiled model computes in. Of several devices, the coarsest counts."""
    hints = {name: PRECISIONS.get(own.get(HINT, "")) for name, own in _by_device(compiled, device, [HINT]).items()}
    # The hint reads "dynamic" where accuracy was asked for, and a GPU may name a type that it lacks.
    if all(hint and _nearest(name, hint) == hint for name, hint in hints.items()):
        return _coarsest(hints.values())
    with contextlib.suppress(RuntimeError):
        layers = [node.get_rt_info() for node in compiled.get_runtime_model().get_ops()]
        computing = (each for each in layers if each["layerType"].astype(str) not in _NOT_COMPUTING)
        return _coarsest(PRECISIONS.get(each["runtimePrecision"].astype(str).lower()) for each in computing)
    return _coarsest(_nearest(name, hint or wanted) for name, hint in hints.items())


def probe(device: str, given: Mapping[str, Any]) -> str:
    """The precision of a matrix product with these settings."""
    import openvino
    import openvino.opset13 as ops

    x = ops.parameter([16, 16], openvino.Type.f32)
    model = openvino.Model([ops.matmul(x, ops.constant(np.eye(16, dtype=np.float32) + 1), False, False)], [x])
    return precision_of(core().compile_model(model, device, dict(given)), device, DEFAULT)


def reported(compiled: Any, device: str, stateful: bool) -> dict[str, str]:
    """The properties that decide its rounding. Behind AUTO and its like, they are those of the devices that compute."""
    found: dict[str, str] = {}
    for own in _by_device(compiled, device, (HINT, _ON_THE_FLY, *_CACHES[: 3 * stateful])).values():
        found |= own
    # The halves of the cache matter only where they are not like the whole.
    return {key: text for key, text in found.items() if key not in _CACHES[1:] or text != found.get(_CACHES[0])}


def _by_device(compiled: Any, device: str, keys: Collection[str]) -> dict[str, dict[str, str]]:
    def asked(key: str) -> Any:
        with contextlib.suppress(RuntimeError):
            return compiled.get_property(key)
        return None

    nested = asked(_NESTED) or {}
    chosen = re.findall(r"[A-Z][\w.]*", str(asked("EXECUTION_DEVICES") or "")) or candidates(device)
    found = {name: {key: nested[name].get(key) if name in nested else asked(key) for key in keys} for name in chosen}
    return {
        name: {
            key: each.to_string() if hasattr(each, "to_string") else str(each)
            for key, each in own.items()
            if each is not None
        }
        for name, own in found.items()
    }


def _nearest(name: str, wanted: str) -> str:
    if wanted == DEFAULT:
        hint = property_of(name, HINT)
        wanted = PRECISIONS.get(hint.to_string() if hint else "", "FP32")
    listed = property_of(name, "OPTIMIZATION_CAPABILITIES")
    return next((each for each in (wanted, *HINTS) if each in listed), wanted)


def _coarsest(precisions: Iterable[str | None], default: str = "FP32") -> str:
    return max(filter(None, precisions), key=list(HINTS).index, default=default)
