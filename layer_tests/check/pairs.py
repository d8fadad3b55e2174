"""Two devices against each other, and which side is at fault."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from layer_tests.engine.job import Execution
from layer_tests.engine.judge import distance_from_float64
from layer_tests.engine.judge.criteria import PRECISION_DTYPES
from layer_tests.engine.references import EagerReference
from layer_tests.results.result import Pair, Status


def pairs(executions: Sequence[Execution], reference: EagerReference) -> Iterator[Pair]:
    """Each two devices that gave outputs: from the same capture, or from any if they share none."""

    def modes(device: str) -> set[str]:
        return {each.result.mode for each in executions if each.result.device == device}

    for first, second in itertools.combinations((each for each in executions if each.run.outputs), 2):
        one, other = first.result, second.result
        if one.device != other.device and (one.mode == other.mode or modes(one.device).isdisjoint(modes(other.device))):
            yield _pair(first, second, reference)


def _pair(first: Execution, second: Execution, reference: EagerReference) -> Pair:
    one, other = first.result, second.result
    coarsest = max(first.criteria, second.criteria, key=lambda each: torch.finfo(PRECISION_DTYPES[each.precision]).eps)
    criteria = replace(coarsest, slack=2, float64=first.criteria.float64 and second.criteria.float64)
    verdict = reference.between(first.run.outputs, second.run.outputs, criteria, (one.device, other.device))
    # Two right results may have broken a tie, or crossed a step, in different ways.
    if not verdict.status.failed or one.status is other.status is Status.PASS:
        # Two devices of one back end share its defects, so only two back ends can point at the capture.
        if one.status.failed and other.status.failed and one.mode == other.mode and one.backend != other.backend:
            message = f"Both differ from eager in the same way, so the {one.mode} exporter is at fault."
            return Pair(one.label, other.label, Status.PASS, message, verdict.max_error, at_fault="exporter")
        return Pair(one.label, other.label, Status.PASS, max_error=verdict.max_error)
    distances = [
        (each.result.status.failed, max(map(distance_from_float64, reference.expected(criteria), each.run.outputs)))
        for each in (first, second)
    ]
    if distances[0] == distances[1]:
        message = f"{verdict.message}\nBoth are as far from float64."
        return Pair(one.label, other.label, verdict.status, message, verdict.max_error)
    worse, better = (first, other) if distances[0] > distances[1] else (second, one)
    at_fault = worse.job.backend.title if worse.result.status.failed and better.status is Status.PASS else None
    blame = f", so {at_fault} is at fault" if at_fault else ""
    message = f"{verdict.message}\n{worse.result.label} is further from the float64 reference{blame}."
    return Pair(one.label, other.label, verdict.status, message, verdict.max_error, worse.result.label, at_fault)
