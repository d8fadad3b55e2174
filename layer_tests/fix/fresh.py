"""Inputs that the user did not give: other values, and other sizes. Eager PyTorch says which of them are valid."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch

from layer_tests.core import progress
from layer_tests.core.outputs import flatten
from layer_tests.core.result import Stage
from layer_tests.core.workload import Call, Workload
from layer_tests.judge.tolerance import MASK

_MOST_PROBES = 48
Dims = frozenset[tuple[int, int]]
"""Each is the position of a tensor in a call, and one of its dimensions."""


@dataclass(frozen=True)
class Fresh:
    values: Call | None = None
    """Other values, in the shapes of the first call."""
    sizes: Call | None = None
    """Other values, and another size wherever eager takes one."""
    revealing: Call | None = None
    """Values for which the module's Python code does something else than for the first call."""


def fresh_calls(open_workload: Callable[[], Workload], resize: bool, grow_ones: bool, new_integers: bool) -> Fresh:
    """In the worker."""
    with progress.loading(Stage.REFERENCE):
        workload = open_workload().ready()
    first, generator = workload.calls[0], torch.Generator().manual_seed(0)
    probe = _Probe(workload)

    def revalued(call: Call) -> Call | None:
        def attempts() -> Iterator[list[torch.Tensor]]:
            floats = [_new_floats(x, generator) if _is_inexact(x) else x for x in call.tensors]
            if new_integers and not all(map(_is_inexact, floats)):
                yield [x if _is_inexact(x) else _new_integers(x, generator) for x in floats]
            yield floats
            # Scaling keeps signs, symmetry, order, and probabilities below 1.
            yield [x * 0.75 if _is_inexact(x) else x for x in call.tensors]

        return next(filter(probe.accepts, map(call.with_tensors, attempts())), None)

    if not first.tensors or any(x.layout != torch.strided or x.is_quantized for x in first.tensors):
        return Fresh()
    values = revalued(first)
    grown = _grown(first, probe, grow_ones) if resize else None
    return Fresh(values, grown and (revalued(grown) or grown))


class _Probe:
    def __init__(self, workload: Workload) -> None:
        self._module = workload.module
        self._had_nan = self._gives_nan(workload.calls[0]) is not False

    def accepts(self, call: Call) -> bool:
        """NaN where the given inputs lead to none means that these are outside the module's domain."""
        gives_nan = self._gives_nan(call)
        return gives_nan is not None and (self._had_nan or not gives_nan)

    def _gives_nan(self, call: Call) -> bool | None:
        progress.enter(Stage.REFERENCE)
        with contextlib.suppress(Exception), torch.no_grad(), warnings.catch_warnings(action="ignore"):
            tensors = [output.tensor for output in flatten(call.copy()(self._module))]
            return any(bool(x.isnan().any()) for x in tensors if x.layout == torch.strided and _is_inexact(x))
        return None


def _grown(call: Call, probe: _Probe, grow_ones: bool) -> Call | None:
    """Dimensions of one size are often one dimension, so they grow together where they can, and else in groups."""
    shapes = [x.shape for x in call.tensors]
    by_size: dict[int, set[tuple[int, int]]] = {}
    for position, shape in enumerate(shapes):
        for dim, size in enumerate(shape):
            if grow_ones or size > 1:
                by_size.setdefault(size, set()).add((position, dim))
    best, left, tried = call, _MOST_PROBES, set[Dims]()
    pending = [frozenset(dims) for dims in by_size.values()]
    while pending and left > 0:
        dims = pending.pop(0)
        sizes = {best.tensors[position].shape[dim] for position, dim in dims}
        size = min(shapes[position][dim] for position, dim in dims)
        if dims in tried or sizes != {size}:
            continue
        tried.add(dims)
        for wanted in _other_sizes(size):
            left -= 1
            if probe.accepts(candidate := _resized(best, dims, wanted)):
                best = candidate
                break
        else:
            pending += _groups(dims, shapes)
    return None if best is call else best


def _other_sizes(size: int) -> list[int]:
    """The first is odd for even, and far enough for strides not to hide the change.

    But a size may have to stay a multiple of something, or be the largest that the module takes.
    """
    return list(dict.fromkeys([max(size + (size // 4 | 1), 2), max(2 * size, 2), *([size // 2] if size >= 8 else [])]))


def _groups(dims: Dims, shapes: Sequence[torch.Size]) -> list[Dims]:
    by_axis = [frozenset(each for each in dims if each[1] == axis) for axis in sorted({dim for _, dim in dims})]
    last_two = frozenset((position, dim) for position, dim in dims if dim >= len(shapes[position]) - 2)
    return [group for group in (*by_axis, last_two, *(frozenset([each]) for each in sorted(dims))) if group]


def _resized(call: Call, dims: Dims, size: int) -> Call:
    tensors = call.tensors
    for position, dim in dims:
        x = tensors[position]
        if x.shape[dim]:
            tensors[position] = x.index_select(dim, torch.arange(size) * x.shape[dim] // size)
        else:
            tensors[position] = x.new_ones((*x.shape[:dim], size, *x.shape[dim + 1 :]))
    return call.with_tensors(tensors)


def _is_inexact(x: torch.Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def _new_floats(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Drawn from its own elements and then moved a little, so that they stay of the kind that the module expects."""
    if x.is_complex():
        return torch.view_as_complex(_new_floats(torch.view_as_real(x.resolve_conj()), generator))
    wide = x.double()
    masked = wide.abs() >= min(MASK, torch.finfo(x.dtype).max)
    pool = wide[~masked & ~wide.isnan()]
    distinct = len(pool[:4096].unique())
    if distinct < 2 and not (len(pool) and pool.min() < pool.max()):
        # Zeros and ones, as examples often are, say nothing of a range.
        middle = float(pool[0]) if len(pool) else 0.0
        noise = torch.randn(x.shape, generator=generator, dtype=torch.float64)
        new = middle * (1 + noise / 4) if x.numel() == 1 and middle else middle + noise * max(1.0, abs(middle) / 4)
    else:
        new = pool[torch.randint(len(pool), x.shape, generator=generator)]
        is_labels = distinct == 2 and bool((pool == pool.round()).all())
        if not is_labels:
            new = new * (1 - torch.rand(x.shape, generator=generator, dtype=torch.float64) / 8)
    if _is_sorted(wide) and distinct > 1:
        new = new.sort().values
    return (torch.where(masked, wide, new) if len(pool) else new).to(x.dtype)


def _new_integers(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Shuffled, which keeps indices valid and distinct. The first stays, as a start token or an unmasked position."""
    if x.dim() and x.shape[-1] > 2 and not _is_sorted(x):
        order = torch.cat([torch.zeros(1, dtype=torch.long), 1 + torch.randperm(x.shape[-1] - 1, generator=generator)])
        if not torch.equal(new := x[..., order], x):
            return new
    new = x.clone(memory_format=torch.contiguous_format)
    if x.numel():
        last, is_constant = new.view(-1)[-1].item(), bool((x == new.view(-1)[0]).all())
        falls = last > 0 and (is_constant or x.dtype == torch.bool or last == torch.iinfo(x.dtype).max)
        new.view(-1)[-1] = last - 1 if falls else last + 1
    return new


def _is_sorted(x: torch.Tensor) -> bool:
    return x.dim() > 0 and x.shape[-1] > 2 and bool((x[..., 1:] >= x[..., :-1]).all())
