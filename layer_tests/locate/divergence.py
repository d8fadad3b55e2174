"""Where a saved model first parts from eager. Its graph may be unlike eager's, so tensors are matched by value.

From a wrong output, the search goes back through the tensors that the other side does not have. Where that ends,
right values went in and a wrong one came out.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.base import Backend, RunInfo
from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.capture.ir import SavedModel, Stepped
from layer_tests.engine.judge.intermediates import nearest, same_sketch, sketch
from layer_tests.engine.model_file import ModelFile
from layer_tests.engine.reference.eager import Fresh
from layer_tests.graph.provenance import Source
from layer_tests.inputs.workload import Call, Workload
from layer_tests.locate.findings import Operation
from layer_tests.locate.onnx_values import observed_in_onnx
from layer_tests.locate.recording import Observation, ObservedRun, observed_in_eager
from layer_tests.results.result import Stage
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.saved_model.names import Paths, operator_of
from layer_tests.saved_model.storage import MOVING, kind

# Relative errors below which two tensors are the same. The first that leaves a clear step is used.
_SAME = (3e-6, 1e-5, 3e-5, 1e-4, 1e-3)
_CLEAR, _AHEAD, _DWARFED = 3, 3, 100
# The sizes of its tensors are unknown until it has run.
_PASSES_OF_A_FILE = 4


@dataclass(frozen=True)
class Divergence:
    operation: Operation
    step: int
    steps: int
    error: float | None
    """Of the saved model's nearest tensor. None if none is near."""
    node: str
    after: bool = False
    """The operation is right, and the saved model then changes its result."""


def first_divergence(
    fresh: Fresh, capture: SavedModel, backend: Backend, calls: Sequence[int], step: int | None, budget: int
) -> Divergence | None:
    """In the worker. The last of `calls` is wrong, at this `step` of decoding."""
    with progress.loading(Stage.REFERENCE):
        workload = fresh().ready()
    workload = replace(workload, calls=tuple(workload.calls[number] for number in calls))
    if step and not workload.module.cache_name:
        raise ValueError("the module has no key-value cache, so its tensors after the prompt are unlike the IR's")
    if step is not None:
        later, workload.module.steps = workload.module.steps - step, step
        call = workload.calls[-1]
        workload = replace(workload, calls=(replace(call, args=tuple(x[:, : x.shape[1] - later] for x in call.args)),))
        capture = replace(capture, decode=step)
    is_file = isinstance(workload.module, ModelFile)
    eager = _observed_in_file(workload) if is_file else observed_in_eager(workload, step, sketch)
    passes = math.ceil(2 * 4 * sum(each.size for each in eager.values) / budget) or 1
    saved = _observed_in_saved(workload, capture, backend, passes)
    _match(eager, saved)
    # An output that the saved model lacks is no wrong one.
    sizes = {saved.values[end].size for end in saved.outputs}
    eager.outputs = [end for end in eager.outputs if eager.values[end].size in sizes] or eager.outputs
    paths, fallback, largest = Paths(unwrapped(workload.module)), None, 0.0
    steps: list[tuple[float, Divergence]] = []
    for same in _SAME:
        wrong = _wrong(eager, same)
        roots, theirs = _roots(eager, wrong), _roots(saved, _wrong(saved, same))
        named = {paths.of(saved.values[at].node.get_friendly_name()) for at in theirs}
        roots.sort(key=lambda at: _path(eager.values[at]) not in named)
        clear = [(size, at) for at in roots if (size := _lasting(eager, wrong, at)) > _CLEAR * same]
        steps += [(size, _blamed(eager, saved, at, theirs, paths, same)) for size, at in clear]
        # A step that only eager has may be a view that conversion has folded away.
        largest = max([largest, *(size for size, at in clear if _path(eager.values[at]) in named and size < math.inf)])
        fallback = _blamed(eager, saved, roots[0], theirs, paths, same) if roots else fallback
    # Attention over large scores makes a step of rounding, too.
    return next((place for size, place in steps if size > min(largest / _DWARFED, _SAME[-1])), fallback)


def _path(value: Observation) -> str | None:
    return value.operation.module_path if value.operation else None


def _blamed(
    eager: ObservedRun, saved: ObservedRun, root: int, theirs: list[int], paths: Paths, same: float
) -> Divergence:
    """Eager alone cannot tell a wrong operation from a change that was put in ahead of it."""

    def found(at: int, node: Any = None, after: bool = False) -> Divergence:
        value = eager.values[at]
        assert value.operation
        error = None if after or value.distance > 0.5 else value.distance
        return Divergence(
            value.operation, at, len(eager.values), error, node.get_friendly_name() if node else "", after
        )

    first = eager.values[root]
    for node in (saved.values[at].node for at in theirs):
        if paths.of(node.get_friendly_name()) == _path(first) and kind(node) not in MOVING:
            return found(root, node)
    for number in theirs:
        value, before = saved.values[number], [saved.values[at].sketch for at in saved.nodes[number].reads]
        own = paths.of(value.node.get_friendly_name())
        for at, taken in ((at, eager.values[at]) for at in eager.nodes[root].reads):
            if not taken.varies and taken.distance > same and own and _path(taken) == own:
                return found(at, value.node)
            is_changed = value.size == taken.size and any(same_sketch(each, taken.sketch, same) for each in before)
            readers = (each.get_node() for each in value.node.output(0).get_target_inputs())
            put_in = own is not None or any(_stands_for(each, first, paths) for each in readers)
            if is_changed and put_in and kind(value.node) not in MOVING and taken.operation:
                return found(_made(eager, at), value.node, after=True)
    return found(root)


