"""The constants that an IR holds in full, against their sources. The given inputs may reach only a part of one."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from layer_tests.engine import progress
from layer_tests.engine.capture import Capture
from layer_tests.engine.capture.ir import read
from layer_tests.engine.capture.openvino_types import DTYPES
from layer_tests.engine.judge.constants import apart, same_but_for_folding
from layer_tests.engine.reference.eager import Fresh
from layer_tests.results.result import Stage
from layer_tests.saved_model import storage
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.saved_model.matching import with_conversion
from layer_tests.saved_model.names import Paths
from layer_tests.saved_model.sources import sample_of
from layer_tests.saved_model.weights import Departure, placed

_FORMATS = {"f32": "FP32", "f64": "FP64", "i64": "int64", "i32": "int32", "boolean": "bool"}
# Fewer elements can resemble another tensor's by chance, and so can fewer equal ones.
_FEWEST, _FEWEST_EQUAL = 16, 4


def departures(fresh: Fresh, path: str, twins: Sequence[Capture], guess: bool = False) -> list[Departure]:
    """In the worker. A new conversion is made only for constants that the module does not hold as they are.

    With `guess`, a float whose source nothing tells is given the nearest one, and so are the smallest constants.
    """
    with progress.loading(Stage.CONVERT):
        module = unwrapped(fresh().ready().module)
    model, paths = read(path), Paths(module)
    fewest = 1 if guess else _FEWEST
    named = (*module.named_parameters(), *module.named_buffers()) if isinstance(module, torch.nn.Module) else ()
    sources = [(name, tensor.detach()) for name, tensor in named if tensor.layout == torch.strided]
    sources += [(name, tensor.T) for name, tensor in sources if tensor.dim() == 2]
    unexplained = [each for each in _constants(model, fewest) if not _is_among(each[2], sources)]
    sizes = {value.numel() for *_, value in unexplained}

    def take_from(twin: Any) -> None:
        own = (x for *_, x in _constants(twin, fewest) if x.numel() in sizes and not _is_among(x, sources))
        sources.extend([("", each.clone()) for each in own])

    for capture in twins if unexplained else ():
        with contextlib.suppress(Exception):
            with_conversion(fresh, capture, take_from)
            break
    found = []
    for number, node, value in unexplained:
        progress.enter(Stage.CONVERT)
        if _is_among(value, sources):
            continue
        if source := _source(node.get_friendly_name(), value, sources) or (guess and _nearest(value, sources)):
            name, tensor = source
            weight = placed(node, paths, name or node.get_friendly_name(), _FORMATS[_type(node)])
            weight = replace(weight, module_path=name.rpartition(".")[0] or weight.module_path, size=value.numel())
            whole = tensor.reshape(value.shape).to(value.dtype) if tensor.numel() == value.numel() else None
            found.append(Departure(number, replace(weight, fault=_fault(value, tensor, whole)), whole))
    return found


def _constants(model: Any, fewest: int) -> Iterator[tuple[int, Any, torch.Tensor]]:
    """Without those that compression has made."""
    packed = {name for each in storage.stored_in(model) for name in storage.ancestry(each.output.get_node())}
    for number, node in enumerate(storage.nodes(model)):
        if storage.kind(node) == "Constant" and _type(node) in _FORMATS and node.get_name() not in packed:
            readers = [reader for reader, _ in storage.users(node.output(0))]
            is_added = any(storage.kind(each) in storage.QUANTISERS or _feeds_quantised(each) for each in readers)
            if node.data.size >= fewest and readers and not is_added:
                value = torch.from_numpy(np.require(node.data, requirements=["A", "W"]))
                yield number, node, value.to(DTYPES[_type(node)])


def _type(node: Any) -> str:
    return str(node.get_output_element_type(0).to_string())


def _feeds_quantised(node: Any) -> bool:
    """It scales the input of a quantised layer, and so may hold a factor that was moved there."""
    layers = storage.users(node.output(0)) if storage.scales_by_constant(node) else ()
    weights = (storage.source_node(each, 1) for each, _ in layers if storage.kind(each) in storage.LINEAR)
    return any(storage.kind(each) != "Constant" and storage.is_weight(each) for each in weights)


def _is_among(value: torch.Tensor, sources: Sequence[tuple[str, torch.Tensor]]) -> bool:
    sample = sample_of(value)
    alike = (x for _, x in sources if x.numel() == value.numel() and same_but_for_folding(sample_of(x), sample).all())
    return any(same_but_for_folding(x, value).all() for x in alike)


def _source(title: str, value: torch.Tensor, sources: Sequence[tuple[str, torch.Tensor]]) -> Any:
    """The tensor that has its name, or else the one with which it has the most in common."""
    for name, tensor in sources:
        is_longer = value.dim() > 1 and tensor.shape[1:] == value.shape[1:] and len(tensor) > len(value)
        if name and title == f"self.{name}" and (tensor.shape == value.shape or is_longer):
            return name, tensor

    def in_common(source: tuple[str, torch.Tensor]) -> int:
        # Whole numbers are equal by chance, unless nearly all are.
        equal = value == source[1].reshape(value.shape)
        telling = value != value.round() if value.is_floating_point() else equal.float().mean() > 0.5
        return len(value[equal & telling].unique())

    alike = [each for each in sources if each[1].numel() == value.numel() and each[1].dtype == value.dtype]
    best = max(alike, key=in_common, default=None)
    return best if best and in_common(best) >= _FEWEST_EQUAL else None


def _nearest(value: torch.Tensor, sources: Sequence[tuple[str, torch.Tensor]]) -> Any:
    alike = [each for each in sources if each[1].numel() == value.numel() and each[1].dtype == value.dtype]
    sample = sample_of(value)
    floats = alike if value.is_floating_point() else []
    return min(floats, key=lambda each: float(apart(sample_of(each[1]), sample).norm()), default=None)


def _fault(value: torch.Tensor, tensor: torch.Tensor, source: torch.Tensor | None) -> str:
    if source is None:
        return f"It has {len(value):,} rows, and its source has {len(tensor):,}."
    wrong = ~same_but_for_folding(source, value)
    index = wrong.nonzero()[0].tolist()
    got, wanted = value[tuple(index)].item(), source[tuple(index)].item()
    return (
        f"{int(wrong.sum()):,} of its {value.numel():,} values differ from their source, and your inputs do not "
        f"reach them. The first, at {index}, is {got:.5g} in place of {wanted:.5g}."
    )
