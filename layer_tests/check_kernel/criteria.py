"""What the judge must know of an observed call."""

from dataclasses import dataclass, replace

import torch

from layer_tests.check_kernel.observer import RESULT
from layer_tests.engine.judge import Criteria, Expected
from layer_tests.engine.judge.tolerance import flat, largest
from layer_tests.inputs.outputs import Output, name_of

# What a float32 backward pass can leave of terms that cancel. They are as large as 1 / sqrt(eps) in a norm.
_RESIDUE = 2.0**-15
_NOTHING = 1e-9
# Where terms of about 1 cancel, as in a saturated softmax, even float64 gives 0 for a gradient that is this small.
_LOST = 2.0**-48


class _ObservedOutput(Output):
    """Its place begins with the key under which an observer returned it."""

    @property
    def name(self) -> str:
        return name_of(self.place[1:]) if self.place[0] == RESULT else str(self.place[0])


@dataclass(frozen=True)
class KernelCriteria(Criteria):
    keyed: bool = False
    """The observer returns more than the function did, in a dict."""
    backward: bool = False
    unjudged: frozenset[int] = frozenset()
    """The positions of outputs of which only the dtype counts."""

    def aligned(self, wanted: Expected, got: Output, position: int) -> tuple[Expected, Output]:
        if position in self.unjudged:
            return replace(wanted, values_known=False, shape_known=False), got
        if self.keyed:
            output = wanted.output
            wanted = replace(wanted, output=_ObservedOutput(output.place, output.tensor, output.number))
            if output.place[0] != RESULT and self.backward:
                return _of_a_gradient(wanted, got)
        return wanted, got


def _of_a_gradient(wanted: Expected, got: Output) -> tuple[Expected, Output]:
    eager = wanted.output.tensor
    if _cancels(wanted):
        wanted = replace(wanted, spread=torch.full_like(flat(eager), _RESIDUE, dtype=torch.float32))
    if (got.tensor.shape, got.tensor.dtype) == (eager.shape, eager.dtype):
        got = replace(got, tensor=got.tensor.masked_fill((eager == 0) & (got.tensor.abs() < _LOST), 0))
    # It has the rounding of two passes.
    return replace(wanted, slack=2), got


def _cancels(gradient: Expected) -> bool:
    """Whether it is zero in float64 where a dimension is 1, as that of a norm over one column is.

    A kernel then gives only its own rounding, which eager's says nothing of.
    """
    tensor = gradient.output.tensor
    if gradient.error is None or 1 not in tensor.shape:
        return False
    return largest(flat(tensor).double() + gradient.error) <= _NOTHING
