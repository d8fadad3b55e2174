"""A constant that is stored in few bits, against its source. Nothing here knows how its values were chosen."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import torch

HALF_END = torch.finfo(torch.float16).max
_TINY = 1e-30
# In multiples of the error of rounding to the nearest level. GPTQ and its like add to that, to spare the outputs.
_ALONE, _ABOVE_NEIGHBOURS, _MOST_OF_NEIGHBOURS, _OF_ONE_ROW = 2.5, 1.7, 2.0, 3.0
_ON_INPUTS, _BEYOND_TUNING = 1.25, 10.0
_OF_BIAS, _STRAYS = 4.0, 0.05
_RESEMBLING = 0.5


@dataclass(frozen=True)
class Rounded:
    value: torch.Tensor
    half_step: torch.Tensor
    """How far each element can be from a number that it is the nearest level to."""
    saturated: torch.Tensor | None = None
    """1 where it is the highest level, and -1 where it is the lowest."""
    groups: tuple[torch.Size, torch.Size] | None = None
    """The shapes of its codes and of their scales."""

    def error(self, source: torch.Tensor) -> torch.Tensor:
        """Without what lies past the last level, since a recipe may choose to cut that off."""
        error = self.value - source
        return error if self.saturated is None else error.masked_fill_(error * self.saturated < -self.half_step, 0)

    @property
    def variance(self) -> torch.Tensor:
        return self.half_step.square().div_(3)


@dataclass(frozen=True)
class Misfit:
    """The error of a quantised weight, over inputs of every direction."""

    error: float = 0.0
    explained: float = 0.0
    """What its format explains. Both are relative to the source, in norm."""
    row: int = 0
    of_row: float = 0.0
    """The largest ratio of the two in one output channel, which is `row`."""
    gain: float = 0.0
    """Above 1, its channels are scaled by more than rounding does."""
    strays: float = 0.0
    """The share of its values that are not the level nearest to their source."""
    misscaled: bool = False
    """With other scales, most of those would be."""

    @property
    def ratio(self) -> float:
        return self.error / max(self.explained, _TINY)

    @property
    def is_plain(self) -> bool:
        """It is no more than rounding to the nearest level gives."""
        return self.ratio < 1.05 and self.of_row < 1.5 and self.gain < 0.5 and not self.misscaled

    def excess(self, neighbours: Sequence["Misfit"] = ()) -> float:
        """Above 1, neither its format nor the other layers in that format explain it."""
        if self.misscaled and len(neighbours) > 1 and self.strays > 4 * statistics.median(n.strays for n in neighbours):
            return math.inf
        limit = _limit(neighbours)
        return max(self.ratio / limit, self.of_row / (_OF_ONE_ROW * limit), self.gain)

    def shows_in(self, errors: torch.Tensor, variances: torch.Tensor) -> bool:
        """From the layer's errors on real inputs and those that its format explains, with a column for each channel.

        A weight that was tuned to such inputs is no worse there than one that was merely rounded.
        """
        if self.misscaled or max(self.ratio, self.of_row / _OF_ONE_ROW) > _BEYOND_TUNING:
            return True
        squares, explained = errors.square().sum(0), variances.sum(0)
        in_row = self.of_row > _OF_ONE_ROW * _ABOVE_NEIGHBOURS and self.row < len(squares)
        in_row = in_row and bool(squares[self.row] > (_OF_ONE_ROW * _ON_INPUTS) ** 2 * explained[self.row])
        return in_row or not bool(squares.sum() <= _ON_INPUTS**2 * explained.sum())


def _limit(neighbours: Sequence[Misfit]) -> float:
    if len(neighbours) < 2:
        return _ALONE
    return _ABOVE_NEIGHBOURS * min(max(statistics.median(each.ratio for each in neighbours), 1.0), _MOST_OF_NEIGHBOURS)


def misfit(source: torch.Tensor, stored: Rounded, summed: Sequence[int]) -> Misfit:
    """The layer sums over the dimensions `summed`."""
    error = stored.error(source)

    def rows(terms: torch.Tensor) -> torch.Tensor:
        return (terms.sum(list(summed)) if summed else terms.sum()).flatten().double()

    squares, signal, along, noise = map(rows, (error.square(), source.square(), error * source, stored.variance))
    if not math.isfinite(float(squares.sum() + noise.sum())):
        return Misfit(math.inf, 1.0, 0, math.inf)
    whole = max(float(signal.sum()), _TINY)
    # Channels that training has left at almost 0 hold nothing that could be wrong.
    of_rows = (squares / (noise + 0.01 * noise.median() + 1e-10 * signal.mean() + _TINY)).sqrt()
    coarseness = (noise / (signal + _TINY)).sqrt()
    # Where one value outweighs its channel, the rounding of that alone looks like a scale.
    by_chance = rows(stored.variance * source.square()).sqrt() / (signal + _TINY)
    # Coarse rounding takes small values to 0, and so shrinks a channel.
    allowed = coarseness * (0.5 + coarseness * (along < 0)) + 2 * by_chance + 1e-3
    gain = float((along / (signal + _TINY) / allowed).square().clamp(max=9).mean().sqrt())
    error_share, explained = (math.sqrt(float(each.sum()) / whole) for each in (squares, noise))
    strays = _strays(error, stored)
    misscaled = strays > _STRAYS and _strays(stored.error(source * _group_gains(source, stored)), stored) < strays / 2
    return Misfit(error_share, explained, int(of_rows.argmax()), float(of_rows.max()), gain, strays, misscaled)


def _strays(error: torch.Tensor, stored: Rounded) -> float:
    return int((error.abs() > 1.1 * stored.half_step).count_nonzero()) / error.numel()


def _group_gains(source: torch.Tensor, stored: Rounded) -> torch.Tensor:
    """For each element, by how much the values that share its scale are larger than their source."""
    # A few values fit some scale by chance.
    if stored.groups is None or stored.groups[0].numel() < 16 * stored.groups[1].numel():
        return torch.ones(())
    codes, scales = stored.groups
    along, signal = ((source * each).reshape(codes).sum_to_size(scales) for each in (stored.value, source))
    return (along / (signal + _TINY)).expand(codes).reshape(source.shape)


def factor_of(source: torch.Tensor, stored: Rounded, summed: Sequence[int]) -> torch.Tensor:
    """What each slice of the source was multiplied by, as far as the stored values tell. It is 1 where they do not."""
    weighted = source / stored.half_step.clamp(min=1e-12).square()
    found = (weighted * stored.value).sum(list(summed), keepdim=True) / (weighted * source).sum(
        list(summed), keepdim=True
    )
    return found.where(found.isfinite() & (found.abs() > 1e-6), 1.0)


def nearest_multiple(candidates: Sequence[torch.Tensor], estimate: torch.Tensor) -> torch.Tensor:
    """The one whose elements are most nearly in the ratios of a rough estimate's. A near tie goes to the first."""

    def spread(candidate: torch.Tensor) -> float:
        powers = (candidate / estimate).abs().log()
        return float((powers - powers.nanmedian()).abs().nanmedian().nan_to_num(math.inf))

    best = min(candidates, key=spread)
    return best if spread(best) < spread(candidates[0]) / 2 else candidates[0]


