"""How far outputs are from eager's as a whole. These are measures, and no rule for single elements."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass

import torch

from layer_tests.engine.judge.structure import conform
from layer_tests.engine.judge.tolerance import MASK, chunks, flat
from layer_tests.inputs.outputs import Output, Outputs

_HALF_END = torch.finfo(torch.float16).max
_LARGEST = 1e300


@dataclass(frozen=True)
class Similarity:
    """Sums, so that those of parts add up. For integers, each element that differs counts as much as it is."""

    eager: float = 0.0
    got: float = 0.0
    apart: float = 0.0
    rows: int = 0
    rows_agreeing: int = 0

    def __add__(self, other: "Similarity") -> "Similarity":
        return Similarity(*(one + two for one, two in zip(astuple(self), astuple(other), strict=True)))

    @property
    def error(self) -> float:
        """|got − eager| / |eager|. It is infinite for another shape, and for NaN or infinity in other places."""
        if self.apart in (0, math.inf):
            return self.apart
        return min(math.sqrt(self.apart / self.eager), _LARGEST) if self.eager else 1.0

    @property
    def cosine(self) -> float | None:
        if not (self.eager and self.got and math.isfinite(self.apart + self.eager + self.got)):
            return None
        return max(-1.0, min(1.0, (self.eager + self.got - self.apart) / (2 * math.sqrt(self.eager * self.got))))

    @property
    def top1(self) -> float | None:
        return self.rows_agreeing / self.rows if self.rows else None


def similarity(wanted: Output, got: Output) -> Similarity:
    tensor = conform(wanted, got)
    if (tensor.shape, tensor.is_complex()) != (wanted.tensor.shape, wanted.tensor.is_complex()):
        return Similarity(apart=math.inf)
    eager, other = flat(wanted.tensor), flat(tensor)
    if not eager.is_floating_point():
        return Similarity(len(eager), 0.0, int((eager != other).sum()) ** 2 / max(len(eager), 1))
    total = sum((_sums(eager[part].double(), other[part].double()) for part in chunks(len(eager))), Similarity())
    if not (_holds_scores(wanted) and len(eager)):
        return total
    agreeing = wanted.tensor.argmax(-1) == tensor.argmax(-1)
    return total + Similarity(rows=agreeing.numel(), rows_agreeing=int(agreeing.sum()))


def of_call(wanted: Outputs, got: Outputs, together: bool = False) -> tuple[Similarity, float | None]:
    """That of the worst output, or of all `together`, and the lowest top-1 agreement."""
    if len(wanted) != len(got):
        return Similarity(apart=math.inf), None
    found = [similarity(*pair) for pair in float_pairs(wanted, got)]
    found = [sum(found, Similarity())] if together else found
    tops = [each.top1 for each in found if each.top1 is not None]
    return max(found, key=lambda each: each.error, default=Similarity()), min(tops, default=None)


def float_pairs(wanted: Outputs, got: Outputs) -> list[tuple[Output, Output]]:
    """One index that a near tie has moved is no measure of floats that are there too. Without floats, all count."""
    pairs = list(zip(wanted, got, strict=True))
    return [pair for pair in pairs if flat(pair[0].tensor[..., None][..., :0]).is_floating_point()] or pairs


def worst_error(wanted: Iterable[Outputs], got: Iterable[Outputs], together: bool = False) -> float:
    return max(of_call(*pair, together)[0].error for pair in zip(wanted, got, strict=True))


def _sums(left: torch.Tensor, right: torch.Tensor) -> Similarity:
    sums = [float(each @ each) for each in (left, right, right - left)]
    if sums[0] < MASK and math.isfinite(sum(sums)):
        return Similarity(sums[0], sums[1], sums[2])
    # A mask such as the lowest float32 is still one where FP16 has cut it short.
    masks = (left.abs() >= MASK) & (right * left.sign() >= _HALF_END) & (left.isfinite() == right.isfinite())
    counted = ~(masks | (left.isnan() & right.isnan()))
    left, right = left[counted], right[counted]
    if not bool(left.isfinite().all() and right.isfinite().all()):
        return Similarity(apart=math.inf)
    sums = [min(float(each @ each), _LARGEST) for each in (left, right, right - left)]
    return Similarity(sums[0], sums[1], sums[2])


def _holds_scores(output: Output) -> bool:
    """A row of classes for each example, or logits by their name."""
    named = any(word in str(output.place).lower() for word in ("logit", "score", "prob"))
    tensor = output.tensor
    unnamed = tensor.dim() == 2 and not any(word in str(output.place) for word in ("embed", "pooler", "hidden"))
    return tensor.is_floating_point() and tensor.dim() > 0 and tensor.shape[-1] > 1 and (named or unnamed)
