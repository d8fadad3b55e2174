"""CUDA kernels for activations, norms, softmax, rope, add, fill and arange. They are built on first use."""

from custom_ops import _activations
from custom_ops._accelerate import accelerate
from custom_ops._activations import *  # noqa: F403  (three functions for each row of _table.py)
from custom_ops._api import arange, arange_, fill, fill_, vector_add, vector_add_
from custom_ops._build import BuildError, UnavailableError
from custom_ops._native import load
from custom_ops._override import Usage, use_custom_ops
from custom_ops._prepared import PreparedOp, prepare_arange, prepare_fill, prepare_vector_add
from custom_ops._rows import layer_norm, rms_norm, rope, softmax

__all__ = [
    "BuildError",
    "PreparedOp",
    "UnavailableError",
    "Usage",
    "accelerate",
    "arange",
    "arange_",
    "fill",
    "fill_",
    "layer_norm",
    "load",
    "prepare_arange",
    "prepare_fill",
    "prepare_vector_add",
    "rms_norm",
    "rope",
    "softmax",
    "use_custom_ops",
    "vector_add",
    "vector_add_",
]
__all__ += _activations.__all__
