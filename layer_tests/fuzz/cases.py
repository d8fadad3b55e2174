"""One case of a plan, from its number to its record."""

import itertools
from typing import Any

from layer_tests.engine import devices, worker
from layer_tests.engine.capture import capture_for
from layer_tests.fuzz.finding import examine
from layer_tests.fuzz.generator import generate
from layer_tests.fuzz.plan import Plan, Setting
from layer_tests.options import Options
from layer_tests.results.known_failures import Standing, standing
from layer_tests.results.result import Status
from layer_tests.results.results_file import FUZZ_OP, fields_of

# TorchScript keeps every class that it has seen, so a worker grows for as long as it lives.
_CASES_OF_A_WORKER = 300
_GENERATING_SECONDS = 120
_cases_run = itertools.count(1)


def validate(plan: Plan) -> None:
    """A `ValueError` names a device or an extra that is missing."""
    for setting in plan.settings:
        capture_for(setting.mode, plan.shapes[0])
        devices.resolve([setting.device])


def run_case(plan: Plan, number: int, setting: Setting) -> dict[str, Any]:
    if next(_cases_run) % _CASES_OF_A_WORKER == 0:
        worker.shared.restart()
    generated = worker.run(generate, plan.seed, number, timeout=_GENERATING_SECONDS)
    if generated.failure:
        # The program before it may have left the worker's memory corrupt.
        worker.shared.restart()
        generated = worker.run(generate, plan.seed, number, timeout=_GENERATING_SECONDS)
    if generated.value is None:
        raise ValueError(f"program {number} of seed {plan.seed} could not be generated: {generated.message}")
    shapes, case = plan.shapes_of(number), plan.case(number, setting)
    options = Options((setting.mode,), (setting.device,), setting.precision, shapes, timeout=plan.timeout)
    finding = examine(generated.value, options)
    result, kind = finding.result, finding.kind
    listed, entry = standing(plan.known, [case, *[kind] * bool(kind)], result)
    if entry and listed is Standing.STALE:
        result = result.noting(f"This passes, so the known failure is stale: {entry.where}")
    return fields_of(result) | {
        "op": FUZZ_OP,
        "variant": kind,
        "case": case,
        "shapes": shapes,
        "seed": plan.seed,
        "sample": number,
        "program": str(generated.value),
        "call": "" if result.status is Status.PASS else str(finding.program),
        "operations": len(finding.program.steps),
        # The report groups by this.
        "cause": f"{kind}: {result.cause}" if kind else result.cause,
        "known": entry.reason if entry and listed is Standing.KNOWN else None,
        "stale": entry.where if entry and listed is Standing.STALE else None,
        "reproducer": finding.reproducer,
    }
