"""In the worker: a converted model with some of its tensors in 16 bits, and the line from which each one comes."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.openvino import Predicted, Request
from layer_tests.engine.backends.openvino_draws import with_same_draws
from layer_tests.engine.backends.sixteen_bits.nodes import MOVING, PRODUCTS, kind, makers, reached, takers
from layer_tests.engine.backends.sixteen_bits.storage import RoundedTensor
from layer_tests.engine.backends.sixteen_bits.switchable import Key, Switchable, TensorSummary, key_of
from layer_tests.engine.capture import Captured
from layer_tests.engine.capture.ir import Stepped
from layer_tests.engine.judge.intermediates import extent, same_extent
from layer_tests.engine.judge.loss import loss_of
from layer_tests.engine.reference.draws import drawing
from layer_tests.graph.provenance import Source
from layer_tests.inputs.outputs import Outputs, arrange
from layer_tests.inputs.workload import Call, Workload
from layer_tests.locate.findings import Invocation, Operation
from layer_tests.locate.recording import observed_in_eager
from layer_tests.results.result import Stage
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.saved_model.names import Paths, operator_of

_ACTIVATIONS = ("Relu", "PRelu", "Gelu", "Swish", "HSwish", "Clamp", "Abs")


@dataclass(frozen=True)
class Site:
    """A tensor that the device stores in 16 bits."""

    number: int
    tensor: RoundedTensor
    values: TensorSummary
    """In FP32, on the first call."""
    operation: Operation
    """It computes the tensor, or else takes it."""
    name: str
    """Of the parameter or buffer, if it is one."""

    @property
    def line(self) -> tuple[str, str]:
        """The same for a line in each of a model's numbered blocks."""
        source, path = self.operation.source, self.operation.module_path
        return source, re.sub(r"\d+", "*", path) if source else path


class RoundingTrials:
    def __init__(self, workload: Workload, captured: Captured, precision: str, everything: bool = False) -> None:
        """`captured` has been converted. `everything` is as in `stored`."""
        progress.enter(Stage.COMPILE)
        self._workload, self._captured, self.precision = workload, captured, precision
        model = with_same_draws(captured.converted.model) if workload.same_draws else captured.converted.model
        self._switchable, backend = Switchable(model, precision, everything), Predicted("CPU", precision)
        tensors = self._switchable.tensors
        self._nodes = [_responsible(each) for each in tensors]
        # What goes into a state has no result that could be read.
        results = (_with_bias(node).output(0) for node in self._nodes if kind(node) != "Assign")
        watched = [*(each.output for each in tensors), *results]
        settings = backend.settings(bool(model.get_variables()))
        self._request = Request(backend.compiled(self._switchable.model(watched), settings))
        self.all = frozenset(range(len(tensors)))
        self._exact, self.values = self.run(frozenset())
        self.loss = functools.cache(self._loss)

    def run(self, on: Collection[int]) -> tuple[list[Outputs], list[dict[Key, TensorSummary]]]:
        """With these tensors in 16 bits: the outputs of each call, and the values of each inference."""
        seen: list[dict[Key, TensorSummary]] = []

        def infer(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            progress.enter(Stage.INFER)
            outputs, values = self._switchable.split(self._request.infer([*tensors, self._switchable.switches(on)]))
            seen.append(values)
            return outputs

        def of_call(call: Call) -> list[torch.Tensor]:
            if isinstance(self._captured, Stepped) and self._captured.steps:
                self._request.reset()
                return self._captured.steps(infer, call)
            tensors = self._captured.feed(call)
            return infer([tensors[position] for position in self._captured.converted.positions])

        self._request.reset()
        return [arrange(of_call(call), ()) for call in self._workload.calls], seen

    def largest(self, site: Site) -> float:
        return max(each[key_of(site.tensor.output)].largest for each in self.values)

    @functools.cached_property
    def sites(self) -> list[Site]:
        progress.enter(Stage.REFERENCE)
        first = replace(self._workload, calls=self._workload.calls[:1])
        module, values = unwrapped(first.module), self.values[0]
        with drawing(first):
            eager = observed_in_eager(first, 0 if isinstance(self._captured, Stepped) else None, extent).values
        computed = _Known([(each.operation, each.sketch) for each in eager if each.operation])
        named = [*module.named_buffers(), *module.named_parameters()] if isinstance(module, torch.nn.Module) else []
        held, paths = _Known([(name, extent(tensor)) for name, tensor in named]), Paths(module)
        by_name = {(each.module_path, each.op): each for each in reversed(computed.labels)}

        def operation(node: Any) -> Operation:
            path, op = paths.of(node.get_friendly_name()), operator_of(node)
            alike = computed.like(values.get(key_of(_with_bias(node).output(0))))
            found = min(alike, key=lambda each: (path not in (None, each.module_path), each.op != op), default=None)
            return found or by_name.get((path, op)) or Invocation(path or "", op, Source())

        def site(number: int, tensor: RoundedTensor) -> Site:
            own = values[key_of(tensor.output)]
            name = next(iter(held.like(own)), "") if tensor.is_constant else ""
            return Site(number, tensor, own, operation(self._nodes[number]), name)

        sites = [site(*each) for each in enumerate(self._switchable.tensors)]
        results = {each.tensor.output.get_node().get_name(): each for each in sites if each.tensor.is_result}

        def placed(site: Site) -> Site:
            """Conversion has made up some nodes. Each belongs to the next result that eager has too."""
            start = self._nodes[site.number]
            if paths.of(start.get_friendly_name()) is not None or site.operation.source:
                return site
            later = reached(
                [start], lambda node: () if node is not start and node.get_name() in results else takers(node)
            )
            known = (results[name] for name in later if name in results and results[name].operation.source)
            return replace(site, operation=min(known, key=lambda each: each.number, default=site).operation)

        return list(map(placed, sites))

    def _loss(self, on: frozenset[int]) -> float:
        """Against the same model in FP32, so neither compression nor a defect counts."""
        pairs = zip(self._exact, self.run(on)[0], strict=True)
        return max(loss_of(*pair, together=isinstance(self._captured, Stepped)).share for pair in pairs)


class _Known:
    """Labels of tensors, which are recognised by their extent."""

    def __init__(self, entries: Sequence[tuple[Any, torch.Tensor | None]]) -> None:
        self.labels = [label for label, each in entries if each is not None]
        self._extents = torch.stack([torch.zeros(3).double(), *(each for _, each in entries if each is not None)])[1:]

    def like(self, values: TensorSummary | None) -> list[Any]:
        found = same_extent(self._extents, values.count, values.largest, values.mean) if values else []
        return [self.labels[at] for at in found]


def _responsible(tensor: RoundedTensor) -> Any:
    """The node that a person would name: the layer before an activation, or the first that computes with an input."""
    if tensor.is_result:
        node = tensor.output.get_node()
        return next(makers(node), node) if kind(node) in _ACTIVATIONS else node
    node = min((port.get_node() for port in tensor.readers), key=lambda each: each.get_instance_id())
    while kind(node) in MOVING and (later := [each for each in takers(node) if kind(each) != "Result"]):
        node = min(later, key=lambda each: each.get_instance_id())
    return node


def _with_bias(node: Any) -> Any:
    """Eager's linear layer has no result before its bias."""
    later = list(takers(node)) if kind(node) in PRODUCTS else []
    is_bias = len(later) == 1 and kind(later[0]) == "Add" and operator_of(later[0]) == operator_of(node)
    return later[0] if is_bias else node