def _stands_for(node: Any, value: Observation, paths: Paths) -> bool:
    """A convolution loses its name when a batch norm is folded into it."""
    if (path := paths.of(node.get_friendly_name())) is not None:
        return path == _path(value)
    return "Convolution" in kind(node) and value.operation is not None and "conv" in value.operation.op


def _made(run: ObservedRun, at: int) -> int:
    """Past views and dropout, to the operation that computed these values."""
    for before in run.nodes[at].reads:
        if run.values[before].operation and same_sketch(run.values[at].sketch, run.values[before].sketch, 0):
            return _made(run, before)
    return at


def _wrong(run: ObservedRun, same: float) -> set[int]:
    """What leads to an output only through tensors that the other side lacks."""
    return run.graph.ancestors(run.outputs, lambda at: not run.values[at].distance <= same)


def _roots(run: ObservedRun, wrong: set[int]) -> list[int]:
    """In order. Masks, indices and constants are passed over, since the two sides often make them in other ways."""
    tainted, roots = set[int](), []
    for at in sorted(wrong):
        if not tainted.isdisjoint(run.nodes[at].reads):
            tainted.add(at)
        elif run.values[at].telling and run.nodes[at].reads:
            tainted.add(at)
            roots.append(at)
    return roots


def _lasting(run: ObservedRun, wrong: set[int], root: int) -> float:
    """The least error among the next few tensors. A fused operation has no match, though nothing is wrong with it."""
    chain = [root]
    for at in sorted(each for each in wrong if each > root):
        if len(chain) <= _AHEAD and chain[-1] in run.nodes[at].reads:
            chain.append(at)
    return min(run.values[at].distance for at in chain)


def _match(eager: ObservedRun, saved: ObservedRun) -> None:
    groups: dict[int, tuple[list[Observation], list[Observation]]] = defaultdict(lambda: ([], []))
    for side, run in enumerate((eager, saved)):
        for value in run.values:
            if value.sketch is not None:
                groups[value.size][side].append(value)
    for sides in (each for each in groups.values() if all(each)):
        left, right = ([each.sketch for each in side if each.sketch is not None] for side in sides)
        for values, distances in zip(sides, nearest(left, right), strict=True):
            for value, distance in zip(values, distances, strict=True):
                value.distance = distance


def _observed_in_file(workload: Workload) -> ObservedRun:
    """The reference, where that is a file."""
    if workload.module.is_onnx:
        return observed_in_onnx(workload.module, workload.calls[-1])
    run = _observed_in_saved(workload, SavedModel("ir", path=workload.module.path), OpenVino("CPU"), _PASSES_OF_A_FILE)
    for value in run.values:
        value.operation = Operation(value.node.get_friendly_name(), operator_of(value.node), Source())
    return run


def _observed_in_saved(workload: Workload, capture: SavedModel, backend: Backend, passes: int) -> ObservedRun:
    import openvino

    captured = capture(workload)
    model, run, outputs = captured.program, ObservedRun(), []
    numbers: dict[tuple[str, int], int] = {}
    for node in model.get_ordered_ops():
        keys = ((each.get_node().get_name(), each.get_index()) for each in node.input_values())
        inputs = [numbers[key] for key in keys if key in numbers]
        for output in node.outputs() if inputs or kind(node) in ("Parameter", "ReadValue") else ():
            # A size says nothing of the values from which it was read.
            at = run.add(kind(node), [] if kind(node) == "ShapeOf" else inputs, Observation(node=node))
            numbers[node.get_name(), output.get_index()] = at
            if output.get_element_type().is_real() and kind(node) not in ("Result", "Assign"):
                outputs.append((run.values[at], output))
    run.outputs = [at for node in run.nodes if node.op == "Result" for at in node.reads]
    count = math.ceil(len(outputs) / passes) or 1
    for batch in (outputs[start : start + count] for start in range(0, len(outputs), count)):
        results = [*model.get_results(), *(openvino.op.Result(output) for _, output in batch)]
        tapped = replace(captured, program=openvino.Model(results, model.get_sinks(), model.get_parameters()))
        if isinstance(tapped, Stepped):
            tapped.steps = functools.partial(_last_step, tapped.steps)
        with backend.build(tapped, workload, RunInfo(backend.precision)) as executable:
            for call in workload.calls:
                progress.enter(Stage.INFER)
                got = executable(call)
        for (value, _), output in zip(batch, got[-len(batch) :], strict=True):
            value.size, value.sketch = output.tensor.numel(), sketch(output.tensor)
    return run


def _last_step(steps: Any, infer: Any, call: Call) -> list[torch.Tensor]:
    """All outputs of the last inference, and not only the logits."""
    latest: list[torch.Tensor] = []

    def kept(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        latest[:] = infer(tensors)
        return latest

    steps(kept, call)
    return latest
