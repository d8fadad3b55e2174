"""Any number of inputs through one compiled model, one at a time, so that memory does not grow with them.

Each input gets a quick look in the worker, which allows no more than the judge would. What fails that look is then
checked in full, the worst first.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from layer_tests.check.checking import Checked, checked
from layer_tests.check.input_rows import row_of, worst_first
from layer_tests.engine import progress
from layer_tests.engine.backends.base import Executable, RunInfo
from layer_tests.engine.capture import Captured
from layer_tests.engine.job import Job
from layer_tests.engine.judge import Criteria, Expected, Verdict, judge
from layer_tests.engine.judge.loss import Loss
from layer_tests.engine.reference.draws import drawing
from layer_tests.engine.reference.eager import Fresh, in_float64, minus
from layer_tests.engine.reference.evaluation import evaluating
from layer_tests.engine.reference.nudging import find_signal
from layer_tests.engine.reference.rounding import InFloat64
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.outputs import Outputs, arrange, layout_of, snapshot
from layer_tests.inputs.sizes import Shapes
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import Options
from layer_tests.results.measures import InputResult
from layer_tests.results.result import Report, Result, Stage, Status
from layer_tests.saved_model import decoding
from layer_tests.saved_model.contents import IrContents, facts_of
from layer_tests.saved_model.examination import ran
from layer_tests.saved_model.limits import compression_of
from layer_tests.saved_model.outputs import matched
from layer_tests.saved_model.variants import Restored

_CHECKED_TOGETHER = 8


@dataclass(frozen=True)
class Sample:
    name: str
    load: Callable[[Any], Call]
    """Reads it, as this module takes it."""


@dataclass
class _Position:
    number: int = -1


@dataclass
class _Streamed:
    rows: list[InputResult] = field(default_factory=list)
    max_error: float = 0.0
    tokens: list[tuple[int, int]] = field(default_factory=list)


def run(
    module: Any,
    samples: Sequence[Sample],
    options: Options,
    tell: Callable[[str], object],
    searching: bool = False,
    forecasts: bool = False,
) -> Checked:
    """The report covers all of them. For `searching`, the rest is of the worst. `forecasts` are of the first."""

    last, shown = 0.0, 0

    def told(entered: progress.Entered) -> None:
        nonlocal last, shown
        count = (_latest(entered.tracked, _Position) or _Position()).number + 1
        if count not in (0, shown) and (count in (1, len(samples)) or entered.at > last + 1):
            last, shown = entered.at, count
            tell(f"input {count} of {len(samples)}")

    token = progress.watcher.set(told)
    try:
        return _DataSet(module, samples, options, tell).run(searching, forecasts)
    finally:
        progress.watcher.reset(token)


class _DataSet:
    def __init__(self, module: Any, samples: Sequence[Sample], options: Options, tell: Callable[[str], object]) -> None:
        self._module, self._samples, self._options, self._tell = module, samples, options, tell
        self._facts = facts_of(options) if options.ir else None

    def run(self, searching: bool, forecasts: bool) -> Checked:
        if self._facts and self._facts.stateful and self._options.decode is None:
            # Each of these depends on all before it.
            return self._checked(range(len(self._samples)), forecasts=forecasts)
        first = self._checked([0], streaming=True, forecasts=forecasts)
        rows = {result.label: self._rows(first, result) for result in first.report.results}
        results = {result.label: result for result in first.report.results}
        suspects = [row for own in rows.values() for row in own if row.status != Status.PASS]
        numbers = list(dict.fromkeys(row.number for row in worst_first(suspects)))
        later = range(1, len(numbers), _CHECKED_TOGETHER)
        undecided = {label for label, own in rows.items() if any(row.status != Status.PASS for row in own)}
        undecided -= {label for label in undecided if numbers[0] == 0 and results[label].status.failed}
        shown = first
        for batch in [numbers[:1], *(numbers[at : at + _CHECKED_TOGETHER] for at in later)]:
            if not undecided:
                break
            self._tell(f"checking {', '.join(self._samples[n].name for n in batch)} in full")
            again = self._checked(batch)
            for result in (each for each in again.report.results if each.label in undecided):
                statuses = {row.number: row.status for row in result.inputs} or dict.fromkeys(batch, result.status)
                own = rows[result.label]
                rows[result.label] = [replace(row, status=statuses.get(row.number, row.status)) for row in own]
                if result.status.failed:
                    undecided.remove(result.label)
                    results[result.label], shown = result, again if shown is first else shown
        worst = [row.number for row in worst_first([row for own in rows.values() for row in own])[:1]]
        final = (self._whole(first, result, rows[label]) for label, result in results.items())
        report = Report(tuple(final), shown.report.pairs)
        if shown is first and worst not in ([], [0]) and searching:
            shown = self._checked(worst)
        return replace(shown, report=report, forecasts=[replace(each, of_first=True) for each in first.forecasts])

    def _rows(self, first: Checked, result: Result) -> list[InputResult]:
        tracked, examination = first.tracked[result.label], first.examinations.get(result.label)
        rows = _rows_of(tracked, result, self._samples)
        if examination and examination.compression and not examination.execution.criteria.explicit and rows:
            statuses = [examination.verdict.status if examination.defects else Status.PASS] * len(rows)
            if not (examination.defects or examination.execution.result.status.failed):
                self._tell("each input again, with the compression taken back")
                exact = ran(replace(examination.exact, afterwards=self._stream(examination.exact)))
                failed = {
                    row.number: row.status for row in _rows_of(exact.outcome.tracked, exact.result, self._samples)
                }
                statuses = [Status(failed.get(row.number, Status.PASS)) for row in rows]
            rows = [replace(row, status=status) for row, status in zip(rows, statuses, strict=True)]
        shipped = first.shipped.get(result.label)
        if shipped and shipped.is_lowered:
            lowered = _rows_of(shipped.execution.outcome.tracked, shipped.execution.result, self._samples)
            by_number = {row.number: row for row in lowered}
            rows = [by_number.get(row.number, row) if row.status == Status.PASS else row for row in rows]
        limit = shipped.limit if shipped else examination.limit if examination else None
        if limit is not None or (examination and examination.judges_loss):
            limit = math.inf if limit is None else limit
            over = [row.status == Status.PASS and (row.error is None or row.error > limit) for row in rows]
            rows = [replace(row, status=Status.WRONG_VALUE) if o else row for row, o in zip(rows, over, strict=True)]
        completed = result.stage is Stage.COMPARE
        return [replace(row, status=result.status) if completed and not row.number else row for row in rows]

    def _whole(self, first: Checked, result: Result, rows: list[InputResult]) -> Result:
        """The verdict on one input, with the measures of all."""
        streamed = _latest(first.tracked[result.label], _Streamed)
        if streamed is None:
            return result
        if (examination := first.examinations.get(result.label)) and not result.status.failed:
            loss = max(row.error or 0.0 for row in rows)
            result = replace(examination, loss=loss, tokens=streamed.tokens).result
        if (shipped := first.shipped.get(result.label)) and not result.status.failed:
            result = replace(shipped, losses=[Loss(row.error or 0.0) for row in rows]).onto(result)
        largest = max(result.max_error or 0.0, streamed.max_error) if result.stage is Stage.COMPARE else None
        return replace(result, inputs=worst_first(rows), max_error=largest)

    def _workload(self, numbers: Sequence[int]) -> tuple[list[int], Workload]:
        """A new conversion always has the first input for its example."""
        numbers = list(dict.fromkeys([*([] if self._options.ir else [0]), *numbers]))
        first, *more = (self._samples[number].load(self._module) for number in numbers)
        return numbers, Workload.of(self._module, first, more, [self._samples[number].name for number in numbers])

    def _checked(self, wanted: Sequence[int], streaming: bool = False, forecasts: bool = False) -> Checked:
        numbers, workload = self._workload(wanted)
        found = checked(workload, self._options, self._stream if streaming else None, streaming, forecasts=forecasts)

        def named(result: Result) -> Result:
            position = _latest(found.tracked[result.label], _Position)
            message = result.message
            # The judge names the input itself.
            if result.status.failed and result.stage in (Stage.REFERENCE, Stage.INFER):
                among = [position.number] if position else wanted
                message = f"With {' or '.join(self._samples[n].name for n in among[:_CHECKED_TOGETHER])}: {message}"
            rows = (replace(row, number=numbers[row.number]) for row in result.inputs)
            outputs = tuple(replace(row, call=numbers[row.call]) for row in result.outputs)
            return replace(result, message=message, inputs=tuple(rows), outputs=outputs)

        report = Report(tuple(map(named, found.report.results)), found.report.pairs)
        return replace(found, report=report, input_name=workload.name_of(len(numbers) - 1) if len(wanted) == 1 else "")

    def _stream(self, job: Job) -> Any:
        facts = self._facts if job.capture.mode == "ir" else None
        criteria = replace(job.criteria, float64=job.backend.native_float64)
        return functools.partial(
            _stream, self._samples, criteria, facts, isinstance(job.capture, Restored), job.same_draws
        )


def _latest(tracked: Sequence[object], kind: Any) -> Any:
    return next((each for each in tracked if isinstance(each, kind)), None)


def _rows_of(tracked: Sequence[object], result: Result, samples: Sequence[Sample]) -> list[InputResult]:
    """A run that stopped has only the input at which it did."""
    if streamed := _latest(tracked, _Streamed):
        return list(streamed.rows)
    position = _latest(tracked, _Position)
    return [InputResult(samples[position.number].name, position.number, result.status, None)] if position else []


def _stream(
    samples: Sequence[Sample],
    criteria: Criteria,
    facts: IrContents | None,
    is_exact: bool,
    same_draws: bool,
    payload: Payload[Workload],
    captured: Captured,
    executable: Executable,
    info: RunInfo,
) -> None:
    """In the worker."""
    position, found, shapes = progress.track(_Position()), _Streamed(), Shapes()
    given = replace(payload.open(), same_draws=same_draws)
    module, first = given.ready().module, given.calls[0]
    decoder = module if isinstance(module, decoding.Decoder) else None
    criteria = replace(criteria, precision=info.precision)
    if facts and compression_of(facts, info) and not (is_exact or criteria.explicit):
        criteria = replace(criteria, strict=False, atol=1e300, exact_integers=False)
    widened = functools.cache(payload.open)
    for position.number, sample in enumerate(samples):
        progress.enter(Stage.REFERENCE)
        call = sample.load(decoder.model if decoder else given.module)
        call = decoder.continued(decoding.prompt_of(call, decoder.model)) if decoder else call
        call = Workload.of(module, first, [call]).calls[1]
        shapes.add(tuple(tensor.shape for tensor in call.tensors))
        with evaluating() as seen, drawing(given):
            result = call.copy()(module)
        eager = snapshot(result)
        del result
        progress.enter(Stage.INFER)
        got = executable(call)
        if facts or captured.plain:
            tensors, names = [each.tensor for each in got], [] if decoder else info.output_names
            got = matched(tensors, names, eager)[0] if facts else arrange(tensors, layout_of(eager))
        alone = {"calls": (call,), "same_draws": same_draws, "dtypes_read": seen.dtypes_read}
        narrow, wide = (functools.partial(_with_own_inputs, each, alone) for each in (payload.open, widened))
        verdict = _quick_look(eager, got, criteria, narrow, wide, seen.only_casts)
        found.rows.append(row_of(sample.name, position.number, verdict.status, eager, got, decoder is not None))
        found.max_error = max(found.max_error, verdict.max_error or 0.0)
        found.tokens += [decoding.differing_tokens(eager, got)] if decoder else []
    # Only now, since all that is tracked is sent again with each stage.
    progress.track(found)
    progress.track(shapes)


def _with_own_inputs(fresh: Fresh, changes: dict[str, Any]) -> Workload:
    workload = replace(fresh(), **changes)
    return replace(workload, calls=tuple(call.copy() for call in workload.calls))


def _quick_look(eager: Outputs, got: Outputs, criteria: Criteria, narrow: Fresh, wide: Fresh, casts: bool) -> Verdict:
    """`wide` may give the same module each time, which saves making its weights float64 for each input."""
    expected = [Expected(each, by_parts=True).all_offset() for each in eager]
    verdict = judge(expected, got, criteria, ("", ""))
    if not (verdict.status.failed and verdict.roundable):
        return verdict
    try:
        (exact,) = in_float64(wide, mode := InFloat64(casts))
        errors = (minus(wider.tensor, each.tensor) for wider, each in zip(exact, eager, strict=False))
        expected = [replace(e, error=x, has_steps=mode.saw_steps) for e, x in zip(expected, errors, strict=False)]
        if not (verdict := judge(expected, got, criteria, ("", ""))).status.failed:
            return verdict
        signal = find_signal(narrow)
        return judge([replace(e, signal=signal.get((0, n))) for n, e in enumerate(expected)], got, criteria, ("", ""))
    except Exception:
        return verdict
