"""One program through the engine. A failure is shrunk, confirmed in a new worker, named and written as a script."""

import re
import time
import zlib
from collections.abc import Hashable
from dataclasses import dataclass, replace

from torch.nn.attention import SDPBackend, sdpa_kernel

from layer_tests.check import checking
from layer_tests.engine import planning, worker
from layer_tests.engine.job import Execution, execute
from layer_tests.engine.judge.criteria import PRECISION_DTYPES
from layer_tests.engine.references import EagerReference
from layer_tests.engine.shrinking import shrink
from layer_tests.fuzz import smaller
from layer_tests.fuzz.conditioning import clearly_wrong
from layer_tests.fuzz.operators import OPERATORS
from layer_tests.fuzz.program import Invalid, Program
from layer_tests.fuzz.tally import ALONE
from layer_tests.options import Options
from layer_tests.reproducer import script_for
from layer_tests.results.result import Result, Stage, Status

_SHRINK_SECONDS = 120.0
# While a hang is shrunk, each attempt that succeeds takes this long.
_HANG_SECONDS = 5.0
_MAX_RUNS = 400
_ILL_CONDITIONED = "The outputs differ, but slight errors in each operation move them as far, or a value is not finite."
_UNSCREENED = "It could not be measured how far slight errors in each operation move these outputs."
_UNCONFIRMED = "It failed with {} in a worker that had run other programs, but not in a new one."


@dataclass(frozen=True)
class ProgramResult:
    result: Result
    program: Program
    """The one that the result is of."""
    reproducer: str = ""

    @property
    def kind(self) -> str:
        """A name that can be a file's, and is the same in any run. Nothing, if it is no failure."""
        result, operators = self.result, sorted(set(self.program.operators))
        if not result.status.failed:
            return ""
        if len(self.program.operators) == 1:
            return f"{result.status}-{operators[0]}{ALONE}"
        if result.status in (Status.ERROR, Status.UNSUPPORTED):
            # A refusal names its cause, which tells more than the operations that led there.
            words = re.findall(r"[a-z]{3,}", result.cause.lower())[:4]
            return "-".join([result.status, *words, f"{zlib.crc32(result.cause.encode()):08x}"[:4]])
        return "-".join([result.status, *sorted({OPERATORS[name].group for name in operators})])


def examine(program: Program, options: Options) -> ProgramResult:
    """`options` has one mode and one device."""
    first = _screened(program, options, confirm_crash=True)
    if not first.status.failed:
        return ProgramResult(first, program)
    for candidate in (_shrunk(program, first, options), program):
        worker.shared.restart()
        (result,) = checking.run(candidate.workload(), options).results
        if (result := _meaning(result, candidate, options)).status.failed:
            return _with_script(candidate, result, options)
    return ProgramResult(
        result if result.capture_differs else result.noting(_UNCONFIRMED.format(first.status)), program
    )


def _screened(program: Program, options: Options, confirm_crash: bool = False) -> Result:
    """The quick way. What fails gets the whole of `check` in a new worker anyway."""
    execution = _executed(program, options, confirm_crash)
    return _meaning(execution.result, program, options, execution)


def _executed(program: Program, options: Options, confirm_crash: bool = False) -> Execution:
    workload = program.workload()
    (job,) = planning.jobs(workload, options, judged=False)
    reference = EagerReference(workload, options.timeout, float64="later")
    return execute(replace(job, reference=reference, confirm_crash=confirm_crash))


def _is_valid(program: Program) -> bool:
    try:
        # The fused kernel takes fewer keys than values without complaint, and computes nonsense.
        with sdpa_kernel(SDPBackend.MATH):
            program.run()
    except Invalid:
        return False
    return bool(program.inputs and program.operators)


def _meaning(result: Result, program: Program, options: Options, execution: Execution | None = None) -> Result:
    """A failure that says nothing of the device is skipped. Wrong values are looked at, in a new run if need be."""
    if result.status.failed and result.stage in (Stage.REFERENCE, Stage.CAPTURE):
        return result.ending(Status.SKIPPED, result.stage, result.message, result.cause)
    if result.capture_differs:
        return result.ending(Status.SKIPPED, result.stage, "The captured graph already differs from eager in PyTorch.")
    if result.status is not Status.WRONG_VALUE:
        return result
    run = (execution or _executed(program, options)).run
    outputs = {each.name: each.tensor for call in run.outputs for each in call}
    precision = PRECISION_DTYPES[result.precision]
    wrong = worker.run(clearly_wrong, program, precision, outputs, timeout=options.timeout)
    if wrong.failure:
        return result.noting(_UNSCREENED)
    clear = tuple(row for row in result.outputs if row.status.failed and row.name in wrong.value)
    return replace(result, outputs=clear) if clear else result.ending(Status.SKIPPED, result.stage, _ILL_CONDITIONED)


def _fails(found: Result, before: Result) -> bool:
    """A wrong shape in the middle is an error further on. So a part may fail in any way, and is nearer the cause."""
    return found.status.failed


def _shrunk(program: Program, result: Result, options: Options) -> Program:
    if result.status is Status.HANG:
        options, result = replace(options, timeout=min(options.timeout, _HANG_SECONDS)), replace(result, times={})
    tried, deadline = {_identity(program)}, time.monotonic() + _SHRINK_SECONDS

    def attempt(candidate: Program) -> Result:
        """Different ways lead to the same program, and it is no progress the second time."""
        is_new = (identity := _identity(candidate)) not in tried
        tried.add(identity)
        if is_new and not (valid := worker.run(_is_valid, candidate, timeout=options.timeout)).failure and valid.value:
            return _screened(candidate, options)
        return Result(Status.SKIPPED, Stage.REFERENCE, "", "", "")

    program, result = shrink(program, result, smaller.parts, attempt, _SHRINK_SECONDS, _MAX_RUNS, _fails)
    while True:
        before = program
        for candidates in (smaller.shorter, smaller.simpler, smaller.parts):
            program, result = shrink(program, result, candidates, attempt, deadline - time.monotonic(), _MAX_RUNS)
        if program is before:
            return program


def _identity(program: Program) -> Hashable:
    tensors = ((tensor.shape, tensor.dtype, str(tensor.tolist())) for tensor in program.leaves.values())
    return str(program), *tensors


def _with_script(program: Program, result: Result, options: Options) -> ProgramResult:
    try:
        return ProgramResult(result, program, script_for(program.workload(), options, result, 0, program.source()))
    except ValueError as error:
        return ProgramResult(result.noting(f"There is no reproducer: {error}."), program)
