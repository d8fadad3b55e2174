"""`check`: a data set goes through the engine a batch at a time, so that memory does not grow with it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from layer_tests.check.arguments import CheckRequest, Progress, request_of, taking
from layer_tests.check.batch import Checked, Questions, check_batch
from layer_tests.check.totals import Totals
from layer_tests.engine import progress
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.data_set import Batch, DataSet
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import Options
from layer_tests.results.result import WHOLE, Report, Stage
from layer_tests.saved_model.contents import contents_of
from layer_tests.saved_model.folders.parts import parts_of

BATCH_BYTES = 128 << 20
"""Of inputs and outputs. A check holds a few copies of them."""
_BYTES_OF_A_CALL = 32 << 10


@taking(request_of)
def check(request: CheckRequest) -> Report:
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
    totals, notes = dict[str, Totals](), []
    for batch in data.batches(_share_of_a_batch(data, options)):
        if totals and all(each.is_decided for each in totals.values()):
            notes.append(f"The inputs after the first {batch.start:,} were not run.")
            break
        own = replace(asked, other_inputs=False) if batch.start else asked
        for part in parts_of(batch.workload, options):
            if part.name == WHOLE and any(each.is_decided for each in totals.values()):
                # A part has a defect, and the whole would only show that again.
                continue
            if tell and part.name:
                tell("checking all parts together" if part.name == WHOLE else f"checking the {part.name}")
            with _counting(batch, data.count, tell) if tell else contextlib.nullcontext():
                totals.setdefault(part.name, Totals(part.options)).add(batch, part, check_batch(part, own))
    return _joined([each.checked(*notes) for each in totals.values()])


def checked_for_search(data: DataSet, options: Options, other_inputs: bool, tell: Progress) -> Checked:
    """The report covers all inputs. Of a data set, the rest is of the worst input alone."""

    def narrowed(found: Checked) -> Checked:
        if found.worst is None or len((worst := found.worst.workload).calls) == len(found.workload.calls):
            return found
        alone = check_batch(found.worst, Questions(other_inputs=False))
        if alone.report.ok and not found.report.ok and options.min_agreement is None:
            # It fails only after the inputs before it.
            return found
        return replace(alone, report=found.report, input_name=worst.name_of(len(worst.calls) - 1))

    whole = checked(data, options, Questions(other_inputs), tell)
    return whole if data.rest is None else _joined([narrowed(each) for each in whole.parts or [whole]])


def _joined(parts: Sequence[Checked]) -> Checked:
    if len(parts) == 1:
        return parts[0]
    reports = [each.report for each in parts]
    report = Report(sum((each.results for each in reports), ()), sum((each.pairs for each in reports), ()))
    forecasts = sorted((forecast for each in parts for forecast in each.forecasts), key=lambda each: each.loss)
    worst = {each.precision: each for each in forecasts}
    return Checked(report, parts[0].workload, forecasts=list(worst.values()), parts=tuple(parts))


def _share_of_a_batch(data: DataSet, options: Options) -> Callable[[Call], float]:
    """Outputs are taken to grow with the inputs. Where each call depends on all before it, all are one batch."""
    if data.rest is None:
        return lambda call: 0.0
    first = next(parts_of(data.held, options))
    if first.options.ir and first.options.decode is None and contents_of(first.options).stateful:
        return lambda call: 0.0

    def size(call: Call) -> int:
        return max(1, sum(tensor.numel() * tensor.element_size() for tensor in call.tensors))

    outputs = EagerReference(first.workload, options.timeout, "later").outputs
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
