"""Which layers stay in FP32 when the rest computes in FP16 or BF16."""

from collections.abc import Iterator, Sequence

import torch

from layer_tests.fix.outcome import Action, Rewrite
from layer_tests.judge.tolerance import MASK, largest
from layer_tests.locate.graph import Graph, Step
from layer_tests.locate.runner import SubgraphRunner

# How many neighbours deep a region reaches, in turn. Values that were rounded on their way in can be the cause too.
_REACH = (0, 1, 2, 4, 8)


def overflowing(runner: SubgraphRunner, dtype: torch.dtype) -> set[Step]:
    """The steps that give or take a value which `dtype` cannot hold."""
    graph, end, found = runner.graph, torch.finfo(dtype).max, set[Step]()
    for batch in runner.batches(graph.steps):
        values = runner.values([tap for step in batch for tap in (*step.results, *graph.needs[step])])
        floats = {tap: tensors for tap, tensors in values.items() if tensors[0].is_floating_point()}
        large = {tap for tap, tensors in floats.items() if any(largest(x, below=MASK) > end for x in tensors)}
        found |= {step for step in batch if large.intersection((*step.results, *graph.needs[step]))}
    return found


def regions(graph: Graph, seeds: set[Step]) -> Iterator[list[Step]]:
    """Ever larger ones."""
    makers = {step: {graph.step_at.get(tap.after) for tap in graph.needs[step]} - {None} for step in graph.steps}
    region, last = set(seeds), set[Step]()
    for reach in range(_REACH[-1] + 1):
        if reach in _REACH and region != last:
            yield sorted(last := set(region))
        takers = {step for step in graph.steps if makers[step] & region}
        region |= takers | {maker for step in region for maker in makers[step] if maker}


def borders(graph: Graph, region: Sequence[Step]) -> tuple[list[int], list[int]]:
    """The values that enter the region from other steps, and those that it computes."""
    own = dict.fromkeys(tap.value for step in region for tap in step.results)
    taken = dict.fromkeys(tap.value for step in region for tap in graph.needs[step] if tap.value in graph.producers)
    return [value for value in taken if value not in own], list(own)


def described(graph: Graph, region: Sequence[Step]) -> list[Rewrite]:
    heads = map(graph.head, region)
    kept = (Rewrite(h.origin.module_path, h.op, h.origin.source, Action.FP32, "Kept in FP32.") for h in heads)
    return list(dict.fromkeys(kept))
