"""The line whose outcome a capture has fixed: a branch, the length of a loop, or a value that Python read."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from dataclasses import replace
from dis import opmap
from types import FrameType
from typing import Any, NamedTuple

from layer_tests.engine import progress, worker
from layer_tests.engine.backends.pytorch import PyTorch
from layer_tests.engine.capture import capture_for
from layer_tests.engine.job import Job, fault_of_capture
from layer_tests.engine.reference.eager import Fresh
from layer_tests.engine.reference.evaluation import evaluating
from layer_tests.engine.references import EagerReference
from layer_tests.graph.provenance import Source
from layer_tests.inputs.workload import Call, Workload
from layer_tests.locate.findings import Culprit, Kind, Operation
from layer_tests.options import Options
from layer_tests.reproducer import reproducer
from layer_tests.results.result import Result, Stage
from layer_tests.support.frames import is_users
from layer_tests.support.seeding import seed_all

_MESSAGES = {
    "python.branch": "This line takes another branch with other inputs, and {mode} recorded only the first.",
    "python.loop": "This loop runs another number of times with other inputs, and {mode} recorded only the first.",
    "python.constant": "This line reads a value or a size into Python, and {mode} recorded it as a constant.",
}


class _Instruction(NamedTuple):
    line: str
    offset: int
    is_loop: bool
    module_path: str


def baked_culprit(workload: Workload, options: Options, result: Result) -> Culprit | None:
    """For a failure that the captured graph has in PyTorch too, because it holds only for the first inputs."""
    reached_inference = result.status.failed and result.stage in (Stage.INFER, Stage.COMPARE)
    if not reached_inference or len(workload.calls) < 2 or result.mode not in ("trace", "export"):
        return None
    reference = EagerReference(workload, options.timeout, same_draws=True)
    capture, backend = capture_for(result.mode, options.shapes), PyTorch("PyTorch")
    job = Job(reference.payload, capture, backend, reference, timeout=options.timeout)
    if not (again := fault_of_capture(replace(job, same_draws=reference.known.same_draws))):
        return None
    outcome = worker.run(_first_fork, reference.payload.open, again.run.baked, timeout=options.timeout)
    if outcome.failure or (found := outcome.value) is None:
        return None
    narrowed = replace(options, modes=(result.mode,), devices=(result.device,))
    write = functools.partial(reproducer, workload.module, workload.calls[0], narrowed, more_inputs=workload.calls[1:])
    return Culprit(
        **vars(found),
        kind=Kind.CAPTURE,
        status=result.status,
        message=_MESSAGES[found.op].format(mode=result.mode),
        max_error=result.max_error,
        steps={result.label: 0},
        span=(found,),
        depth=0.0,
        _write=functools.cache(write),
    )


def _first_fork(fresh: Fresh, baked: tuple[str, ...]) -> Operation | None:
    """In the worker. `baked` holds the lines of which the tracer warned."""
    progress.enter(Stage.REFERENCE)
    # Caches and imports make the first run of a process differ from all others.
    _path(workload := fresh().ready(), workload.calls[0].copy())
    alone = [_path(copy := fresh().ready(), copy.calls[number]) for number in range(len(workload.calls))]
    workload = fresh().ready()
    # A module may also branch on what an earlier call has left in it.
    in_turn = [_path(workload, call) for call in workload.calls]
    first, reads = alone[0]
    for other, _ in (*alone[1:], *in_turn[1:]):
        at = next((at for at, (one, two) in enumerate(zip(first, other, strict=False)) if one != two), 0)
        if at:
            fork = first[at - 1]
            return Operation(fork.module_path, "python.loop" if fork.is_loop else "python.branch", Source(fork.line))
    paths = {each.line: each.module_path for each in reversed(first)}
    line = next((line for line in (*reads, *baked) if line in paths), None)
    return Operation(paths[line], "python.constant", Source(line)) if line else None


def _path(workload: Workload, call: Call) -> tuple[list[_Instruction], list[str]]:
    """The user's instructions that a call runs, and the lines at which it reads a tensor's values."""
    seed_all(0)
    with evaluating() as seen, _recording(workload) as instructions:
        call(workload.module)
    return instructions, list(seen.reads)


@contextlib.contextmanager
def _recording(workload: Workload) -> Iterator[list[_Instruction]]:
    paths = {id(each): path for owner in workload.modules[:1] for path, each in owner.named_modules()}
    instructions: list[_Instruction] = []

    def entered(frame: FrameType, *_: Any) -> Any:
        if not is_users(frame.f_code.co_filename):
            return None
        callers = (each.f_locals.get("self") for each in _stack(frame))
        module_path = next((paths[id(each)] for each in callers if id(each) in paths), "")

        def stepped(frame: FrameType, event: str, _: Any) -> Any:
            if event == "opcode":
                is_loop = frame.f_code.co_code[frame.f_lasti] == opmap["FOR_ITER"]
                line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                instructions.append(_Instruction(line, frame.f_lasti, is_loop, module_path))
            return stepped

        frame.f_trace, frame.f_trace_opcodes = stepped, True
        return stepped

    # Python 3.12 reports instructions only if some frame has asked for them before tracing begins.
    inspect.currentframe().f_trace_opcodes = True  # type: ignore[union-attr]
    before = sys.gettrace()
    sys.settrace(entered)
    try:
        yield instructions
    finally:
        sys.settrace(before)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
