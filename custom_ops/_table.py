"""The activations. Each one's kernels, operators, override and Python functions follow from its row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Activation:
    name: str
    """`use_custom_ops()` replaces aten's operator of this name, if there is one, and its backward pass."""
    functors: str
    """Of csrc/functors.h, apart by spaces. The first that covers a call's parameters serves it."""
    summary: str
    parameters: Mapping[str, float | tuple[str, ...]] = field(default_factory=dict)
    """The default of a number, or the words to choose from with the default first."""
    like: str | None = None
    """The function of `torch.nn.functional` that gives the second derivative, if it has another name."""
    keeps_result: Callable[..., bool] = lambda *parameters: False
    """Whether these parameters lead to a functor that declares kKeepsResult."""

    @property
    def defaults(self) -> dict[str, float | str]:
        return {name: each[0] if isinstance(each, tuple) else each for name, each in self.parameters.items()}


ACTIVATIONS = (
    Activation(
        "relu",
        "Relu LeakyRelu",
        "`torch.relu(src)`, or `leaky_relu` if the slope is not 0.",
        {"negative_slope": 0.0},
        like="leaky_relu",
        keeps_result=lambda slope: slope == 0,
    ),
    Activation("leaky_relu", "LeakyRelu", "`src * negative_slope` below zero, else `src`.", {"negative_slope": 0.01}),
    Activation("celu", "Celu CeluInDouble", "`alpha * expm1(src / alpha)` below zero, else `src`.", {"alpha": 1.0}),
    Activation("elu", "Elu", "`alpha * expm1(src)` below zero, else `src`.", {"alpha": 1.0}),
    Activation("gelu", "Gelu GeluTanh", "`src * Φ(src)`, or its form with tanh.", {"approximate": ("none", "tanh")}),
    Activation("silu", "Silu", "`src * sigmoid(src)`."),
    Activation("mish", "Mish", "`src * tanh(softplus(src))`."),
    Activation(
        "softplus",
        "Softplus",
        "`log1p(exp(beta * src)) / beta`, or `src` where `beta * src` exceeds the threshold.",
        {"beta": 1.0, "threshold": 20.0},
    ),
)
