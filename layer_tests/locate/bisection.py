"""Bisection: from steps that fail together to the fewest that still do."""

import bisect
from collections.abc import Callable, Sequence

from layer_tests.graph import Graph, Step
from layer_tests.locate.runner import CheckedSteps

# Past this many steps, dropping them one at a time would take longer than it is worth.
_PRUNED = 32


def smallest(
    graph: Graph, whole: CheckedSteps, attempt: Callable[[Sequence[Step]], CheckedSteps | None]
) -> CheckedSteps:
    """`attempt` gives a trial only where those steps fail in the way that is sought."""
    best = whole

    def fails(steps: Sequence[Step]) -> bool:
        nonlocal best
        if trial := attempt(steps):
            best = trial
        return trial is not None

    steps = best.steps
    bisect.bisect_left(range(1, len(steps)), True, key=lambda count: fails(steps[:count]))
    if len(best.steps) == 1 or fails(best.steps[-1:]):
        return best
    if len(ancestors := _ancestors(graph, best.steps)) < len(best.steps):
        fails(ancestors)
    steps, count = best.steps, 2
    while count < len(steps) and not fails(steps[-count:]):
        count *= 2
    bisect.bisect_left(range(count // 2 + 1, len(best.steps)), True, key=lambda count: fails(steps[-count:]))
    for step in best.steps if len(best.steps) <= _PRUNED else ():
        if len(best.steps) > 1:
            fails([other for other in best.steps if other != step])
    return best


def _ancestors(graph: Graph, steps: Sequence[Step]) -> list[Step]:
    """The last step, and those on which it depends."""
    needed = {steps[-1]}
    for step in reversed(steps):
        if step in needed:
            for tap in graph.needs[step]:
                born = graph.producers.get(tap.value, -1)
                positions = (born, *graph.writers(tap.value, born, tap.after + 1))
                needed |= {graph.step_at[position] for position in positions if position in graph.step_at}
    return [step for step in steps if step in needed]
