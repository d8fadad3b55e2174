"""Smaller inputs that fail in the same way."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from layer_tests.check import checking
from layer_tests.engine.shrinking import shrink
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options
from layer_tests.reproducer.literals import stand_in, wants_stand_in
from layer_tests.results.result import Result

_PATIENCE = 4

Change = Callable[[torch.Tensor], torch.Tensor]


def shrunk(workload: Workload, options: Options, result: Result, seconds: float) -> tuple[Workload, Result]:
    # Other inputs can hang where these did not.
    options = replace(options, timeout=min(options.timeout, _PATIENCE * (1 + sum(result.times.values()))))
    return shrink(workload, result, smaller_inputs, lambda each: checking.run(each, options).results[0], seconds)


def smaller_inputs(workload: Workload, result: Result) -> Iterator[tuple[str, Callable[[], Workload]]]:
    calls = workload.calls
    tensors = [t for call in calls for t in call.tensors if t.layout == torch.strided]

    def changed(change: Change) -> Callable[[], Workload]:
        def apply(tensor: torch.Tensor) -> torch.Tensor:
            return change(tensor) if tensor.layout == torch.strided else tensor

        return lambda: replace(workload, calls=tuple(c.with_tensors(map(apply, c.tensors)) for c in calls))

    def without(index: int) -> Callable[[], Workload]:
        return lambda: replace(workload, calls=calls[:index] + calls[index + 1 :])

    for index in range(len(calls) - 1, -1, -1) if len(calls) > 1 else ():
        yield f"drop {index} of {len(calls)}", without(index)
    if not all(tensor.is_contiguous() for tensor in tensors):
        yield "dense", changed(lambda tensor: tensor.contiguous())
    if any(tensor.numel() > 1 for tensor in tensors):
        yield "one element", changed(_cutting(lambda *_: True, "one"))
    # Only a wrong value can hide in a part of the input.
    parts = ("one", "front", "back") if result.status == "wrong_value" else ("one", "front")
    # Equal sizes usually have to stay equal.
    for size in sorted({size for tensor in tensors for size in tensor.shape if size > 1}, reverse=True):
        for part in parts[size == 2 :]:
            yield f"size {size} {part}", changed(_cutting(_of_size(size), part))
    places = {(dim, size) for tensor in tensors for dim, size in enumerate(tensor.shape) if size > 1}
    for dim, size in sorted(places):
        for part in parts[size == 2 :]:
            yield f"dim {dim} {size} {part}", changed(_cutting(_at(dim, size), part))
    if any(wants_stand_in(tensor) and not torch.equal(tensor, stand_in(tensor)) for tensor in tensors):
        yield "random", changed(lambda tensor: stand_in(tensor) if wants_stand_in(tensor) else tensor)


def _of_size(wanted: int) -> Callable[[int, int], bool]:
    return lambda dim, size: size == wanted


def _at(*wanted: int) -> Callable[[int, int], bool]:
    return lambda *place: place == wanted


def _cutting(chosen: Callable[[int, int], bool], part: str) -> Change:
    def cut(tensor: torch.Tensor) -> torch.Tensor:
        for dim, size in enumerate(tensor.shape):
            if size > 1 and chosen(dim, size):
                length = 1 if part == "one" else (size + 1) // 2
                tensor = tensor.narrow(dim, size - length if part == "back" else 0, length)
        return tensor.clone(memory_format=torch.contiguous_format)

    return cut
