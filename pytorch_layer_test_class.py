"""The name that OpenVINO's PyTorch layer tests import. docs/reference/upstream.md tells how it differs from theirs."""

from layer_tests.upstream.base import PytorchLayerTest, get_params, skip_check, skip_if_export, skip_if_fx
from layer_tests.upstream.nesting import flattenize, flattenize_inputs, flattenize_outputs
from layer_tests.upstream.seeding import SeededRandom

__all__ = [
    "PytorchLayerTest",
    "SeededRandom",
    "flattenize",
    "flattenize_inputs",
    "flattenize_outputs",
    "get_params",
    "skip_check",
    "skip_if_export",
    "skip_if_fx",
]
