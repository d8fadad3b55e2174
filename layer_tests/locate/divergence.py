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
from layer_tests.engine.capture.ir import SavedModel, Stepped
from layer_tests.engine.reference.eager import Fresh
from layer_tests.inputs.workload import Call, Workload
from layer_tests.locate.findings import Operation
from layer_tests.locate.recording import Value, eager_values
from layer_tests.results.result import Stage
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.saved_model.names import Paths
from layer_tests.saved_model.storage import HALF_END, MOVING, kind

_BUCKETS = 32
# Relative errors below which two tensors are the same. The first that leaves a clear step is used.
_SAME = (3e-6, 1e-5, 3e-5, 1e-4, 1e-3)
_CLEAR, _AHEAD = 3, 3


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
        workload = replace(workload, calls=(call.with_tensors(x[:, : x.shape[1] - later] for x in call.tensors),))
        capture = replace(capture, decode=step)
    eager, eager_ends = eager_values(workload, step, _sketch)
    passes = math.ceil(2 * 4 * sum(each.size for each in eager) / budget) or 1
    saved, saved_ends = _saved_values(workload, capture, backend, passes)
    _match(eager, saved)
    # An output that the saved model lacks is no wrong one.
    sizes = {saved[end].size for end in saved_ends}
    eager_ends = [end for end in eager_ends if eager[end].size in sizes] or eager_ends
    paths, fallback = Paths(unwrapped(workload.module)), None
    for same in _SAME:
        wrong = _wrong(eager, eager_ends, same)
        roots, theirs = _roots(eager, wrong), _roots(saved, _wrong(saved, saved_ends, same))
        named = {paths.of(saved[at].node.get_friendly_name()) for at in theirs}
        roots.sort(key=lambda at: _path(eager[at]) not in named)
        clear = [at for at in roots if _lasting(eager, wrong, at) > _CLEAR * same]
        if clear:
            return _blamed(eager, saved, clear[0], theirs, paths, same)
        fallback = _blamed(eager, saved, roots[0], theirs, paths, same) if roots else fallback
    return fallback


def _path(value: Value) -> str | None:
    return value.operation.module_path if value.operation else None


def _blamed(
    eager: list[Value], saved: list[Value], root: int, theirs: list[int], paths: Paths, same: float
) -> Divergence:
    """Eager alone cannot tell a wrong operation from a change that was put in ahead of it."""

    def found(at: int, node: Any = None, after: bool = False) -> Divergence:
        value = eager[at]
        assert value.operation
        error = None if after or value.distance > 0.5 else value.distance
        return Divergence(value.operation, at, len(eager), error, node.get_friendly_name() if node else "", after)

    path = _path(eager[root])
    for node in (saved[at].node for at in theirs):
        if paths.of(node.get_friendly_name()) == path and kind(node) not in MOVING:
            return found(root, node)
    for value in (saved[at] for at in theirs):
        own = paths.of(value.node.get_friendly_name())
        for at in eager[root].inputs:
            if not eager[at].varies and eager[at].distance > same and own and _path(eager[at]) == own:
                return found(at, value.node)
            is_changed = value.size == eager[at].size and any(_same(saved[n], eager[at], same) for n in value.inputs)
            readers = (each.get_node() for each in value.node.output(0).get_target_inputs())
            put_in = own is not None or any(_stands_for(each, eager[root], paths) for each in readers)
            if is_changed and put_in and kind(value.node) not in MOVING and eager[at].operation:
                return found(_made(eager, at), value.node, after=True)
    return found(root)


def _stands_for(node: Any, value: Value, paths: Paths) -> bool:
    """A convolution loses its name when a batch norm is folded into it."""
    if (path := paths.of(node.get_friendly_name())) is not None:
        return path == _path(value)
    return "Convolution" in kind(node) and value.operation is not None and "conv" in value.operation.op


def _same(one: Value, other: Value, error: float) -> bool:
    if one.sketch is None or other.sketch is None:
        return False
    return bool(torch.dist(one.sketch, other.sketch) <= error * one.sketch.norm())


def _made(values: list[Value], at: int) -> int:
    """Past views and dropout, to the operation that computed these values."""
    for before in values[at].inputs:
        if values[before].operation and _same(values[at], values[before], 0):
            return _made(values, before)
    return at


