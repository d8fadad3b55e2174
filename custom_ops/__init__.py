"""CUDA kernels for relu, leaky_relu, celu, add, fill and arange. They are built on first use, and cached."""

from custom_ops._api import (
    arange,
    arange_,
    celu,
    celu_,
    fill,
    fill_,
    leaky_relu,
    leaky_relu_,
    relu,
    relu_,
    vector_add,
    vector_add_,
)
from custom_ops._build import BuildError, UnavailableError
from custom_ops._native import load
from custom_ops._override import Usage, use_custom_ops
from custom_ops._prepared import (
    PreparedOp,
    prepare_arange,
    prepare_celu,
    prepare_fill,
    prepare_leaky_relu,
    prepare_relu,
    prepare_vector_add,
)

__all__ = [
    "BuildError",
    "PreparedOp",
    "UnavailableError",
    "Usage",
    "arange",
    "arange_",
    "celu",
    "celu_",
    "fill",
    "fill_",
    "leaky_relu",
    "leaky_relu_",
    "load",
    "prepare_arange",
    "prepare_celu",
    "prepare_fill",
    "prepare_leaky_relu",
    "prepare_relu",
    "prepare_vector_add",
    "relu",
    "relu_",
    "use_custom_ops",
    "vector_add",
    "vector_add_",
]
