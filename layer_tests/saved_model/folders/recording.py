"""What enters each part of a pipeline while PyTorch runs it. This runs in the worker."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from layer_tests.engine import progress
from layer_tests.engine.capture.ir import read
from layer_tests.engine.reference.eager import Fresh
from layer_tests.engine.reference.evaluation import evaluating
from layer_tests.inputs.workload import Call
from layer_tests.results.result import Stage
from layer_tests.saved_model.folders.pipelines import Pipeline
from layer_tests.saved_model.folders.seams import Passage, Ports, Seam, Tensors, watched


@dataclass(frozen=True)
class Recorded:
    """Of one input."""

    passages: dict[str, Passage]
    """Of a part that runs several times, as a denoiser does, the middle one. Its outputs keep only their names."""
    lead: Tensors
    notes: tuple[str, ...]


def record(fresh: Fresh, seams: Sequence[Seam]) -> list[Recorded]:
    progress.enter(Stage.CONVERT)
    ports = {seam.name: Ports.of(read(seam.file)) for seam in seams}
    with progress.loading(Stage.REFERENCE):
        workload = fresh().ready()
    return [_recorded(workload.module.pipeline, seams, ports, call) for call in progress.each_call(workload.calls)]


def _recorded(pipeline: Pipeline, seams: Sequence[Seam], ports: Mapping[str, Ports], call: Call) -> Recorded:
    passages, notes = defaultdict[str, list[Passage]](list), []

    def keep(name: str, passage: Passage) -> None:
        progress.enter(Stage.REFERENCE)
        fitted = ports[name].fitted(passage.inputs)
        for key, tensor in fitted.items():
            if not tensor.is_floating_point() and (tensor != passage.inputs[key]).any():
                notes.append(f"The {name}'s IR takes {key} as integers, and the pipeline gives it fractions.")
        outputs = dict.fromkeys(passage.outputs, torch.empty(0))
        passages[name].append(replace(passage, inputs=passage.inputs | fitted, outputs=outputs))

    with contextlib.ExitStack() as stack, evaluating():
        for seam in seams:
            stack.enter_context(watched(pipeline.model, seam, ports[seam.name], functools.partial(keep, seam.name)))
        lead = call(pipeline.reach_all)
    if unreached := [seam.name for seam in seams if seam.name not in passages]:
        raise ValueError(f"they do not reach its {unreached[0]}")
    return Recorded({name: each[(len(each) - 1) // 2] for name, each in passages.items()}, lead, tuple(notes))
