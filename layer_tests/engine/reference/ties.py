"""Operations that have several right results: which of equal elements is chosen, and in which order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.engine.judge import Criteria, Expected, judge
from layer_tests.inputs.outputs import Output
from layer_tests.support.torch_private import DispatchMode, op_name

# Where the dimension is among each one's arguments. max, min and argmax are not here: they promise the first index.
_DIMENSION_AT = {"topk": 2, "kthvalue": 2, "sort": 1, "median": 1, "nanmedian": 1, "mode": 1, "cummax": 1, "cummin": 1}
_POOLED = {f"{kind}max_pool{n}d{end}": n for n in (2, 3) for kind, end in (("", "_with_indices"), ("adaptive_", ""))}
CHOOSING = frozenset(f"aten::{name}" for name in (*_DIMENSION_AT, *_POOLED))


@dataclass(frozen=True)
class TieChoice:
    """One call of such an operation, in a form where `source.gather(dim, indices)` gives `values`."""

    name: str
    source: torch.Tensor
    dim: int
    values: torch.Tensor
    indices: torch.Tensor
    ordered: bool
    again: Callable[[torch.Tensor], torch.Tensor]
    """The indices for another source."""

    def allows(self, indices: torch.Tensor, criteria: Criteria) -> bool:
        if not bool(((indices >= 0) & (indices < self.source.shape[self.dim])).all()):
            return False
        if self.name in ("topk", "sort") and bool((indices.sort(self.dim).values.diff(dim=self.dim) == 0).any()):
            return False
        sides = (self.values, self.source.gather(self.dim, indices))
        wanted, got = (Output((), each if self.ordered else each.sort(self.dim).values) for each in sides)
        # Elements that rounding alone tells apart are as good as equal.
        return not judge([Expected(wanted)], (got,), Criteria(criteria.precision), ("", "")).status.failed


class Choosing(DispatchMode):
    """Lets `choose` replace the indices of each such operation. The values follow from them."""

    def __init__(self, choose: Callable[[int, TieChoice], torch.Tensor | None]) -> None:
        super().__init__()
        self._choose = choose
        self.choices: list[TieChoice] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        is_free = op_name(op) in CHOOSING and isinstance(result, tuple) and not kwargs.get("stable")
        if not (is_free and args[0].dim() and result[0].numel()) or "values" in kwargs:
            return result
        choice = _choice(op, args, kwargs, result)
        self.choices.append(choice)
        if (indices := self._choose(len(self.choices) - 1, choice)) is None:
            return result
        return choice.source.gather(choice.dim, indices).view(result[0].shape), indices.reshape(result[1].shape)


def as_the_device_chose(
    choice: TieChoice, eager: Sequence[torch.Tensor], got: Sequence[torch.Tensor], criteria: Criteria
) -> torch.Tensor | None:
    """The device's indices, if the outputs show them. Eager's stand in for those that are no right result."""

    def shown(part: torch.Tensor) -> torch.Tensor | None:
        pairs = (two for two in zip(eager, got, strict=True) if two[0].numel() == two[1].numel() == part.numel())
        same = (two for two in pairs if torch.equal(two[0].flatten().double(), part.flatten().double()))
        return next((theirs.reshape(part.shape) for _, theirs in same), None)

    indices = shown(choice.indices)
    if indices is None and not choice.ordered and (values := shown(choice.values)) is not None:
        by_size = choice.indices.gather(choice.dim, choice.values.argsort(dim=choice.dim))
        indices = by_size.gather(choice.dim, values.argsort(dim=choice.dim).argsort(dim=choice.dim))
    if indices is None:
        return None
    return indices.long() if choice.allows(indices.long(), criteria) else choice.indices


def at_random(choice: TieChoice, seed: int) -> torch.Tensor | None:
    """Another right choice, from the source in another order. Seed 0 reverses it."""
    if choice.name not in _DIMENSION_AT or choice.name.startswith("cum"):
        return None

    def order(size: int) -> torch.Tensor:
        generator = torch.Generator().manual_seed(seed)
        return (torch.randperm(size, generator=generator) if seed else torch.arange(size).flip(0)).to(choice.indices)

    shuffled = order(choice.source.shape[choice.dim])
    indices = shuffled[choice.again(choice.source.index_select(choice.dim, shuffled))]
    return indices if choice.ordered else indices.index_select(choice.dim, order(indices.shape[choice.dim]))


def _choice(op: Any, args: Any, kwargs: dict[str, Any], result: tuple[torch.Tensor, ...]) -> TieChoice:
    name, source = str(op_name(op)).removeprefix("aten::"), args[0]
    if name in _POOLED:
        source, dim, parts = source.flatten(-_POOLED[name]), -1, [each.flatten(-_POOLED[name]) for each in result]
    else:
        dim = args[_DIMENSION_AT[name]] if _DIMENSION_AT[name] < len(args) else kwargs.get("dim", -1)
        parts = [each if each.dim() == source.dim() else each.unsqueeze(dim) for each in result]
    values, indices = (each.clone() for each in parts)
    ordered = name != "topk" or (args[4] if len(args) > 4 else kwargs.get("sorted", True))
    return TieChoice(
        name, source.clone(), dim, values, indices, ordered, lambda x: op(x, *args[1:], **kwargs)[1].view(indices.shape)
    )
