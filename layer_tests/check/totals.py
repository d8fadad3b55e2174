"""One result over all batches of a data set: the verdict of the worst, with the measures of all."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

from layer_tests.check.batch import Checked
from layer_tests.check.input_rows import worst_first
from layer_tests.check.loss import ShippedRun, has_defect
from layer_tests.check.tasks import with_agreement
from layer_tests.engine.judge.agreement import Agreement
from layer_tests.inputs.data_set import Batch
from layer_tests.options import Options
from layer_tests.results.measures import InputResult
from layer_tests.results.result import Pair, Report, Result
from layer_tests.saved_model.examination import Examination
from layer_tests.saved_model.folders.parts import Part


@dataclass
class _OfOneResult:
    worst: Result
    examination: Examination | None
    """That of the worst."""
    rows: list[InputResult] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    errors: list[float] = field(default_factory=list)
    times: Counter[str] = field(default_factory=Counter)
    tokens: list[tuple[int, int]] = field(default_factory=list)
    agreement: Agreement = field(default_factory=Agreement)

    def add(self, batch: Batch, found: Checked, result: Result) -> None:
        examination = found.examinations.get(result.label)
        if _badness(result) > _badness(self.worst):
            outputs = tuple(replace(row, call=batch.number_of(row.call)) for row in result.outputs)
            self.worst, self.examination = replace(result, outputs=outputs), examination
        own = (row for row in result.inputs if row.number or not batch.start)
        self.rows += [replace(row, number=batch.number_of(row.number)) for row in own]
        self.notes += result.notes
        self.errors += [] if result.max_error is None else [result.max_error]
        self.times.update(result.times)
        self.tokens += examination.tokens[batch.own] if examination else ()
        self.agreement = sum(found.agreements.get(result.label, [])[batch.own], self.agreement)

    @property
    def result(self) -> Result:
        result = self.worst
        if self.examination and result.decoding and len(self.tokens) > len(self.examination.tokens):
            told, recounted = self.examination.result, replace(self.examination, tokens=self.tokens).result
            message = recounted.message if result.message == told.message else result.message
            result = replace(result, message=message, decoding=recounted.decoding)
        largest = None if result.max_error is None else max(self.errors)
        return replace(result, inputs=worst_first(self.rows), max_error=largest, times=dict(self.times)).noting(
            *self.notes
        )


class Totals:
    """Of one part of the model."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._results: dict[str, _OfOneResult] = {}
        self._pairs: dict[tuple[str, str], Pair] = {}
        self._forecasts: dict[str, ShippedRun] = {}
        self._worst: Checked | None = None
        self._count = 0

    @property
    def is_decided(self) -> bool:
        """No further input can change a verdict."""
        return bool(self._results) and all(has_defect(each.worst) for each in self._results.values())

    def add(self, batch: Batch, part: Part, found: Checked) -> None:
        self._count += len(batch.workload.calls[batch.own])
        for result in found.report.results:
            first = _OfOneResult(result, found.examinations.get(result.label))
            self._results.setdefault(result.label, first).add(batch, found, result)
        for pair in found.report.pairs:
            known = self._pairs.get((pair.first, pair.second), pair)
            self._pairs[pair.first, pair.second] = max(known, pair, key=lambda p: (p.status.failed, p.max_error or 0))
        for forecast in found.forecasts:
            earlier = self._forecasts.get(forecast.precision, forecast)
            self._forecasts[forecast.precision] = max(earlier, forecast, key=lambda each: each.loss)
        worst = max(found.report.results, key=_badness)
        if self._worst is None or _badness(worst) > max(map(_badness, self._worst.report.results)):
            self._worst = replace(found, worst=self._worst_input(part, found, worst), agreements={})

    def checked(self, *notes: str) -> Checked:
        assert self._worst is not None
        results = (
            with_agreement(each.result, each.agreement, self._count, self._options).noting(*notes)
            for each in self._results.values()
        )
        report = Report(tuple(results), tuple(self._pairs.values()))
        return replace(self._worst, report=report, forecasts=list(self._forecasts.values()))

    def _worst_input(self, part: Part, found: Checked, result: Result) -> Part | None:
        is_made_up = len(found.workload.calls) > len(part.workload.calls)
        if is_made_up or not result.inputs or any(each.stepped for each in found.examinations.values()):
            return None
        example = [] if self._options.ir else [0]
        return replace(part, workload=part.workload.only(list(dict.fromkeys([*example, result.inputs[0].number]))))


def _badness(result: Result) -> tuple[bool, bool, float]:
    unmeasured = math.inf if result.status.failed else 0.0
    return has_defect(result), result.status.failed, unmeasured if result.loss is None else result.loss
