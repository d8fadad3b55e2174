"""`check`: a data set goes through the engine a batch at a time, so that memory does not grow with it."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from layer_tests.check.arguments import Progress, Request, request_of, taking
from layer_tests.check.batch import Checked, Questions, check_batch
from layer_tests.check.totals import Totals
from layer_tests.engine import progress
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.data_set import Batch, DataSet
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import Options
from layer_tests.results.result import Report, Stage
from layer_tests.saved_model.contents import contents_of

BATCH_BYTES = 128 << 20
"""Of inputs and outputs. A check holds a few copies of them."""
_BYTES_OF_A_CALL = 32 << 10


@taking(request_of)
def check(request: Request) -> Report:
    """Whether `module` computes the same on each device as it does eagerly, in evaluation mode.

    Wrong arguments raise. What goes wrong in the thing under test is a result. The caller's module, inputs and
    random state are left as they were.
    """
    return checked(request.data, request.options, Questions(request.other_inputs), request.progress).report


def run(workload: Workload, options: Options) -> Report:
    """`check`, for arguments that are already in order. It asks only about defects, on the given inputs alone."""
    return checked(DataSet(workload), options, Questions(other_inputs=False, loss=False)).report


def checked(data: DataSet, options: Options, asked: Questions, tell: Progress | None = None) -> Checked:
    """`check`, with what a search needs next. The report covers all inputs, and the rest is of the worst batch."""
    totals = Totals(options)
    for batch in data.batches(_share_of_a_batch(data, options)):
        if totals.is_decided:
            return totals.checked(f"The inputs after the first {batch.start:,} were not run.")
        with _counting(batch, data.count, tell) if tell else contextlib.nullcontext():
            own = replace(asked, other_inputs=False) if batch.start else asked
            totals.add(batch, check_batch(batch.workload, options, own))
    return totals.checked()


def checked_for_search(data: DataSet, options: Options, other_inputs: bool, tell: Progress) -> Checked:
    """The report covers all inputs. Of a data set, the rest is of the worst input alone."""
    found = checked(data, options, Questions(other_inputs), tell)
    if data.rest is None or found.worst is None or len(found.worst.calls) == len(found.workload.calls):
        return found
    alone = check_batch(found.worst, options, Questions(other_inputs=False))
    if alone.report.ok and not found.report.ok and options.min_agreement is None:
        # It fails only after the inputs before it.
        return found
    return replace(alone, report=found.report, input_name=found.worst.name_of(len(found.worst.calls) - 1))


def _share_of_a_batch(data: DataSet, options: Options) -> Callable[[Call], float]:
    """Outputs are taken to grow with the inputs. Where each call depends on all before it, all are one batch."""
    if data.rest is None or (options.ir and options.decode is None and contents_of(options).stateful):
        return lambda call: 0.0

    def size(call: Call) -> int:
        return max(1, sum(tensor.numel() * tensor.element_size() for tensor in call.tensors))

    outputs = EagerReference(data.held, options.timeout, "later").outputs
    growth = 1 + sum(each.tensor.nbytes for call in outputs for each in call) / size(data.held.calls[0])
    return lambda call: (_BYTES_OF_A_CALL + growth * size(call)) / BATCH_BYTES


@contextlib.contextmanager
def _counting(batch: Batch, count: int | None, tell: Progress) -> Iterator[None]:
    """Tells how far the worker is: once a second, and when the device first reaches the last input."""
    told_at, has_ended = 0.0, False

    def watch(entered: progress.Entered) -> None:
        nonlocal told_at, has_ended
        if entered.call is None or len(batch.workload.calls) == 1:
            return
        number, is_device = batch.number_of(entered.call) + 1, entered.stage is Stage.INFER
        told_at = told_at if entered.call else entered.at
        if (is_end := is_device and number == count and not has_ended) or entered.at > told_at + 1:
            told_at, has_ended = entered.at, has_ended or is_end
            tell(f"{'the device' if is_device else 'eager'}: input {number:,}" + (f" of {count:,}" if count else ""))

    token = progress.watcher.set(watch)
    try:
        yield
    finally:
        progress.watcher.reset(token)
