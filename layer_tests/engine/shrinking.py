"""The smallest case that fails in the same way. Each caller says what a case is, and what is smaller."""

import time
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from layer_tests.results.result import Result

Case = TypeVar("Case")
Candidates = Iterable[tuple[Hashable, Callable[[], Case]]]
"""Smaller cases, the boldest first. Each has a name, and is built only if it is tried."""


def alike(first: Result, second: Result) -> bool:
    return (first.status, first.stage, first.cause) == (second.status, second.stage, second.cause)


def shrink(
    case: Case,
    result: Result,
    smaller: Callable[[Case, Result], Candidates[Case]],
    run: Callable[[Case], Result],
    seconds: float,
    max_runs: int = 48,
    same: Callable[[Result, Result], bool] = alike,
) -> tuple[Case, Result]:
    """Greedy, within a budget. A name whose case did not fail alike is not tried again."""
    deadline, refused = time.monotonic() + seconds, set[Hashable]()
    for _ in range(max_runs):
        chosen = next((each for each in smaller(case, result) if each[0] not in refused), None)
        if chosen is None or time.monotonic() + sum(result.times.values()) > deadline:
            break
        candidate = chosen[1]()
        if same(found := run(candidate), result):
            case, result = candidate, found
        else:
            refused.add(chosen[0])
    return case, result
