# Written from _table.py by `python -m custom_ops stubs`, for editors and type checkers.
# fmt: off
from typing import Literal

from torch import Tensor

from custom_ops._prepared import PreparedOp

__all__ = [
    "celu",
    "celu_",
    "elu",
    "elu_",
    "gelu",
    "gelu_",
    "leaky_relu",
    "leaky_relu_",
    "mish",
    "mish_",
    "prepare_celu",
    "prepare_elu",
    "prepare_gelu",
    "prepare_leaky_relu",
    "prepare_mish",
    "prepare_relu",
    "prepare_silu",
    "prepare_softplus",
    "relu",
    "relu_",
    "silu",
    "silu_",
    "softplus",
    "softplus_",
]

def relu(
    src: Tensor,
    negative_slope: float = 0.0,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """`torch.relu(src)`, or `leaky_relu` if the slope is not 0.

    `add` and `mul` broadcast to `src`, and give `relu(src + add) * mul`.
    """

def relu_(
    out: Tensor,
    src: Tensor,
    negative_slope: float = 0.0,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """Writes `relu(src)` into `out`, and returns that. `src` may be `out`, or broadcast to it."""

def prepare_relu(
    out: Tensor,
    src: Tensor,
    negative_slope: float = 0.0,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> PreparedOp:
    """Binds `relu_`."""

def leaky_relu(
    src: Tensor,
    negative_slope: float = 0.01,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """`src * negative_slope` below zero, else `src`.

    `add` and `mul` broadcast to `src`, and give `leaky_relu(src + add) * mul`.
    """

def leaky_relu_(
    out: Tensor,
    src: Tensor,
    negative_slope: float = 0.01,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """Writes `leaky_relu(src)` into `out`, and returns that. `src` may be `out`, or broadcast to it."""

def prepare_leaky_relu(
    out: Tensor,
    src: Tensor,
    negative_slope: float = 0.01,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> PreparedOp:
    """Binds `leaky_relu_`."""

def celu(
    src: Tensor,
    alpha: float = 1.0,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """`alpha * expm1(src / alpha)` below zero, else `src`.

    `add` and `mul` broadcast to `src`, and give `celu(src + add) * mul`.
    """

def celu_(
    out: Tensor,
    src: Tensor,
    alpha: float = 1.0,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """Writes `celu(src)` into `out`, and returns that. `src` may be `out`, or broadcast to it."""

def prepare_celu(
    out: Tensor,
    src: Tensor,
    alpha: float = 1.0,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> PreparedOp:
    """Binds `celu_`."""

def elu(
    src: Tensor,
    alpha: float = 1.0,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """`alpha * expm1(src)` below zero, else `src`.

    `add` and `mul` broadcast to `src`, and give `elu(src + add) * mul`.
    """

def elu_(
    out: Tensor,
    src: Tensor,
    alpha: float = 1.0,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """Writes `elu(src)` into `out`, and returns that. `src` may be `out`, or broadcast to it."""

def prepare_elu(
    out: Tensor,
    src: Tensor,
    alpha: float = 1.0,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> PreparedOp:
    """Binds `elu_`."""

def gelu(
    src: Tensor,
    approximate: Literal["none", "tanh"] = "none",
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """`src * Φ(src)`, or its form with tanh.

    `add` and `mul` broadcast to `src`, and give `gelu(src + add) * mul`.
    """

def gelu_(
    out: Tensor,
    src: Tensor,
    approximate: Literal["none", "tanh"] = "none",
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """Writes `gelu(src)` into `out`, and returns that. `src` may be `out`, or broadcast to it."""

def prepare_gelu(
    out: Tensor,
    src: Tensor,
    approximate: Literal["none", "tanh"] = "none",
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> PreparedOp:
    """Binds `gelu_`."""

def silu(
    src: Tensor,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """`src * sigmoid(src)`.

    `add` and `mul` broadcast to `src`, and give `silu(src + add) * mul`.
    """

def silu_(
    out: Tensor,
    src: Tensor,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """Writes `silu(src)` into `out`, and returns that. `src` may be `out`, or broadcast to it."""

def prepare_silu(
    out: Tensor,
    src: Tensor,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> PreparedOp:
    """Binds `silu_`."""

def mish(
    src: Tensor,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """`src * tanh(softplus(src))`.

    `add` and `mul` broadcast to `src`, and give `mish(src + add) * mul`.
    """

def mish_(
    out: Tensor,
    src: Tensor,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """Writes `mish(src)` into `out`, and returns that. `src` may be `out`, or broadcast to it."""

def prepare_mish(
    out: Tensor,
    src: Tensor,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> PreparedOp:
    """Binds `mish_`."""

def softplus(
    src: Tensor,
    beta: float = 1.0,
    threshold: float = 20.0,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """`log1p(exp(beta * src)) / beta`, or `src` where `beta * src` exceeds the threshold.

    `add` and `mul` broadcast to `src`, and give `softplus(src + add) * mul`.
    """

def softplus_(
    out: Tensor,
    src: Tensor,
    beta: float = 1.0,
    threshold: float = 20.0,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> Tensor:
    """Writes `softplus(src)` into `out`, and returns that. `src` may be `out`, or broadcast to it."""

def prepare_softplus(
    out: Tensor,
    src: Tensor,
    beta: float = 1.0,
    threshold: float = 20.0,
    backend: str = "nvidia",
    *,
    add: Tensor | None = None,
    mul: Tensor | None = None,
) -> PreparedOp:
    """Binds `softplus_`."""
