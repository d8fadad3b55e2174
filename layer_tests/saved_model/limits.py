"""What is approximated in a model as it runs, and how much that may lose unless the user says otherwise."""

from layer_tests.engine.backends.base import RunInfo
from layer_tests.saved_model.contents import IrContents

OF_FP16_WEIGHTS, OF_SIXTEEN_BITS, OF_QUANTISATION = 0.01, 0.1, 0.5


def compression_of(contents: IrContents, info: RunInfo) -> tuple[str, ...]:
    """What is rounded to fewer bits than the device computes in: by the file, or by the device's settings."""
    on_the_fly = contents.quantised and info.settings.get("DYNAMIC_QUANTIZATION_GROUP_SIZE", "0") != "0"
    return (
        *(f"{name} weights" for name in (*contents.halves, *contents.quantised)),
        *["quantised activations"] * contents.activations,
        *["activations quantised on the fly"] * bool(on_the_fly),
        *(f"a KV cache in {name}" for name in sorted(_caches(contents, info))),
    )


def limit_of(contents: IrContents, info: RunInfo, computes_in_halves: bool) -> float | None:
    """The largest of those that apply. None if nothing is approximated."""
    caches = _caches(contents, info)
    if contents.quantised or contents.activations or caches - {"f16", "bf16"}:
        return OF_QUANTISATION
    if computes_in_halves or caches or "BF16" in contents.halves:
        return OF_SIXTEEN_BITS
    return OF_FP16_WEIGHTS if contents.halves or contents.is_chain else None


def _caches(contents: IrContents, info: RunInfo) -> set[str]:
    caches = {value for key, value in info.settings.items() if key.endswith("CACHE_PRECISION")}
    return caches - {"f32", "dynamic", info.settings.get("INFERENCE_PRECISION_HINT")} if contents.attends else set()
