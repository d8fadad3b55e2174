"""Each mode and option of `nncf.compress_weights` and `nncf.quantize`, as NNCF 3.4's own source lists them."""

import nncf
import numpy as np
from nncf import CompressWeightsMode as Mode
from nncf.quantization import advanced_parameters as advanced
from nncf.quantization.range_estimator import RangeEstimatorParametersSet as Ranges

_SIZED_BY_FORMAT = (Mode.INT8_SYM, Mode.INT8_ASYM, Mode.MXFP4, Mode.MXFP8_E4M3, Mode.NVFP4)


def weights(mode=Mode.INT4_SYM, data=False, more=None, **options):
    options = ({} if mode in _SIZED_BY_FORMAT else {"group_size": 32}) | options

    def recipe(model, examples, **overrides):
        settings = {"dataset": nncf.Dataset(examples), "subset_size": len(examples)} if data else {}
        settings |= {"advanced_parameters": nncf.AdvancedCompressionParameters(**more)} if more else {}
        return nncf.compress_weights(model, mode=mode, **settings, **options | overrides)

    return recipe


def activations(more=None, **options):
    def recipe(model, examples, **overrides):
        settings = {"advanced_parameters": nncf.AdvancedQuantizationParameters(**more)} if more else {}
        return nncf.quantize(
            model, nncf.Dataset(examples), subset_size=len(examples), **settings, **options | overrides
        )

    return recipe


_TRANSFORMER = {"model_type": nncf.ModelType.TRANSFORMER}
_FLOAT_ADAPTERS = {"lora_correction_params": nncf.AdvancedLoraCorrectionParameters(use_int8_adapters=False)}
_Quantiser = advanced.QuantizationParameters

WEIGHTS = {
    **{mode.value: weights(mode) for mode in Mode if "codebook" not in mode.value},
    "codebook": weights(Mode.CODEBOOK, more={"codebook": np.array([-8, -4, -2, -1, 0, 1, 2, 4, 8], np.int8)}),
    "adaptive_codebook": weights(Mode.ADAPTIVE_CODEBOOK, data=True),
    "per_channel": weights(group_size=-1),
    "all_layers": weights(all_layers=True),
    "adjusted_groups": weights(
        group_size=256, more={"group_size_fallback_mode": advanced.GroupSizeFallbackMode.ADJUST}
    ),
    **{f"backup_{each.value}": weights(ratio=0.5, backup_mode=each) for each in nncf.BackupMode},
    **{each.value: weights(data=True, ratio=0.5, sensitivity_metric=each) for each in nncf.SensitivityMetric},
    "awq": weights(data=True, awq=True),
    "awq_without_data": weights(awq=True),
    "awq_mixed": weights(Mode.INT4_ASYM, data=True, awq=True, ratio=0.5),
    "awq_beside_floats": weights(data=True, awq=True, ratio=0.5, backup_mode=nncf.BackupMode.NONE),
    "scale_estimation": weights(data=True, scale_estimation=True),
    "scale_estimation_per_channel": weights(Mode.NF4, data=True, scale_estimation=True, group_size=-1),
    "gptq": weights(data=True, gptq=True),
    "awq_scale_estimation_gptq": weights(Mode.INT4_ASYM, data=True, awq=True, scale_estimation=True, gptq=True),
    "lora": weights(data=True, lora_correction=True),
    "lora_float": weights(data=True, lora_correction=True, more=_FLOAT_ADAPTERS),
    "awq_lora": weights(data=True, awq=True, lora_correction=True),
}

ACTIVATIONS = {
    "quantize": activations(),
    "transformer": activations(**_TRANSFORMER),
    "mixed_preset": activations(preset=nncf.QuantizationPreset.MIXED),
    "full_bias_correction": activations(fast_bias_correction=False),
    "no_bias_correction": activations({"disable_bias_correction": True}),
    **{f"quantize_{each.value}": activations(mode=each) for each in nncf.QuantizationMode},
    "transformer_fp8": activations(mode=nncf.QuantizationMode.FP8_E4M3, **_TRANSFORMER),
    **{f"for_{name}": activations(target_device=nncf.TargetDevice(name)) for name in ("CPU", "CPU_SPR", "GPU", "NPU")},
    **{f"overflow_{each.value}": activations({"overflow_fix": each}) for each in advanced.OverflowFix},
    "quantised_outputs": activations({"quantize_outputs": True}),
    "channel_alignment": activations({"disable_channel_alignment": False}),
    "smoothed_convolutions": activations(
        {"smooth_quant_alphas": advanced.AdvancedSmoothQuantParameters(0.5, 0.5)}, **_TRANSFORMER
    ),
    "per_tensor_weights": activations(
        {"weights_quantization_params": _Quantiser(per_channel=False)}, target_device=nncf.TargetDevice.NPU
    ),
    "four_bit_weights": activations(
        {"weights_quantization_params": _Quantiser(num_bits=4)}, target_device=nncf.TargetDevice.NPU
    ),
    "asymmetric_weights": activations(
        {"weights_quantization_params": _Quantiser(mode="asymmetric"), "overflow_fix": advanced.OverflowFix.DISABLE},
        target_device=nncf.TargetDevice.NPU,
    ),
    "quantile_ranges": activations({"activations_range_estimator_params": Ranges.MEAN_QUANTILE}),
    "quantile_weights": activations({"weights_range_estimator_params": Ranges.MEAN_QUANTILE}),
    "unmerged_quantisers": activations(
        {"quantizer_propagation_rule": advanced.QuantizerPropagationRule.DO_NOT_MERGE_BRANCHES}
    ),
    "weights_left_as_floats": activations({"backend_params": {"compress_weights": False}}),
}

RECIPES = WEIGHTS | ACTIVATIONS
