"""Captures a workload, and takes it apart."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from layer_tests.engine import progress, worker
from layer_tests.engine.capture import Capture, capture_for
from layer_tests.engine.worker.payload import Payload
from layer_tests.graph import START, Graph, Ref, Tap, from_fx, from_script
from layer_tests.graph.cutting import together
from layer_tests.graph.provenance import ModulePaths
from layer_tests.graph.running import GraphModule
from layer_tests.inputs.workload import Workload
from layer_tests.locate.runner import Inconclusive
from layer_tests.options import Options
from layer_tests.results.result import Stage
from layer_tests.support.torch_private import tree_leaves
from layer_tests.support.torch_private.graphs import exported_arguments


def taken_apart(payload: Payload[Workload], mode: str, options: Options) -> tuple[Graph, dict[Tap, int]]:
    """`read_graph`, in the worker. It raises `Inconclusive` if that fails."""
    outcome = worker.run(read_graph, payload.open, mode, options.shapes, timeout=options.timeout)
    if outcome.failure:
        error = outcome.raised and outcome.raised.exception()
        raise Inconclusive(str(error) if isinstance(error, from_script.UnreadableNode) else outcome.message)
    return outcome.value


def read_graph(fresh: Callable[[], Workload], mode: str, shapes: str) -> tuple[Graph, dict[Tap, int]]:
    """In the worker: the graph, and how many elements each of its intermediate values has in all calls together."""
    progress.enter(Stage.CAPTURE)
    given = fresh()
    workload = given.ready()
    graph = _read(given.module, workload, capture_for(mode, shapes, plain=False))
    return measured(graph, workload)


def measured(graph: Graph, workload: Workload) -> tuple[Graph, dict[Tap, int]]:
    progress.enter(Stage.REFERENCE)
    taps = [tap for step in graph.steps for tap in (*step.results, *graph.needs[step]) if tap.after != START]
    cut = together(graph, graph.steps, [*taps, *graph.final], measure=True)
    if not cut.taps:
        return graph, {}
    # This run must not move a counter that the model keeps in a buffer.
    written = {v: w.clone() for v, w in graph.weights.items() if graph.writers(v, START, len(graph.nodes))}
    subgraph = GraphModule(replace(cut.graph, weights={**cut.graph.weights, **written}))
    with torch.no_grad():
        counts = [subgraph(*(call.tensors[graph.inputs.index(t.value)] for t in cut.feeds)) for call in workload.calls]
    return graph, {tap: sum(map(int, each)) for tap, *each in zip(cut.taps, *counts, strict=True)}


def _read(original: Any, workload: Workload, capture: Capture) -> Graph:
    call, paths = workload.calls[0], ModulePaths(workload.module)
    if isinstance(original, torch.export.ExportedProgram):
        # Capturing it once more would lose the modules and lines that it remembers.
        named = call.with_tensors(map(Ref, itertools.count()))
        names, positional, _ = exported_arguments(original)
        leaves = tree_leaves((named.args, [named.kwargs[name] for name in names[positional:]]))
        return from_fx.read(original.module(), leaves)
    program = capture(workload).program
    if isinstance(program, torch.export.ExportedProgram):
        return from_fx.read(program.module(), [Ref(n) for n in range(len(call.tensors))], paths, "module.")
    return from_script.read(program, paths)
