"""The case past 2^31 elements. It repeats a small one, so the reference runs only on that."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from filelock import FileLock

from layer_tests.check_kernel.cases import Cases, KernelCase
from layer_tests.check_kernel.examiner import Examiner
from layer_tests.check_kernel.observer import RESULT, ObservedReference
from layer_tests.check_kernel.repetition import Fold, Repetition, stretched
from layer_tests.check_kernel.verdicts import CaseVerdict
from layer_tests.engine import worker
from layer_tests.engine.judge import Criteria, Expected, judge
from layer_tests.inputs.outputs import Output, Outputs, snapshot

# So that many rows begin past 2^31, and not only the last one's end.
ELEMENTS = (1 << 31) + (1 << 24)
_SHARE_OF_MEMORY = 0.75
_PROBED_TIMES = 4
_NOT_TRIED = "No case past 2^31 elements was judged"


@dataclass(frozen=True)
class _Plan:
    case: KernelCase
    bytes_needed: int


def examine(examiner: Examiner, small: Sequence[KernelCase]) -> CaseVerdict | None:
    """With the first of these cases that can be repeated. If there is no verdict, the examiner's notes say why."""
    if not room(examiner):
        return None
    if not (plans := _plans(examiner, small)):
        return None
    # Checks that share a GPU take turns, or they would leave one another no memory.
    with FileLock(Path(tempfile.gettempdir(), f"layer-tests-overflow-{Path.home().name}.lock")):
        free = room(examiner)
        if not (plan := next((each for each in plans if each.bytes_needed <= free), None)):
            needed = plans[-1].bytes_needed / _SHARE_OF_MEMORY / 2**30
            examiner.notes.append(f"{_NOT_TRIED}, because it needs {needed:.0f} GiB of free GPU memory.")
            return None
        verdict = examiner.repeated(plan.case)
        if verdict.passed:
            worker.run(torch.cuda.empty_cache, timeout=examiner.patience)
        else:
            worker.shared.restart()
    if verdict.dropped:
        examiner.notes.append(f"{_NOT_TRIED}. {verdict.result.message.splitlines()[0]}")
        return None
    return verdict


def room(examiner: Examiner) -> int:
    """The bytes that the case may take."""
    device = examiner.cases.example.device
    if device.type != "cuda":
        return 0
    outcome = worker.run(_free_bytes, device, timeout=examiner.patience)
    return 0 if outcome.failure else int(outcome.value * _SHARE_OF_MEMORY)


def _free_bytes(device: torch.device) -> int:
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def _plans(examiner: Examiner, small: Sequence[KernelCase]) -> list[_Plan]:
    cases, plans, reason = examiner.cases, [], "no dimension has slices that the reference computes apart."
    for case in small:
        outcome = worker.run(_folds, examiner.module(case), examiner.packed_cases, case, timeout=examiner.patience)
        if outcome.failure:
            reason = f"the reference failed. {outcome.message.splitlines()[0]}"
        if not outcome.returned:
            continue
        group, folds, outputs = outcome.returned
        before, after = (cases.dimensions.shapes(stretched(case.sizes, group, times)) for times in (1, 2))
        given = zip(cases.example.call.tensors, before, after, strict=True)
        # Each growing tensor's elements, and its bytes with those of the copies that watch it.
        growing = [(math.prod(one), 3 * x.element_size()) for x, one, other in given if one != other]
        for fold, each in zip(folds, outputs, strict=True):
            copies = 2 if not case.backward else 4 if each.place[0] == RESULT else 1
            growing += [(each.tensor.numel(), copies * each.tensor.element_size())] * (fold.dim is not None)
        times = ELEMENTS // max(count for count, _ in growing) + 1
        sizes = stretched(case.sizes, group, times)
        repetition = Repetition(sizes, times, cases.dimensions.shapes(sizes), folds)
        plans.append(_Plan(replace(case, repetition=repetition), times * sum(count * size for count, size in growing)))
    if not plans:
        examiner.notes.append(f"{_NOT_TRIED}, because {reason}")
    return plans


def _folds(
    reference: ObservedReference, cases: Cases, case: KernelCase
) -> tuple[int, tuple[Fold, ...], Outputs] | None:
    """In the worker: a group of dimensions along which two calls can be joined, and what that does to each output."""
    first, second = (cases.drawn(case, seed) for seed in (0, 1))
    outputs = snapshot(first.copy()(reference))
    shapes = tuple(tuple(each.tensor.shape) for each in outputs)
    repeating = replace(reference, observer=replace(reference.observer, small_outputs=shapes))
    for number, group in sorted(enumerate(cases.dimensions.groups), key=lambda each: min(d for _, d in each[1].axes)):
        dims = dict(group.axes)
        if len(dims) < len(group.axes) or max(group.growth, default=0) > 1.01:
            continue
        others = [second.tensors[at] if at in dims else x for at, x in enumerate(first.tensors)]
        joined = [_joined(x, others[at], dims[at]) if at in dims else x for at, x in enumerate(first.tensors)]
        call = cases.dimensions.with_counts(cases.example, stretched(case.sizes, number, _PROBED_TIMES))
        other = snapshot(first.with_tensors(others).copy()(reference))
        both = snapshot(call.with_tensors(joined).copy()(repeating))
        folds = tuple(_fold(*three, case.backward) for three in zip(outputs, other, both, strict=True))
        if any(fold.dim is not None for fold in folds):
            return number, folds, outputs
    return None


def _joined(one: torch.Tensor, other: torch.Tensor, dim: int) -> torch.Tensor:
    return torch.cat([one, other] * (_PROBED_TIMES // 2), dim)


def _fold(one: Output, other: Output, both: Output, backward: bool) -> Fold:
    shape, dtype = tuple(one.tensor.shape), one.tensor.dtype
    dims = (dim for dim in range(len(shape)) if both.tensor.shape == stretched(shape, dim, _PROBED_TIMES))
    if (dim := next(dims, None)) is None or other.tensor.shape != shape or dtype.is_complex:
        return Fold(shape)
    wanted = Expected(replace(both, tensor=_joined(one.tensor, other.tensor, dim)))
    # float16 could not hold a share of the gradient.
    may_share = backward and one.place[0] != RESULT and dtype != torch.float16
    for shared in (False, True)[: 1 + may_share]:
        got = replace(both, tensor=both.tensor * _PROBED_TIMES) if shared else both
        if not judge([wanted], (got,), Criteria(), ("", "")).status.failed:
            return Fold(shape, dim, shared)
    return Fold(shape)
