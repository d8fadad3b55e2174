"""Which layers to restore. The losses of single layers predict, and each choice is then tried."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from layer_tests.locate.ranking import LayerCosts

_PREDICTED_TRIALS, _SAVING_TRIALS, _REORDERINGS = 4, 4, 3

_Start = tuple[int, float]
"""How many of the layers are restored, in their order, and the loss that is left."""


@dataclass(frozen=True)
class Tried:
    meets_budget: bool
    loss: float


class Choice:
    def __init__(self, costs: LayerCosts, limit: float | None) -> None:
        """`limit` is of the loss. A budget of agreement has none, and nothing predicts when it is met."""
        self._limit, self._gains = limit, [each**2 for each in costs.alone]
        sizes = [max(layer.added_bytes, 0) for layer in costs.layers]
        # Being restored at all costs as much as the bytes of an average layer do.
        self._prices = [1 + size * len(sizes) / max(sum(sizes), 1) for size in sizes]
        self.order = sorted(range(len(sizes)), key=lambda n: -self._gains[n] / self._prices[n])
        self._too_few = 0

    def best(self, tried: Callable[[Sequence[int]], Tried], loss: float) -> list[int] | None:
        """None if all layers together are not enough. `loss` is that of the last choice that failed.

        It may be asked again, for a budget that has become harder to meet.
        """
        if not (enough := self._fewest(tried, None, (self._too_few, loss))):
            return None
        for _ in range(_REORDERINGS if enough[0] > _SAVING_TRIALS else 0):
            # The last layer was needed, and may have gained far more than was predicted. Then it should come first.
            self.order.insert(0, self.order.pop(enough[0] - 1))
            self._too_few, before = 0, enough
            if (enough := self._fewest(tried, before, before) or before)[0] == before[0]:
                break
        return self._cheaper(self.order[: enough[0]], enough[1], tried)

    def _fewest(self, tried: Callable[[Sequence[int]], Tried], enough: _Start | None, last: _Start) -> _Start | None:
        """The shortest start of `order` that meets the budget. `last` is the one that predicts."""
        trials = 0
        while (high := enough[0] if enough else len(self.order) + 1) - self._too_few > 1:
            count = self._predicted(*last) if trials < _PREDICTED_TRIALS else None
            count = min(max((self._too_few + high) // 2 if count is None else count, self._too_few + 1), high - 1)
            found, trials = tried(self.order[:count]), trials + 1
            last = count, found.loss
            if found.meets_budget:
                enough = last
            else:
                self._too_few = count
        return enough

    def _left(self, restored: Sequence[int]) -> float:
        """Errors add up in squares."""
        return math.fsum(self._gains[n] for n in set(self.order) - set(restored))

    def _predicted(self, known: int, loss: float) -> int | None:
        """How many are enough, if the first `known` leave this loss."""
        if self._limit is None or not (0 < loss < math.inf and (left := self._left(self.order[:known]))):
            return None
        allowed = left * (self._limit / loss) ** 2
        return next(count for count in range(len(self.order) + 1) if self._left(self.order[:count]) <= allowed)

    def _cheaper(self, chosen: list[int], loss: float, tried: Callable[[Sequence[int]], Tried]) -> list[int]:
        """The last layer may have gained more than was needed. Then an earlier one can go, or a cheaper one serves."""
        refused: list[set[int]] = [set(self.order[: self._too_few])]
        for _ in range(_SAVING_TRIALS):
            allowed = self._left(chosen) * (self._limit / loss) ** 2 if self._limit and loss else 0.0
            rests = [[n for n in chosen if n != dropped] for dropped in chosen]
            choices = [*rests, *([*rest, n] for rest in rests for n in self.order if n not in chosen)]
            cheaper = (each for each in choices if self._price(each) < self._price(chosen) - 0.1)
            likely = [each for each in cheaper if each and self._left(each) <= allowed and set(each) not in refused]
            if not likely:
                break
            if (found := tried(candidate := min(likely, key=self._price))).meets_budget:
                chosen, loss = candidate, found.loss
            refused.append(set(candidate))
        return chosen

    def _price(self, restored: Sequence[int]) -> float:
        return sum(self._prices[n] for n in restored)
