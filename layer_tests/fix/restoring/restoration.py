"""From a saved model that fails its check to one that passes it: first its defects, and then its loss."""

import functools
from dataclasses import replace
from pathlib import Path

from layer_tests.check import checking
from layer_tests.check.arguments import BUDGET_MIB, Progress
from layer_tests.check.batch import Checked, Questions
from layer_tests.check.loss import has_defect
from layer_tests.engine.capture.ir import SavedModel
from layer_tests.fix import files
from layer_tests.fix.outcome import Action, Fixed, Rewrite, Sizes, Timing
from layer_tests.fix.restoring.budget import BudgetSearch
from layer_tests.fix.restoring.trials import Budget, Trials
from layer_tests.graph.provenance import Source
from layer_tests.inputs.data_set import DataSet
from layer_tests.inputs.workload import Workload
from layer_tests.locate.ranking import ACTIVATIONS
from layer_tests.locate.search import search
from layer_tests.options import Options
from layer_tests.results.result import Status
from layer_tests.saved_model.examination import Examination, departures_of, error_of
from layer_tests.saved_model.restorable import PartlyRestored
from layer_tests.saved_model.variants import Restored
from layer_tests.saved_model.weights import Weight
from layer_tests.support import scratch

# One defect can hide another.
_ROUNDS = 3


def restored(workload: Workload, options: Options, tell: Progress) -> Fixed:
    if options.rtol is not None or options.atol is not None:
        raise ValueError(
            "the budget of a saved model is max_loss or min_agreement, so fix takes no rtol or atol with ir"
        )
    with scratch.folder() as folder:
        return _Restorer(workload, options, tell, folder).run()


class _Restorer:
    def __init__(self, workload: Workload, options: Options, tell: Progress, folder: Path) -> None:
        self._workload, self._given, self._tell, self._folder = workload, options, tell, folder
        self._options = options
        """With the latest file."""
        self._rewrites: list[Rewrite] = []

    def run(self) -> Fixed:
        self._tell("checking the saved model")
        found, examination = self._checked()
        given, trials = examination, Trials(examination, self._options)
        for _ in range(_ROUNDS):
            if not (has_defect(found.report.results[0]) and (capture := self._without_defects(examination))):
                break
            self._go_on_with(capture, Trials(examination, self._options))
            self._tell("checking the model without its defects")
            found, examination = self._checked()
        if has_defect(result := found.report.results[0]):
            culprits = search(found, self._options, BUDGET_MIB, self._tell).culprits if result.status.wrong else []
            note = "Only a constant can be put back in a saved model. For any other defect, convert the module anew."
            return Fixed(found.report, rewrites=self._rewrites, unmended=culprits, notes=(note,) * result.status.wrong)
        fixed = Fixed(found.report, rewrites=self._rewrites)
        if result.status.failed:
            shipped = found.shipped.get(result.label)
            budget = Budget(shipped.limit if shipped else examination.limit, self._options.min_agreement)
            own = trials if examination is given else Trials(examination, self._options)
            outcome = BudgetSearch(examination, own, budget, self._tell).run()
            fixed = replace(fixed, notes=(outcome.note,), ranking=outcome.ranking)
            if outcome.capture is None or outcome.ranking is None:
                return fixed
            for layer, row in zip(outcome.capture.layers, outcome.ranking.layers, strict=False):
                is_unweighted = row.format == ACTIVATIONS
                how = "Its inputs are no longer quantised." if is_unweighted else f"It is restored from {row.format}."
                self._rewrites.append(Rewrite(layer.path, layer.op, Source(), Action.RESTORED, how))
            self._go_on_with(outcome.capture, own)
            self._tell("checking the restored model")
            fixed = replace(fixed, report=checking.run(self._workload, self._options))
        return self._finished(fixed, given, trials) if fixed.report.ok else fixed

    def _checked(self) -> tuple[Checked, Examination]:
        found = checking.checked(DataSet(self._workload), self._options, Questions(), self._tell)
        (examination,) = found.examinations.values()
        return found, examination

    def _go_on_with(self, capture: PartlyRestored, trials: Trials) -> None:
        trials.write(capture, path := self._folder / f"{len(self._rewrites)}.xml")
        self._options = replace(self._options, ir=str(path))

    def _without_defects(self, found: Examination) -> PartlyRestored | None:
        """None if the source of no defect is known."""
        constants, job = found.constants, found.execution.job
        known = [each for each in found.defects if each.source is not None or each in constants.quantisers]
        departures = [each for each in found.departures if each.source is not None]
        if found.has_wrong_graph and found.verdict.status is Status.WRONG_VALUE:
            self._tell("comparing each constant with its source")
            error = error_of(found.exact)
            for each in departures_of(found, self._options):
                capture = Restored(**vars(job.capture), weights=constants.weights, departures=(*departures, each))
                if (less := error_of(replace(found.exact, capture=capture))) < 0.9 * error:
                    departures, error = [*departures, each], less
        self._rewrites += map(_mended, [*known, *(each.weight for each in departures)])
        capture = Restored(**vars(job.capture), weights=constants.weights, departures=tuple(departures))
        return PartlyRestored(**vars(capture), defects=tuple(known)) if known or departures else None

    def _finished(self, fixed: Fixed, given: Examination, trials: Trials) -> Fixed:
        path, capture = Path(str(self._options.ir)), given.execution.job.capture
        assert isinstance(capture, SavedModel)
        save = functools.partial(files.save, self._workload, self._options)
        fixed = replace(fixed, model=files.read(path), _save=save, config=dict(self._given.config))
        if not self._rewrites:
            return fixed
        self._tell("timing the models")
        in_fp32 = Restored(**vars(capture), weights=given.constants.weights)
        before, after, plain = map(trials.seconds, (capture, replace(capture, path=str(path)), in_fp32))
        size, grown = (_bytes_of(each) for each in (Path(str(self._given.ir)), path))
        sizes = Sizes(size, grown, size + sum(each.added_bytes for each in given.constants.weights))
        return replace(fixed, sizes=sizes, timing=None if after is None else Timing(before, after, plain))


def _bytes_of(ir: Path) -> int:
    return sum(each.stat().st_size for each in {ir, ir.with_suffix(".bin")} if each.exists())


def _mended(weight: Weight) -> Rewrite:
    how = "is removed" if weight.format == "quantiser" else "has its source's values again"
    return Rewrite(weight.module_path, weight.op, Source(), Action.RESTORED, f"{weight.name} had a defect, and {how}.")
