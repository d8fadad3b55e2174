"""What approximation has cost: the relative error in norm, in each part of an output that has a scale of its own."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from layer_tests.engine.judge import boxes
from layer_tests.engine.judge.similarity import float_pairs, of_call, similarity
from layer_tests.engine.judge.structure import conform
from layer_tests.engine.judge.tolerance import MASK
from layer_tests.inputs.outputs import Output, Outputs

_RUN, _FEWEST, _MOST_ELEMENTS = 16, 4, 1 << 23
# Slices are a part of their own if the next larger one is this many times as large, and luck cannot explain that.
_GAP, _BY_LUCK = 4.0, 1e-6

# Training leaves a few channels at almost 0, such as 3 of MiniLM's 384. They hold nothing that could be lost.
_FEW, _DEAD = 0.05, 1e-5
# From this loss on, a detector may have given the same boxes in another order.
_REORDERED = 0.01


@dataclass(frozen=True, order=True)
class Loss:
    share: float = 0.0
    """It is infinite for another shape, and for NaN or infinity in other places."""
    place: str = ""
    """Such as "output 0, at index 4 of dimension 1"."""
    reshaped: bool = False


def loss_of(wanted: Outputs, got: Outputs, together: bool = False) -> Loss:
    """Of the worst part of the worst output. The steps of a language model count `together`."""
    if together or len(wanted) != len(got):
        return Loss(of_call(wanted, got, together)[0].error)
    in_order = _worst(wanted, got)
    if in_order.share < _REORDERED or (in_order.share == math.inf and not in_order.reshaped):
        return in_order
    if (matched := boxes.aligned(wanted, got)) is None:
        return in_order
    ours, theirs, missed = matched
    return min(
        in_order, max(Loss(_worst(ours, theirs).share, "the boxes that match"), Loss(missed, "the set of boxes"))
    )


def _worst(wanted: Outputs, got: Outputs) -> Loss:
    return max((loss for pair in float_pairs(wanted, got) for loss in _losses(*pair)), default=Loss())


def _losses(wanted: Output, got: Output) -> Iterator[Loss]:
    yield (whole := Loss(similarity(wanted, got).error, wanted.name, conform(wanted, got).shape != wanted.tensor.shape))
    eager = wanted.tensor
    if not (0 < whole.share < math.inf and eager.is_floating_point() and eager.numel() > _FEWEST):
        return
    other = conform(wanted, got)
    if eager.numel() > _MOST_ELEMENTS:
        longest, step = eager.shape.index(max(eager.shape)), eager.numel() // _MOST_ELEMENTS + 1 | 1
        eager, other = (x[(slice(None),) * longest + (slice(None, None, step),)] for x in (eager, other))
    counted = eager.abs().double() < min(MASK, torch.finfo(eager.dtype).max)
    eager, other = (x.double().where(counted, 0.0) for x in (eager, other))
    # The tail of some probabilities is no part, however small it is.
    if float(eager.min()) >= 0 and float(eager.max()) <= 1:
        return
    terms = torch.stack([eager.square(), (other - eager).square(), (eager != 0).double()])
    for dim, size in enumerate(eager.shape):
        if size > 1:
            sums = terms.reshape(3, -1, size, math.prod(eager.shape[dim + 1 :])).sum((1, 3))
            for share, members in _parts(sums, functools.partial(_distinct_share, eager, dim)):
                is_sampled = size != wanted.tensor.shape[dim]
                where = f"{_indices(members)} of dimension {dim}" if not is_sampled else f"some of dimension {dim}"
                yield Loss(share, f"{wanted.name}, at {where}")
    runs = terms.reshape(3, -1)[:, : eager.numel() // _RUN * _RUN]
    for share, _ in _parts(runs.reshape(3, -1, _RUN).sum(2)) if eager.numel() > _RUN else ():
        yield Loss(share, f"a part of {wanted.name}")


def _parts(sums: torch.Tensor, distinct: Callable[[], float] = lambda: 1.0) -> Iterator[tuple[float, torch.Tensor]]:
    """The loss and the slices of each part, from each slice's squares, squared errors and count of nonzeros."""
    (members,) = sums[2].nonzero(as_tuple=True)
    scales, order = (sums[0] / sums[2])[members].sqrt().sort()
    members, gaps = members[order], scales[1:] / scales[:-1]
    below = sums[2][members].cumsum(0)[:-1]
    # Among values of one scale, n of them lie g times below all others with a chance of about g^-n.
    below = below * distinct() if bool((gaps >= _GAP).any()) else below
    is_border = (gaps >= _GAP) & (below >= _FEWEST) & (below * gaps.log() >= -math.log(_BY_LUCK))
    borders = (is_border.nonzero().flatten() + 1).tolist()
    total = sums.sum(1).tolist()
    for part in members.tensor_split(borders) if borders else ():
        squares, errors, count = sums[:, part].sum(1).tolist()
        is_dead = count < _FEW * total[2] and squares / count < _DEAD**2 * min(1.0, total[0] / total[2])
        if count >= _FEWEST and not is_dead:
            yield math.sqrt(errors / squares), part


def _distinct_share(eager: torch.Tensor, dim: int) -> float:
    """Of the rows along `dim`. A value that is small by luck is no less so for being repeated, as in padding."""
    rows = eager.movedim(dim, -1) @ torch.linspace(1, 2, eager.shape[dim], dtype=eager.dtype)
    # Without the last bits, in which equal rows can differ.
    return (rows.float().view(torch.int32) >> 7).unique().numel() / rows.numel()


def _indices(members: torch.Tensor) -> str:
    first, last = int(members.min()), int(members.max())
    if first == last:
        return f"index {first}"
    return f"indices {first} to {last}" if last - first < len(members) else f"{len(members):,} indices"
