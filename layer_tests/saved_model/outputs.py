"""Which of eager's outputs each output of a saved model is."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from layer_tests.inputs.outputs import Output, Outputs, arrange, layout_of


def matched(tensors: Sequence[torch.Tensor], names: Sequence[set[str]], eager: Outputs) -> tuple[Outputs, list[str]]:
    """By name where that tells, else in order; and the names of those that the model lacks.

    Eager's own values stand in for these, so that the judge is given the same structure.
    """
    keys = [_keys(each) for each in eager]
    hits = [[at for at, own in enumerate(keys) if own & port] for port in names]
    named = {found[0]: n for n, found in enumerate(hits) if len(found) == 1 and hits.count(found) == 1}
    others = [tensor for n, tensor in enumerate(tensors) if n not in named.values()]
    if not named or len(others) not in (0, len(eager) - len(named)):
        return arrange(tensors, layout_of(eager)), []
    lacking = [] if others else [each.name for at, each in enumerate(eager) if at not in named]
    rest = iter(others)
    chosen = [tensors[named[at]] if at in named else next(rest, each.tensor) for at, each in enumerate(eager)]
    return tuple(replace(each, tensor=tensor) for each, tensor in zip(eager, chosen, strict=True)), lacking


def _keys(output: Output) -> set[str]:
    place = output.place
    return {place[-1], ".".join(map(str, place))} if place and isinstance(place[-1], str) else set()
