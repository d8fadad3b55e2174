"""In the worker: captures a subject, and takes it apart."""

import itertools
from dataclasses import replace
from typing import Any

import torch

from layer_tests import worker
from layer_tests.capture import capture
from layer_tests.locate import from_export, from_script
from layer_tests.locate.graph import START, Graph, Ref, Tap
from layer_tests.locate.origin import ModulePaths
from layer_tests.locate.piece import Piece, together
from layer_tests.result import Stage
from layer_tests.subject import Subject
from layer_tests.torch_private import tree_leaves
from layer_tests.torch_private.graphs import exported_arguments
from layer_tests.worker.parcel import Parcel


def study(parcel: Parcel[Subject], mode: str, dynamic: bool) -> tuple[Graph, dict[Tap, int]]:
    """The graph, and how many elements each of its intermediate values has in all calls together."""
    worker.enter(Stage.CAPTURE)
    given = parcel.open()
    subject = given.ready()
    graph = _read(given.module, subject, mode, dynamic)
    worker.enter(Stage.REFERENCE)
    taps = [tap for step in graph.steps for tap in (*step.results, *graph.needs[step]) if tap.after != START]
    plan = together(graph, graph.steps, [*taps, *graph.final], measure=True)
    if not plan.taps:
        return graph, {}
    # This run must not move a counter that the model keeps in a buffer.
    written = {v: w.clone() for v, w in graph.weights.items() if graph.writers(v, START, len(graph.nodes))}
    piece = Piece(replace(graph, weights={**graph.weights, **written}), plan)
    with torch.no_grad():
        counts = [piece(*(call.tensors[graph.inputs.index(t.value)] for t in plan.feeds)) for call in subject.calls]
    return graph, {tap: sum(map(int, each)) for tap, *each in zip(plan.taps, *counts, strict=True)}


def _read(original: Any, subject: Subject, mode: str, dynamic: bool) -> Graph:
    call, paths = subject.calls[0], ModulePaths(subject.module)
    if isinstance(original, torch.export.ExportedProgram):
        # Capturing it once more would lose the modules and lines that it remembers.
        named = call.with_tensors(map(Ref, itertools.count()))
        names, positional, _ = exported_arguments(original)
        leaves = tree_leaves((named.args, [named.kwargs[name] for name in names[positional:]]))
        return from_export.read(original, leaves, ModulePaths(None), "")
    program = capture(subject, mode, dynamic).program
    if isinstance(program, torch.export.ExportedProgram):
        return from_export.read(program, [Ref(n) for n in range(len(call.tensors))], paths, "module.")
    return from_script.read(program, paths)
