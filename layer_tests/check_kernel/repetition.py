"""A huge call that is made of copies of a small one, and whose outputs fold back into the small one's."""

from dataclasses import dataclass, replace

import torch

from layer_tests.inputs.outputs import Output, Outputs

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Fold:
    """Of one output."""

    shape: Shape
    """In the small call."""
    dim: int | None = None
    """Along which it repeats, if it does."""
    shared: bool = False
    """It is the gradient of a mean, so the copies share what the small call has."""


@dataclass(frozen=True)
class Repetition:
    sizes: tuple[int, ...]
    """Of the huge call, as in `KernelCase`."""
    times: int
    inputs: tuple[Shape, ...]
    """Their shapes in the huge call."""
    outputs: tuple[Fold, ...]

    @property
    def unjudged(self) -> frozenset[int]:
        return frozenset(at for at, fold in enumerate(self.outputs) if fold.dim is None)

    def folded(self, outputs: Outputs, highest: bool) -> Outputs:
        """For each element, the lowest or the highest of its copies. If both are right, so are all."""

        def small(output: Output, fold: Fold) -> torch.Tensor:
            tensor = output.tensor.detach()
            if fold.dim is None or tensor.shape != stretched(fold.shape, fold.dim, self.times):
                return tensor.new_empty(0)
            copies = tensor.unflatten(fold.dim, (self.times, -1))
            extreme = copies.amax(fold.dim) if highest else copies.amin(fold.dim)
            return extreme * self.times if fold.shared else extreme

        return tuple(replace(each, tensor=small(each, fold)) for each, fold in zip(outputs, self.outputs, strict=True))


def stretched(shape: Shape, dim: int, times: int) -> Shape:
    return (*shape[:dim], shape[dim] * times, *shape[dim + 1 :])


def tiled(tensor: torch.Tensor, shape: Shape) -> torch.Tensor:
    if tensor.shape == shape:
        return tensor
    return tensor.repeat([whole // part for whole, part in zip(shape, tensor.shape, strict=True)])