def resembling(candidates: torch.Tensor, value: torch.Tensor) -> list[bool]:
    """For each row of `candidates`. Their signs tell it too, which no positive factor changes."""
    alike = torch.cosine_similarity(candidates, value[None], eps=_TINY) > _RESEMBLING
    signs = (candidates.sign() * value.sign()).sum(1)
    return list((alike | ((signs > 0.8 * value.count_nonzero()) & (signs >= 32))).tolist())


def are_multiples(rows: torch.Tensor, others: torch.Tensor) -> bool:
    return float(torch.cosine_similarity(rows, others, eps=_TINY).abs().median()) > 0.98


def row_factors(source: torch.Tensor, value: torch.Tensor, summed: Sequence[int]) -> torch.Tensor | None:
    """Of a float weight whose output channels are different multiples of its source's. None for any other."""
    factor = factor_of(source, Rounded(value, torch.ones(())), summed)
    is_multiple = (value - source * factor).norm() <= 0.01 * value.norm()
    return factor if is_multiple and factor.std() > 1e-3 * factor.abs().mean() else None


def apart(source: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """It is 0 where both have the same NaN or infinity, and huge where only one has."""
    found = (source - value).abs_()
    if math.isfinite(float(found.sum())):
        return found
    return found.nan_to_num_(1e30, 1e30).masked_fill_((source == value) | (source.isnan() & value.isnan()), 0)


def beyond_rounding(source: torch.Tensor, stored: Rounded) -> torch.Tensor:
    """Above 1, an element is not the level that is nearest to its source."""
    return (apart(source, stored.value) / stored.half_step).nan_to_num_(math.inf)


def same_but_for_folding(source: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """For each element of a constant in full precision. Another way to fold it may round otherwise."""
    return torch.isclose(value, source.reshape(value.shape).to(value.dtype), 1e-4, 1e-7, equal_nan=True)


def same_in_16_bits(source: torch.Tensor, value: torch.Tensor) -> bool:
    return any(torch.equal(source.to(each).float(), value) for each in (torch.float32, torch.float16, torch.bfloat16))


def shift_is_explained(shift: torch.Tensor, errors: torch.Tensor) -> bool:
    """A recipe may move a bias to take back an error. `errors` has the size of that in each channel."""
    allowed = _OF_BIAS * torch.maximum(errors, errors.square().mean().sqrt()).flatten()
    return bool((shift.flatten().abs() <= allowed).all())


def errors_by_channel(wanted: Sequence[torch.Tensor], got: Sequence[torch.Tensor], bias: torch.Size) -> torch.Tensor:
    """The root mean square, over all that each element of a bias of this shape is added to."""
    errors = [(one - other).float().square() for one, other in zip(wanted, got, strict=True)]
    errors = [each.expand(torch.broadcast_shapes(each.shape, bias)) for each in errors]
    count = sum(each.numel() for each in errors) / bias.numel()
    return (torch.stack([each.sum_to_size(bias) for each in errors]).sum(0) / count).sqrt().nan_to_num(math.inf)


def changed_range(taken: Sequence[torch.Tensor], given: Sequence[torch.Tensor]) -> list[float]:
    """Of a quantiser: the ends of both ranges in the channel where they differ most. Nothing, if they are the same."""
    low, high, new_low, new_high = ends = [each.flatten() for each in torch.broadcast_tensors(*taken, *given)]
    shift = torch.maximum((new_low - low).abs(), (new_high - high).abs()) - 2e-3 * (high - low).abs()
    at = int(shift.nan_to_num(math.inf).argmax())
    return [] if shift[at] <= 0 else [float(each[at]) for each in ends]


def damage_by_fp16(source: torch.Tensor, value: torch.Tensor) -> str:
    """Among many ordinary weights a few tiny ones are always flushed, and do no harm."""
    size = source.abs().flatten()
    clamped = (size > HALF_END * 1.001) & size.isfinite()
    # Below 6e-5, FP16 has ever fewer digits.
    flushed = (source - value).abs().flatten() > 0.01 * size
    chosen, verb = (clamped, "clamped") if clamped.any() else (flushed & ~clamped, "flushed")
    count = int(chosen.sum())
    if not count or (verb == "flushed" and count < 0.01 * len(size) and len(size) > 4096):
        return ""
    at = int(size.where(chosen, 0.0).argmax())
    among = f" ({count:,} of {len(size):,} values)" if len(size) > 1 else ""
    return f"FP16 has {verb} {float(source.flatten()[at]):g} to {float(value.flatten()[at]):g}{among}."
