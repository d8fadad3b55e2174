"""The search for the layers that meet a budget, and its proof on inputs that it did not use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from layer_tests.check.arguments import Progress
from layer_tests.engine.job import execute
from layer_tests.fix.restoring.choice import Choice, Tried
from layer_tests.fix.restoring.trials import Budget, Measures, Trials
from layer_tests.locate.findings import Ranking, SizeAndLoss
from layer_tests.locate.ranking import LARGEST, LayerCosts, measuring
from layer_tests.saved_model.examination import Examination
from layer_tests.saved_model.restorable import PartlyRestored
from layer_tests.saved_model.words import percent

_EVERY, _RANKED_ON, _TRIED_ON = 4, 2, 4


@dataclass(frozen=True)
class Restoration:
    capture: PartlyRestored | None
    """None if the budget cannot be met."""
    note: str
    ranking: Ranking | None = None


class BudgetSearch:
    def __init__(self, found: Examination, trials: Trials, budget: Budget, tell: Progress) -> None:
        self._found, self._trials, self._budget, self._tell = found, trials, budget, tell
        capture = found.execution.job.capture
        self._stored = PartlyRestored(**vars(capture), weights=found.constants.weights)
        calls = trials.calls
        # The inputs of a model with state depend on each other.
        self._held = [] if found.stepped else list(calls[_EVERY - 1 :: _EVERY] or calls[1:][-1:])
        self._losses: dict[tuple[int, ...], float] = {}

    def run(self) -> Restoration:
        calls, kept_back = self._trials.calls, len(self._held)
        before = self._trials.measures(self._stored, calls)
        worst = sorted(set(calls) - set(self._held), key=lambda call: -before.losses[call])
        self._tell("measuring what each layer's compression costs")
        ranked_on = calls if self._found.stepped else worst[:_RANKED_ON]
        execution = execute(measuring(self._trials.exact(ranked_on), self._stored, before.loss(ranked_on)))
        if (costs := execution.outcome.latest(LayerCosts)) is None:
            return Restoration(None, f"The layers could not be ranked: {execution.result.message}")
        choice, latest = Choice(costs, self._budget.max_loss), before
        needs_all = self._found.stepped or self._budget.min_agreement is not None
        used = sorted(worst if needs_all else worst[:_TRIED_ON])
        while True:
            chosen = choice.best(lambda numbers: self._tried(costs, numbers, used), latest.loss(used))
            if chosen is None:
                left = self._losses.get(tuple(choice.order), before.loss(calls))
                why = "What is left comes from how the device computes, such as its precision or its KV cache."
                return Restoration(None, f"With every layer restored, the loss is {percent(left)}. {why}")
            self._tell(f"proving {len(chosen)} restored layers on all inputs")
            latest = self._trials.measures(capture := self._with(costs, chosen), calls)
            if all(self._budget.is_met(latest, each) for each in (calls, self._held) if each):
                ranking = self._ranking(costs, choice.order, chosen, before, latest)
                return Restoration(capture, self._proof(latest, kept_back), ranking)
            missed = [call for call in calls if call not in used and not self._budget.is_met(latest, [call])]
            joining = missed if needs_all else sorted(missed, key=lambda call: -latest.losses[call])[:_TRIED_ON]
            joining = joining or [call for call in calls if call not in used]
            if not joining:
                return Restoration(None, "The same model met the budget in one run and missed it in the next.")
            used[:] = sorted([*used, *joining])
            self._held = [call for call in self._held if call not in used]

    def _with(self, costs: LayerCosts, numbers: Sequence[int]) -> PartlyRestored:
        return replace(self._stored, layers=tuple(costs.layers[number] for number in numbers))

    def _tried(self, costs: LayerCosts, numbers: Sequence[int], calls: Sequence[int]) -> Tried:
        self._tell(f"trying {len(numbers)} of {len(costs.layers)} layers restored")
        measures = self._trials.measures(self._with(costs, numbers), calls)
        self._losses[tuple(numbers)] = measures.loss(calls)
        return Tried(self._budget.is_met(measures, calls), measures.loss(calls))

    def _ranking(
        self, costs: LayerCosts, order: Sequence[int], chosen: Sequence[int], before: Measures, after: Measures
    ) -> Ranking:
        first, last = (min(each.loss(self._trials.calls), LARGEST) for each in (before, after))
        losses = self._losses | {(): first, tuple(chosen): last}
        points = (SizeAndLoss(len(each), costs.size_with(each), min(loss, LARGEST)) for each, loss in losses.items())
        rows = costs.rows(list(dict.fromkeys([*chosen, *order])), len(chosen), self._stored.weights)
        return Ranking(self._found.result.label, rows, first, last, tuple(sorted(points, key=lambda each: each.size)))

    def _proof(self, measures: Measures, kept_back: int) -> str:
        joined = kept_back - len(self._held)
        also = f" Another {joined} had been kept back, but missed the budget and so joined the search." * bool(joined)
        if not self._held:
            return "The search used every input, so the budget is proved for no other. Give more inputs for that."
        found = f"the loss is {percent(measures.loss(self._held))}"
        if (share := measures.agreement(self._held)) is not None:
            found += f" and the agreement is {percent(share)}"
        unused = f"{len(self._held)} of the {len(self._trials.calls)} inputs"
        return f"The search did not use {unused}. On those, {found}.{also}"
