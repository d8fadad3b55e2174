"""A row of measures for each of several inputs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from layer_tests.engine.job import Execution
from layer_tests.engine.judge.loss import loss_of
from layer_tests.engine.judge.similarity import of_call
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.outputs import Outputs
from layer_tests.results.measures import InputResult
from layer_tests.results.result import Result, Status


def row_of(name: str, number: int, status: Status, eager: Outputs, got: Outputs, together: bool) -> InputResult:
    found, top1 = of_call(eager, got, together)
    loss = loss_of(eager, got, together).share
    return InputResult(name, number, status, loss if math.isfinite(loss) else None, found.cosine, top1)


def worst_first(rows: Iterable[InputResult]) -> tuple[InputResult, ...]:
    return tuple(
        sorted(rows, key=lambda row: (row.status == Status.PASS, -(math.inf if row.error is None else row.error)))
    )


def with_inputs(
    result: Result, reference: EagerReference, got: Sequence[Outputs], limit: float | None = None
) -> Result:
    """`limit` is that of the loss, if it is what the result failed by."""
    if len(got) < 2:
        return result
    blamed = {row.call for row in result.outputs if row.status.failed}
    rows = []
    for number, pair in enumerate(zip(reference.outputs, got, strict=True)):
        row = row_of(
            reference.workload.name_of(number), number, result.status, *pair, together=result.decoding is not None
        )
        if limit is not None:
            cleared = row.error is not None and row.error <= limit
        else:
            cleared = number not in blamed and any(each.call == number for each in result.outputs)
        rows.append(replace(row, status=Status.PASS) if cleared else row)
    return replace(result, inputs=worst_first(rows))


def with_last_input(result: Result, execution: Execution) -> Result:
    """Where eager or the device has stopped at one of several inputs, the result names it."""
    reference, call = execution.job.reference, execution.outcome.call
    if not (execution.outcome.failure and call is not None and isinstance(reference, EagerReference)):
        return result
    name, is_one_of_several = reference.workload.name_of(call), len(reference.workload.calls) > 1
    message = f"With {name}: {result.message}" if reference.workload.lead(call) else result.message
    return replace(result, message=message, inputs=(InputResult(name, call, result.status, None),) * is_one_of_several)