def _wrong(values: list[Value], ends: Sequence[int], same: float) -> set[int]:
    """What leads to an output only through tensors that the other side lacks."""
    wrong, waiting = set[int](), list(ends)
    while waiting:
        value = values[at := waiting.pop()]
        if at not in wrong and not (value.sketch is not None and value.distance <= same):
            wrong.add(at)
            waiting += value.inputs
    return wrong


def _roots(values: list[Value], wrong: set[int]) -> list[int]:
    """In order. Masks, indices and constants are passed over, since the two sides often make them in other ways."""
    tainted, roots = set[int](), []
    for at in sorted(wrong):
        if not tainted.isdisjoint(values[at].inputs):
            tainted.add(at)
        elif values[at].telling and values[at].inputs:
            tainted.add(at)
            roots.append(at)
    return roots


def _lasting(values: list[Value], wrong: set[int], root: int) -> float:
    """The least error among the next few tensors. A fused operation has no match, though nothing is wrong with it."""
    chain = [root]
    for at in sorted(each for each in wrong if each > root):
        if len(chain) <= _AHEAD and chain[-1] in values[at].inputs:
            chain.append(at)
    return min(values[at].distance for at in chain)


def _match(eager: list[Value], saved: list[Value]) -> None:
    groups: dict[int, tuple[list[Value], list[Value]]] = defaultdict(lambda: ([], []))
    for side, values in enumerate((eager, saved)):
        for value in values:
            if value.sketch is not None:
                groups[value.size][side].append(value)
    for sides in (each for each in groups.values() if all(each)):
        left, right = (torch.stack([each.sketch for each in side if each.sketch is not None]) for side in sides)
        apart = torch.cdist(left, right) / left.norm(dim=1, keepdim=True).clamp(min=1e-300)
        for values, distances in zip(sides, (apart.amin(1), apart.amin(0)), strict=True):
            for value, distance in zip(values, distances.tolist(), strict=True):
                value.distance = distance


def _sketch(tensor: torch.Tensor) -> torch.Tensor | None:
    """A few sums with random signs, which keep distances. Whole numbers get none: they match by chance."""
    if not tensor.is_floating_point() or tensor.layout != torch.strided or not tensor.numel():
        return None
    values = tensor.detach().flatten().float().nan_to_num(0.5, 0.0, 0.0)
    values = values.masked_fill_(values.abs() >= HALF_END, 0.0)
    if torch.equal(values, values.round()):
        return None
    values = torch.nn.functional.pad(values, (0, -len(values) % _BUCKETS))
    signs = _signs(1 << len(values).bit_length())[: len(values)]
    return values.mul_(signs).view(-1, _BUCKETS).sum(0, dtype=torch.float64)


@functools.lru_cache(maxsize=32)
def _signs(count: int) -> torch.Tensor:
    return torch.randint(2, (count,), generator=torch.Generator().manual_seed(0), dtype=torch.int8) * 2 - 1


def _saved_values(
    workload: Workload, capture: SavedModel, backend: Backend, passes: int
) -> tuple[list[Value], list[int]]:
    import openvino

    captured = capture(workload)
    model, values, outputs = captured.program, list[Value](), []
    numbers: dict[tuple[str, int], int] = {}
    for node in model.get_ordered_ops():
        keys = ((each.get_node().get_name(), each.get_index()) for each in node.input_values())
        inputs = [numbers[key] for key in keys if key in numbers]
        for output in node.outputs() if inputs or kind(node) in ("Parameter", "ReadValue") else ():
            numbers[node.get_name(), output.get_index()] = len(values)
            # A size says nothing of the values from which it was read.
            values.append(Value([] if kind(node) == "ShapeOf" else inputs, node=node))
            if output.get_element_type().is_real() and kind(node) not in ("Result", "Assign"):
                outputs.append((len(values) - 1, output))
    ends = [at for value in values if kind(value.node) == "Result" for at in value.inputs]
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
        for (at, _), output in zip(batch, got[-len(batch) :], strict=True):
            values[at].size, values[at].sketch = output.tensor.numel(), _sketch(output.tensor)
    return values, ends


def _last_step(steps: Any, infer: Any, call: Call) -> list[torch.Tensor]:
    """All outputs of the last inference, and not only the logits."""
    latest: list[torch.Tensor] = []

    def kept(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        latest[:] = infer(tensors)
        return latest

    steps(kept, call)
    return latest
