"""Other results than eager's that are just as right. Each function runs the module again in some way."""

from dataclasses import dataclass, field, replace

import torch

from layer_tests.engine.judge import Criteria, judge
from layer_tests.engine.judge.tolerance import flat, noise_factor
from layer_tests.engine.judge.values import differing
from layer_tests.engine.reference import ties
from layer_tests.engine.reference.eager import (
    Calls,
    Fresh,
    Where,
    by_place,
    in_float64,
    minus,
    outputs_under,
    run_under,
)
from layer_tests.engine.reference.rounding import FillingEmpty, InFloat64, RoundingAtRandom
from layer_tests.inputs.outputs import Outputs
from layer_tests.results.result import Status

_ROUNDING_RUNS, _STEP_SEEDS, _TIE_RUNS = 4, 3, 6
# A coin lands the same way this often once in 65,536 times.
_RANDOM_RUNS = 16


@dataclass
class Survey:
    unstable: dict[Where, bool] = field(default_factory=dict)
    """Where eager disagrees with itself, and whether at least the shape holds."""
    has_steps: bool = False
    has_ties: bool = False


@dataclass
class Spread:
    sizes: dict[Where, torch.Tensor] = field(default_factory=dict)
    """How far honest rounding moves each element."""
    longest_sum: int = 0


@dataclass
class Ties:
    outputs: tuple[Outputs, ...]
    """Eager's, with the device's own choices where the outputs show them and they are right."""
    unspecified: dict[Where, torch.Tensor]
    """The elements that depend on choices which the outputs do not show."""


def survey(fresh: Fresh, draws_random: bool) -> Survey:
    found = Survey()
    first: Calls = ()
    for run in range(_RANDOM_RUNS if draws_random else 2):
        calls = run_under(fresh, mode := FillingEmpty(junk=101 * (run % 2)), run + 1)
        first, found.has_steps, found.has_ties = first or calls, mode.saw_steps, not ties.CHOOSING.isdisjoint(mode.ops)
        for number, (before, now) in enumerate(zip(first, calls, strict=True)):
            for index, (one, other) in enumerate(zip(before, now, strict=False)):
                # Judged, not equal: threads may add in another order.
                wanted = replace(one, values_known=True, by_parts=False)
                if (status := judge([wanted], (other.output,), Criteria(), ("", "")).status).failed:
                    kept = found.unstable.get((number, index), True)
                    found.unstable[number, index] = kept and status is Status.WRONG_VALUE
    return found


def find_spread(fresh: Fresh, dtype: torch.dtype) -> Spread:
    exact, found = by_place(in_float64(fresh, InFloat64())), Spread()
    # Nothing wider is at hand to measure float64's rounding with, and small errors scale with their cause.
    simulated = torch.float32 if dtype == torch.float64 else dtype
    scale = torch.finfo(dtype).eps / torch.finfo(simulated).eps
    for seed in range(_ROUNDING_RUNS):
        rounded = by_place(in_float64(fresh, mode := RoundingAtRandom(simulated, seed)))
        found.longest_sum = mode.longest_sum
        for where in rounded.keys() & exact.keys():
            if (moved := minus(rounded[where], exact[where])) is not None:
                moved.abs_().mul_(scale)
                found.sizes[where] = torch.maximum(found.sizes.get(where, moved), moved, out=moved)
    return found


def find_bounds(fresh: Fresh, dtype: torch.dtype) -> dict[Where, tuple[torch.Tensor, torch.Tensor]]:
    """Rounding is made as large as the judge allows it to be, so that each element near a step goes over it."""
    found: dict[Where, tuple[torch.Tensor, torch.Tensor]] = {}
    simulated = torch.float32 if dtype == torch.float64 else dtype
    gain = noise_factor(dtype) * torch.finfo(dtype).eps / torch.finfo(simulated).eps
    for seed, sign in ((seed, sign) for seed in range(_STEP_SEEDS) for sign in (1, -1)):
        for where, tensor in by_place(in_float64(fresh, RoundingAtRandom(simulated, seed, sign * gain))).items():
            low, high = found.get(where, (values := flat(tensor.resolve_conj()),) * 2)
            if low.shape == values.shape:
                found[where] = torch.minimum(low, values), torch.maximum(high, values)
    return found


def find_ties(fresh: Fresh, got: tuple[Outputs, ...], criteria: Criteria) -> Ties:
    eager = by_place(outputs_under(fresh, ties.Choosing(lambda number, choice: None)))
    theirs = by_place(got)
    sides = [[side[where] for where in sorted(eager.keys() & theirs.keys())] for side in (eager, theirs)]
    chosen: dict[int, torch.Tensor | None] = {}

    def as_shown(number: int, choice: ties.TieChoice) -> torch.Tensor | None:
        chosen[number] = ties.as_the_device_chose(choice, sides[0], sides[1], criteria)
        return chosen[number]

    found = Ties(outputs_under(fresh, ties.Choosing(as_shown)), {})
    settled = by_place(found.outputs)
    for seed in range(_TIE_RUNS if any(each is None for each in chosen.values()) else 0):

        def otherwise(number: int, choice: ties.TieChoice, seed: int = seed) -> torch.Tensor | None:
            return ties.at_random(choice, seed) if (shown := chosen.get(number)) is None else shown

        for where, tensor in by_place(outputs_under(fresh, ties.Choosing(otherwise))).items():
            if tensor.shape == settled[where].shape and (moved := differing(settled[where], tensor)).any():
                found.unspecified[where] = moved | found.unspecified.get(where, False)
    return found
