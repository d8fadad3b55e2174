"""In the worker: chooses the fewest tensors that must stay in FP32, and saves the model with those marked."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from xml.etree import ElementTree

import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.base import Executable, RunInfo
from layer_tests.engine.backends.openvino_devices import core
from layer_tests.engine.backends.sixteen_bits.nodes import (
    ELEMENTWISE,
    MARK,
    PLAIN_PRODUCTS,
    PRODUCTS,
    kind,
    makers,
    reached,
    takers,
)
from layer_tests.engine.backends.sixteen_bits.rounding import DTYPES
from layer_tests.engine.capture import Captured
from layer_tests.engine.worker.payload import Payload
from layer_tests.fix.outcome import Action, Rewrite
from layer_tests.inputs.workload import Workload
from layer_tests.locate.sixteen_bits.trials import RoundingTrials, Site

# Values this near to the end of the type would overflow on the next input.
_HEADROOM = 4
_NAMED = 3


@dataclass(frozen=True)
class Marking:
    nodes: frozenset[str]
    """By the names that they have in the file."""
    rewrites: tuple[Rewrite, ...] = field(compare=False)
    products: tuple[int, int] = field(compare=False)
    """How many stay in FP32, and how many there are."""


class Markings(list[Marking]):
    """The least invasive first."""


def choose(
    precision: str,
    budget: float,
    everything: bool,
    same_draws: bool,
    payload: Payload[Workload],
    captured: Captured,
    executable: Executable,
    info: RunInfo,
) -> None:
    """`everything` is as in `stored`."""
    trials = RoundingTrials(replace(payload.open().ready(), same_draws=same_draws), captured, precision, everything)
    end = torch.finfo(DTYPES[precision]).max / _HEADROOM
    is_tight = {
        each.number for each in trials.sites if each.tensor.is_result and end < trials.largest(each) < end * _HEADROOM
    }
    rounded = _affordable(trials, [each.number for each in trials.sites if each.number not in is_tight], budget)
    kept = [each for each in trials.sites if each.number not in rounded]
    stored = {each.tensor.output.get_node().get_name() for each in trials.sites if each.tensor.is_result}
    products = {each.get_friendly_name() for each in captured.converted.model.get_ops() if kind(each) in PRODUCTS}
    choices = Markings()
    for ends in (stored, set[str]()) if kept else ():
        nodes = frozenset(each.get_friendly_name() for each in _kernels(kept, ends))
        choices.append(Marking(nodes, tuple(_described(kept)), (len(products & nodes), len(products))))
    progress.track(choices)


def _affordable(
    trials: RoundingTrials, numbers: Sequence[int], budget: float, on: frozenset[int] = frozenset()
) -> frozenset[int]:
    """`on`, with as many of these in 16 bits as the budget allows."""
    if trials.loss(on.union(numbers)) <= budget:
        return on.union(numbers)
    half = len(numbers) // 2
    return _affordable(trials, numbers[half:], budget, _affordable(trials, numbers[:half], budget, on)) if half else on


def _kernels(kept: Sequence[Site], ends: set[str]) -> list[Any]:
    """What writes and reads these tensors, as far as a product, or a node of `ends` whose result is rounded anyway."""
    writers = [each.tensor.output.get_node() for each in kept]
    readers = [port.get_node() for each in kept for port in each.tensor.readers]

    def before(node: Any) -> Iterator[Any]:
        return (each for each in makers(node) if kind(node) not in PRODUCTS and each.get_name() not in ends)

    def after(node: Any) -> Iterator[Any]:
        return (each for each in takers(node) if node.get_name() not in ends and kind(each) not in PRODUCTS)

    nodes = [*reached(writers, before).values(), *reached(readers, after).values()]
    constants = (each for node in nodes for each in makers(node) if kind(each) == "Constant")
    return [each for each in (*nodes, *constants) if kind(each) != "Result"]


def _described(kept: Sequence[Site]) -> Iterator[Rewrite]:
    """One for each line, however many blocks have it."""
    lines: dict[object, list[Site]] = defaultdict(list)
    for site in kept:
        lines[site.line].append(site)
    for sites in lines.values():
        first, (_, *others) = sites[0].operation, dict.fromkeys(each.operation.module_path for each in sites)
        also = f"{len(others)} more like it" if len(others) > _NAMED else ", ".join(others)
        text = "Kept in FP32" + f", and so in {also}" * bool(others) + "."
        yield Rewrite(first.module_path, first.op, first.source, Action.FP32, text)


def save_marked(source: str, target: str, choice: Marking, precision: str) -> None:
    import openvino

    model = core().read_model(source)
    nodes = [node for node in model.get_ordered_ops() if node.get_friendly_name() in choice.nodes]
    if precision == "BF16":
        nodes += [each for node in nodes if kind(node) in PLAIN_PRODUCTS for each in _isolated(node)]
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        for node in nodes:
            node.get_rt_info()[MARK] = ""
    openvino.save_model(model, target, compress_to_fp16=False)
    if precision == "BF16":
        # Only a mark that names BF16 too outlives the CPU's transformations, and Python has no way to set that one.
        tree = ElementTree.parse(target)
        for attribute in tree.iterfind(".//attribute[@name='DisablePrecisionConversion']"):
            attribute.set("value", "dynamic:f16,bf16")
        tree.write(target, encoding="utf-8", xml_declaration=True)


def _isolated(product: Any) -> Iterator[Any]:
    """A product that is fused with a bias or a factor loses its mark. `maximum(x, x)` in between prevents that."""
    import openvino.opset13 as ops

    ports = [port for port in product.inputs() if kind(port.get_source_output().get_node()) in ELEMENTWISE]
    ports += [port for port in product.output(0).get_target_inputs() if kind(port.get_node()) in ELEMENTWISE]
    for port in ports:
        barrier = ops.maximum(port.get_source_output(), port.get_source_output())
        port.replace_source_output(barrier.output(0))
        yield barrier
