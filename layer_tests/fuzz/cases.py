"""The cases of a plan, each from its number to its result."""

import functools
import itertools
from collections.abc import Iterator

from layer_tests.campaign.definition import CaseResult, NamedCase
from layer_tests.engine import devices, worker
from layer_tests.engine.capture import capture_for
from layer_tests.fuzz.finding import examine
from layer_tests.fuzz.generator import generate
from layer_tests.fuzz.plan import FuzzPlan, FuzzTarget
from layer_tests.options import Options
from layer_tests.results.result import Status
from layer_tests.results.results_file import FUZZ_OP

# TorchScript keeps every class that it has seen, so a worker grows for as long as it lives.
_CASES_OF_A_WORKER = 300
_GENERATING_SECONDS = 120
_cases_run = itertools.count(1)


def named_cases(plan: FuzzPlan) -> Iterator[NamedCase]:
    """A `ValueError` names a device or an extra that is missing."""
    for target in plan.targets:
        capture_for(target.mode, plan.shapes[0])
        devices.resolve([target.device])
    for number in itertools.islice(itertools.count(), plan.programs):
        for target in plan.targets:
            yield NamedCase(plan.name_of(number, target), functools.partial(run_case, plan, number, target), number)


def run_case(plan: FuzzPlan, number: int, target: FuzzTarget) -> list[CaseResult]:
    if next(_cases_run) % _CASES_OF_A_WORKER == 0:
        worker.shared.restart()
    generated = worker.run(generate, plan.seed, number, timeout=_GENERATING_SECONDS)
    if generated.failure:
        # The program before it may have left the worker's memory corrupt.
        worker.shared.restart()
        generated = worker.run(generate, plan.seed, number, timeout=_GENERATING_SECONDS)
    program, shapes = generated.value, plan.shapes_of(number)
    found = examine(program, Options((target.mode,), (target.device,), target.precision, shapes, timeout=plan.timeout))
    result, kind = found.result, found.kind
    fields = {
        "op": FUZZ_OP,
        "variant": kind,
        "shapes": shapes,
        "seed": plan.seed,
        "sample": number,
        "program": str(program),
        "call": "" if result.status is Status.PASS else str(found.program),
        "operations": len(found.program.operators),
        # The report groups by this.
        "cause": f"{kind}: {result.cause}" if kind else result.cause,
        "reproducer": found.reproducer,
    }
    return [CaseResult(result, fields, [kind] if kind else [])]
