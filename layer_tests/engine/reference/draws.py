"""Fixed numbers in place of random ones, so that what a module computes from its draws can be judged.

Each draw is a function of its shape alone, so nothing has to match eager's draws with the nodes of a converted model.
`backends/openvino_draws.py` gives a device the same numbers. The formulas are those of OpenVINO's conversion, written
as operations that the modes which measure rounding can see.
"""

import contextlib
import functools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from layer_tests.inputs.workload import Workload
from layer_tests.support.torch_private import DispatchMode, named_arguments, op_name

PERIOD = 65521
"""A prime, so that the rows of a draw differ."""

Arguments = dict[str, Any]


@functools.cache
def uniform_table() -> np.ndarray:
    """Distinct numbers between 0 and 1. A draw repeats them for as long as it needs."""
    return ((np.random.RandomState(0).permutation(PERIOD) + 0.5) / 65536).astype(np.float32)


def generator_states() -> tuple[bytes, object]:
    """Torch's, and those of Python and NumPy."""
    numpy: Any = np.random.get_state()
    return torch.get_rng_state().numpy().tobytes(), (random.getstate(), numpy[1].tobytes(), numpy[2:])


@contextlib.contextmanager
def drawing(
    workload: Workload, in_torch: bool = True, every: float | None = None, traced: bool = False
) -> Iterator[None]:
    """For one call of its module. With `every`, all of torch's draws come from that one uniform number."""
    if not workload.same_draws:
        yield
        return
    # A capture keeps one draw of these generators as a constant, so each call gets that one.
    random.seed(0)
    np.random.seed(0)
    with (_WhileTraced() if traced else _SameDraws(every)) if in_torch else contextlib.nullcontext():
        yield


class _WhileTraced(TorchFunctionMode):
    """Under a dispatch mode the tracer takes some tensors for constants, so that is on only during a draw."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        draws = getattr(function, "__name__", "").rstrip("_") in (*_FORMULAS, "gumbel_softmax")
        with _SameDraws(None) if draws else contextlib.nullcontext():
            return function(*args, **(kwargs or {}))


class _SameDraws(DispatchMode):
    def __init__(self, every: float | None) -> None:
        super().__init__()
        self._every = every

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        formula = _FORMULAS.get(str(op_name(op)).removeprefix("aten::").rstrip("_"))
        if formula is None:
            return op(*args, **(kwargs or {}))
        given = named_arguments(op, args, kwargs or {})
        # torch's own call checks the arguments, and gives a result of the right form. It may overwrite `self`.
        with torch.random.fork_rng(devices=[]):
            result = op(*args, **(kwargs or {}))
        if result.is_complex() or (formula is _permutation and len(result) > PERIOD):
            return op(*args, **(kwargs or {}))
        return result.copy_(formula(functools.partial(self._uniform, result), result.shape, given))

    def _uniform(self, like: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        values = np.resize(uniform_table() if self._every is None else np.float32(self._every), tuple(shape))
        return torch.from_numpy(values).to(like.device)


Uniform = Callable[[Sequence[int]], torch.Tensor]


def _between(uniform: Uniform, shape: torch.Size, given: Arguments) -> torch.Tensor:
    low, high = given.get("from", 0.0), given.get("to", 1.0)
    return uniform(shape) * (high - low) + low


def _normal(uniform: Uniform, shape: torch.Size, given: Arguments) -> torch.Tensor:
    standard = (uniform(shape).log() * -2).sqrt() * (uniform(shape) * (2 * math.pi)).cos()
    return standard * given.get("std", 1.0) + given.get("mean", 0.0)


def _integer(uniform: Uniform, shape: torch.Size, given: Arguments) -> torch.Tensor:
    low = given.get("low", 0)
    return (uniform(shape) * (given["high"] - low) + low).floor()


def _bernoulli(uniform: Uniform, shape: torch.Size, given: Arguments) -> torch.Tensor:
    return uniform(shape) < given["p" if "p" in given else "self"]


def _exponential(uniform: Uniform, shape: torch.Size, given: Arguments) -> torch.Tensor:
    return uniform(shape).log() / -given["lambd"]


def _permutation(uniform: Uniform, shape: torch.Size, given: Arguments) -> torch.Tensor:
    return uniform(shape).argsort()


def _multinomial(uniform: Uniform, shape: torch.Size, given: Arguments) -> torch.Tensor:
    """Each weight is scaled by a draw, and the largest win."""
    weights, rounds = given["self"][..., None, :], given["num_samples"] if given["replacement"] else 1
    scores = weights / -uniform((*shape[:-1], rounds, weights.shape[-1])).log()
    return scores.topk(given["num_samples"] // rounds).indices.view(shape)


_FORMULAS = {
    **dict.fromkeys(("rand", "rand_like", "uniform"), _between),
    **dict.fromkeys(("randn", "randn_like", "normal"), _normal),
    **dict.fromkeys(("randint", "randint_like"), _integer),
    "bernoulli": _bernoulli,
    "exponential": _exponential,
    "randperm": _permutation,
    "multinomial": _multinomial,
}
