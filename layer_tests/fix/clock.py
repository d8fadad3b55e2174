"""The time that `fix` may spend on its search."""

import math
import time
from numbers import Real

from layer_tests.check.arguments import Progress

# Unless a budget is given: so many seconds, and so many times what the first check of the model took.
_LEAST_SECONDS, _CHECKS = 90, 10


class OutOfTime(Exception):
    pass


class Clock:
    """Each step of the search is announced, and that is where it stops."""

    def __init__(self, tell: Progress, budget: float | None) -> None:
        self.announce = tell
        """For a step that is worth finishing."""
        self._start, self._given, self.budget = time.monotonic(), budget, math.inf

    def begin_search(self) -> None:
        first_check = time.monotonic() - self._start
        self.budget = _LEAST_SECONDS + _CHECKS * first_check if self._given is None else self._given

    def end_search(self) -> None:
        self.budget = math.inf

    def tell(self, text: str) -> None:
        if time.monotonic() - self._start > self.budget:
            raise OutOfTime
        self.announce(text)


def require_budget(seconds: object) -> None:
    if seconds is not None and not (isinstance(seconds, Real) and float(seconds) > 0):
        raise ValueError(f"the budget must be a positive number of seconds, not {seconds!r}")
