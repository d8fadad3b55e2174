"""A disagreement, in the words that a person needs next."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from layer_tests.engine.judge.criteria import Criteria, Expected

_SHOWN = 6
# Up to this many times what is allowed, an unusual but honest algorithm is as likely as a defect.
_BORDERLINE = 4
# From here on, a plain float32 loop over like terms can be wrong in the third digit.
_LONG_SUM = 100_000


@dataclass(frozen=True)
class Worst:
    index: int
    eager: torch.Tensor
    got: torch.Tensor
    allowed: float
    excess: float


def describe(tensor: torch.Tensor, with_values: bool = False) -> str:
    text = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
    if not with_values:
        return text
    values = tensor.reshape(-1)
    if len(values) <= _SHOWN:
        return f"{text} [{', '.join(map(_number, values))}]"
    return f"{text} [{', '.join([*map(_number, values[:3]), '…', *map(_number, values[-3:])])}]"


def wrong_values(expected: Expected, count: int, worst: Worst, criteria: Criteria, names: tuple[str, str]) -> str:
    eager = expected.output.tensor
    shape = (*eager.shape, 2) if eager.is_complex() else eager.shape
    index = [int(each) for each in np.unravel_index(worst.index, shape)] if shape else []
    values = f"{names[0]} {_number(worst.eager)}, {names[1]} {_number(worst.got)}"
    return (
        f"{expected.output.name}, {describe(eager)}: {count:,} of {math.prod(shape):,} elements differ. "
        f"Worst at {index}: {values}\n{_diagnosis(worst, criteria, expected.longest_sum)}"
    )


def _diagnosis(worst: Worst, criteria: Criteria, longest_sum: int) -> str:
    eager, got = worst.eager.item(), worst.got.item()
    if not worst.eager.is_floating_point():
        return "Integers and booleans must be equal. Neither rounding nor a tie explains this."
    if eager == got:
        return "Only the sign of zero differs, which strict=True does not allow."
    if math.isfinite(eager) and not math.isfinite(got) and criteria.precision == "FP16":
        return "NaN and infinity must be in the same places. This may be an overflow: FP16 ends at 65504."
    if not (math.isfinite(eager) and math.isfinite(got)):
        return "NaN and infinity must be in the same places. Rounding cannot explain this."
    sizes = f"The difference is {abs(got - eager):.3g}, and {worst.allowed:.3g} is allowed"
    if criteria.explicit:
        return f"{sizes} by rtol={criteria.rtol or 0:g} and atol={criteria.atol or 0:g}."
    if criteria.strict:
        return f"{sizes} by strict=True."
    if longest_sum >= _LONG_SUM and abs(got - eager) <= abs(eager) * longest_sum * torch.finfo(torch.float32).eps:
        return f"{sizes}. The module sums {longest_sum:,} terms, and adding those one by one can lose this much."
    if worst.excess < _BORDERLINE:
        return f"{sizes}. That is more than rounding should give, though near enough to be a loose approximation."
    return f"{sizes}. Rounding cannot explain this."


def _number(value: torch.Tensor) -> str:
    """The shortest digits that tell it from its neighbours."""
    if value.is_floating_point() and value.dtype != torch.float64:
        return str(np.float32(value.item()))
    return str(value.item())
