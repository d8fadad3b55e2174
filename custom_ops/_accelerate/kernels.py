"""What a recognised piece of a model computes, and the call of our kernels that takes its place.

Each checks its tensors at every call, and leaves those that it was not proved on to the model's own code.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from custom_ops import _activations, _native, _rows

RECIPE = "_custom_ops_recipe"
"""The attribute of a changed module that says what it calls."""

MODULES_OWN = frozenset(vars(nn.Module()))
"""The attributes that every module has. Its others are its settings."""

Keywords = tuple[tuple[str, Any], ...]

_PLAIN = (Tensor, nn.Parameter)
_FLOATS = (torch.bfloat16, torch.float16, torch.float32)


def _suit(x: Any, *others: Any) -> bool:
    if type(x) not in _PLAIN or x.dtype not in _FLOATS or x.is_nested or x.layout != torch.strided:
        return False
    device = x.device
    for each in others:
        if type(each) not in _PLAIN or each.dtype != x.dtype or each.is_nested or each.device != device:
            return False
    return device.type == _native.DEVICE


def _in_its_dtype(widens: bool, kernel: Callable[..., Any], x: Tensor, *arguments: Any, **keywords: Any) -> Any:
    """Autocast may have a rule for our operator where the model's code met none. Then the model's dtype holds."""
    if x.dtype == torch.float32 or not torch.is_autocast_enabled(_native.DEVICE):
        return kernel(x, *arguments, **keywords)
    if widens:
        return None
    with torch.autocast(_native.DEVICE, enabled=False):
        return kernel(x, *arguments, **keywords)


@dataclass(frozen=True)
class Activation:
    name: str
    parameters: tuple[float | str, ...]
    widens: bool = False
    """Whether the model's own code gives float32 under autocast."""

    def run(self, module: nn.Module | None, x: Any, mul: Any = None) -> Tensor | None:
        if not (_suit(x) if mul is None else _suit(x, mul) and mul.shape == x.shape):
            return None
        return _in_its_dtype(self.widens, getattr(_activations, self.name), x, *self.parameters, mul=mul)


@dataclass(frozen=True)
class Norm:
    name: str
    shape: tuple[int, ...] | None
    """None if it takes a last dimension of any size."""
    parameters: tuple[str, ...]
    """The names of its weight and its bias, as far as it has them."""
    eps: float
    weight_offset: float = 0.0
    ranks: tuple[int, ...] = ()
    """Of the inputs that it was proved on."""
    keeps_layout: bool = False
    """Whether the model's own code gives a result with the strides of its input. Ours is contiguous."""
    widens: bool = False

    def run(self, module: nn.Module, x: Any, add: Any = None) -> Any:
        parameters = [getattr(module, name) for name in self.parameters]
        if not _suit(x, *parameters) or x.dim() not in self.ranks:
            return None
        shape = self.shape or x.shape[-1:]
        if x.shape[-len(shape) :] != shape:
            return None
        if add is not None and not (_suit(x, add) and add.shape == x.shape and x.is_contiguous()):
            return None
        if self.keeps_layout and not x.is_contiguous() and not _is_in_order(x):
            # Heads and positions have changed places, as they often have where a query is normalized.
            if x.dim() < len(shape) + 2 or not _is_in_order(x.transpose(-len(shape) - 1, -len(shape) - 2)):
                return None
            result = self.run(module, x.transpose(-len(shape) - 1, -len(shape) - 2))
            return None if result is None else result.transpose(-len(shape) - 1, -len(shape) - 2)
        if self.name == "layer_norm":
            return _in_its_dtype(self.widens, _rows.layer_norm, x, shape, *parameters, eps=self.eps, add=add)
        return _in_its_dtype(
            self.widens, _rows.rms_norm, x, shape, *parameters, eps=self.eps, add=add, weight_offset=self.weight_offset
        )


def _is_in_order(x: Tensor) -> bool:
    return all(x.stride(d) >= x.stride(d + 1) for d in range(x.dim() - 1))


def _layer_of(callee: Any) -> Any:
    """What a child computes, unless it is no longer ours, or a hook has to see its call."""
    return getattr(callee, RECIPE, None) if isinstance(callee, nn.Module) and not _native.is_hooked(callee) else None


@dataclass(frozen=True)
class Gate:
    """`callee(x) * mul`"""

    activation: Activation
    function: Any = None
    """What was proved, unless the callee is a layer."""
    keywords: Keywords = ()

    @property
    def name(self) -> str:
        return f"{self.activation.name} with mul="

    def run(self, callee: Any, x: Any, mul: Any, mul_first: bool) -> Any:
        layer = self.activation if callee is self.function else _layer_of(callee)
        result = layer.run(None, x, mul) if isinstance(layer, Activation) and mul is not None else None
        if result is not None:
            return result
        return mul * callee(x, **dict(self.keywords)) if mul_first else callee(x, **dict(self.keywords)) * mul


@dataclass(frozen=True)
class Residual:
    """`callee(a + b)`, and that sum."""

    norm: str

    @property
    def name(self) -> str:
        return f"{self.norm} with add="

    def run(self, a: Any, b: Any, callee: Any) -> tuple[Any, Any]:
        layer = _layer_of(callee)
        both = layer.run(callee, a, b) if isinstance(layer, Norm) and b is not None else None
        if both is not None:
            return both
        total = a + b
        return callee(total), total


@dataclass(frozen=True)
class Rope:
    """`callee(query, key, cos, sin)`"""

    function: Any
    keywords: Keywords
    heads: int
    """Their dimension: 1, or 2 if the positions come first."""

    name = "rope"

    def run(self, callee: Any, query: Any, key: Any, cos: Any, sin: Any) -> Any:
        if callee is self.function and _suit(query, key, cos, sin) and query.dim() == key.dim() == 4:
            sizes = (query.shape[0], query.shape[3 - self.heads], query.shape[3])
            alike = sizes == (key.shape[0], key.shape[3 - self.heads], key.shape[3]) and cos.shape == sin.shape
            if alike and sizes[2] % 2 == 0 and cos.shape[1:] == sizes[1:] and cos.shape[0] in (1, sizes[0]):
                if self.heads == 2:
                    cos, sin = cos.unsqueeze(2), sin.unsqueeze(2)
                return _rows.rope(query, key, cos, sin)
        return callee(query, key, cos, sin, **dict(self.keywords))


Layer = Activation | Norm
Fusion = Gate | Residual | Rope
Recipe = Layer | tuple[Fusion | None, ...]
"""What a whole layer computes, or what each site of a `forward` does."""
