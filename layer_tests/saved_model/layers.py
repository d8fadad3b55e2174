"""Each quantised layer against its source, with what a recipe has added to it or moved between it and others.

Such changes are found from the graph and the values, never from names. They stay in the restored model, so that one
which does not cancel makes that differ from eager.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.judge.constants import (
    Misfit,
    Rounded,
    factor_of,
    misfit,
    nearest_multiple,
    row_factors,
    shift_is_explained,
)
from layer_tests.results.result import Stage
from layer_tests.saved_model import storage, words
from layer_tests.saved_model.sources import Pool
from layer_tests.saved_model.storage import BIAS, LINEAR, Stored, kind, past_quantisers, source_node
from layer_tests.saved_model.weights import Weight

# How many operations may lie between two layers that share a factor.
_REACH = 4
_NEARER_AS_TOLD, _NEARER_BY_SHAPE = 0.9, 0.99


@dataclass(frozen=True)
class LayerWeight:
    """A quantised constant, as the operation that reads it uses it."""

    stored: Stored

    @functools.cached_property
    def node(self) -> Any:
        return self.stored.reader[0]

    @functools.cached_property
    def is_linear(self) -> bool:
        return kind(self.node) in LINEAR and self.stored.reader[1] == 1 and len(self.stored.shape) > 1

    @functools.cached_property
    def axes(self) -> tuple[list[int], list[int]]:
        """Its dimensions that are summed for one output channel, and those that one input channel reaches."""
        every = list(range(len(self.stored.shape)))
        if self.is_linear and kind(self.node) == "MatMul":
            return ([-1], [-2]) if self.node.get_attributes()["transpose_b"] else ([-2], [-1])
        if kind(self.node).endswith(storage.RECURRENT):
            return [-1], [-2]
        groups = int(kind(self.node).startswith("Group"))
        one, other = every[groups + 1 :], every[groups : groups + 1] + every[groups + 2 :]
        return (other, one) if "Backprop" in kind(self.node) else (one, other)

    def for_inputs(self, factor: torch.Tensor) -> torch.Tensor | None:
        """One number for each input channel, in the shape in which it multiplies the weight."""
        return self._shaped(factor, self.axes[1])

    def for_outputs(self, factor: torch.Tensor) -> torch.Tensor | None:
        return self._shaped(factor, self.axes[0])

    def _shaped(self, factor: torch.Tensor, ones: Sequence[int]) -> torch.Tensor | None:
        shape = self.stored.shape
        for axis in ones:
            shape[axis] = 1
        return factor.reshape(shape) if factor.numel() == math.prod(shape) else None

    @functools.cached_property
    def adapters(self) -> list[Any]:
        """The two products of a branch of low rank that is added to its result."""
        branches = (storage.side_branch(each) for each, _ in storage.users(self.node.output(0)))
        return next((each[1:] for each in branches if each and each[0].get_name() == self.node.get_name()), [])

    def rounded(self, with_adapters: bool) -> Rounded:
        rounded = self.stored.rounded()
        if not with_adapters:
            return rounded
        added = functools.reduce(
            torch.matmul, (_turned(storage.evaluated(source_node(x, 1)), x) for x in self.adapters)
        )
        return replace(rounded, value=rounded.value + _turned(added, self.node))


def _turned(weight: Any, product: Any) -> Any:
    return weight.mT if product.get_attributes()["transpose_b"] else weight


def judged_as_layers(model: Any, stored: Sequence[Stored], weights: Sequence[Weight], pool: Pool) -> list[Weight]:
    """`weights`, with their factors, and with a fault where the format and the other layers do not explain one."""
    return _Layers(model, stored, weights, pool).judged()


def has_added_branch(weight: Weight, weights: Sequence[Weight]) -> bool:
    return any(weights[number].added for number in weight.tied)


class _Layers:
    def __init__(self, model: Any, stored: Sequence[Stored], weights: Sequence[Weight], pool: Pool) -> None:
        self._stored, self._weights, self._pool = stored, list(weights), pool
        self._numbers = {each.output.get_node().get_name(): number for number, each in enumerate(stored)}
        places = {node.get_name(): at for at, node in enumerate(storage.nodes(model))}
        self._outermost = {node.get_name() for node in model.get_ops()}
        known = [n for n, each in enumerate(stored) if each.quantised and weights[n].source is not None]
        known.sort(key=lambda n: places[stored[n].reader[0].get_name()])
        self._layers = {number: LayerWeight(stored[number]) for number in known}
        self._by_node: dict[str, int] = {}
        self._rounded = functools.lru_cache(maxsize=2)(self._read)

    def judged(self) -> list[Weight]:
        for number, layer in self._layers.items():
            progress.enter(Stage.CONVERT)
            if layer.is_linear:
                self._take_in_adapters(number)
            self._change(number, misfit=self._misfit(number))
            if layer.is_linear:
                self._follow_constant(number)
                self._follow_layers(number)
        misfits = {number: each.misfit for number, each in enumerate(self._weights) if each.misfit}
        for number, own in misfits.items():
            weight = self._weights[number]
            others = [each for n, each in misfits.items() if n != number and self._weights[n].format == weight.format]
            if own.excess(others) > 1:
                layer = self._layers[number]
                is_product = layer.is_linear and kind(layer.node) == "MatMul"
                sharing = [self._weights[n].name for n in weight.tied if not self._weights[n].added]
                self._suspect(number, words.misfit(own, weight.format, others) + words.shared(sharing), is_product)
        for number, each in enumerate(self._stored):
            if each.format == BIAS and not self._weights[number].exact:
                self._judge_bias(number)
        return self._weights

    def _change(self, number: int, **changes: Any) -> None:
        self._weights[number] = replace(self._weights[number], **changes)

    def _suspect(self, number: int, fault: str, may_be_tuned: bool) -> None:
        # A node inside a loop cannot be made an output.
        is_outermost = self._stored[number].reader[0].get_name() in self._outermost
        self._change(number, fault=fault, can_be_probed=may_be_tuned and is_outermost)

    def _tie(self, one: int, other: int) -> None:
        self._change(one, tied=(*self._weights[one].tied, other))
        self._change(other, tied=(*self._weights[other].tied, one))

    def _read(self, number: int) -> Rounded:
        return self._layers[number].rounded(has_added_branch(self._weights[number], self._weights))

    def _source(self, number: int) -> torch.Tensor:
        return self._weights[number].original(self._pool.tensors, self._stored[number].shape)

    def _misfit(self, number: int, *factors: torch.Tensor) -> Misfit:
        source = functools.reduce(torch.mul, factors, self._source(number))
        return misfit(source, self._rounded(number), self._layers[number].axes[0])

    def _adopt(self, number: int, factor: torch.Tensor, found: Misfit) -> None:
        self._change(number, factors=(*self._weights[number].factors, factor), misfit=found)

    def _take_in_adapters(self, number: int) -> None:
        """A branch that the module lacks corrects the layer's rounding. Without rounding it is 0."""
        own = [self._numbers.get(source_node(each, 1).get_name(), number) for each in self._layers[number].adapters]
        if all(self._weights[each].source is None for each in own):
            for each in own:
                self._change(each, source=torch.zeros(self._stored[each].shape), added=True)
                self._tie(number, each)

    def _follow_constant(self, number: int) -> None:
        """The layer's input may be multiplied by the inverse of a factor: in a new node, or in that of a norm."""
        layer, before = self._layers[number], self._weights[number].misfit
        node, offsets = past_quantisers(layer.node.input_value(0)).get_node(), []
        if kind(node) == "Add" and storage.is_constant(source_node(node, 1)):
            node, offsets = source_node(node), [source_node(node, 1)]
        constant = storage.evaluated(source_node(node, 1)) if storage.scales_by_constant(node) else None
        if not before or constant is None or layer.for_inputs(constant) is None or self._pool.holds(constant):
            return
        seeming = factor_of(self._source(number), self._rounded(number), layer.axes[1]).flatten()
        originals = [torch.ones(constant.numel()), *self._pool.vectors(constant.numel())]
        original = nearest_multiple(originals, seeming * constant.flatten())
        factor = layer.for_inputs((original / constant.flatten()).nan_to_num(1.0, 1.0, 1.0))
        if factor is not None and (after := self._misfit(number, factor)).error < before.error:
            self._adopt(number, factor, after)
            for each in (source_node(node, 1), *offsets):
                self._keep(each)

    def _follow_layers(self, number: int) -> None:
        """The inverse of a factor may be in the output channels of an earlier layer."""
        layer = self._layers[number]
        for node in _layers_before(layer.node):
            if (other := self._by_node.get(node.get_name())) is None:
                self._follow_float(number, node)
                continue
            found = [self._weights[each].misfit or Misfit() for each in (other, number)]
            if all(each.is_plain for each in found):
                continue
            theirs = factor_of(self._source(other), self._rounded(other), self._layers[other].axes[0]).flatten()
            ours = factor_of(self._source(number), self._rounded(number), layer.axes[1]).flatten()
            tells_first = self._is_nearer(other, self._layers[other].for_outputs(1 / ours), theirs.median())
            if tells_first or self._is_nearer(number, layer.for_inputs(1 / theirs), ours.median()):
                self._share(other, number, theirs, ours)
                break
        self._by_node[layer.node.get_name()] = number

    def _is_nearer(self, number: int, told: torch.Tensor | None, own_level: torch.Tensor) -> bool:
        """With the factor that another layer tells. A fault may have changed the level of that, but not its shape."""
        if told is None or (before := self._weights[number].misfit) is None:
            return False
        if (after := self._misfit(number, told)).error < _NEARER_AS_TOLD * before.error and after.excess() <= 1:
            return True
        shaped = self._misfit(number, told / told.median() * own_level)
        return shaped.error < _NEARER_BY_SHAPE * self._misfit(number, own_level).error

    def _follow_float(self, number: int, earlier: Any) -> None:
        """A layer that was left uncompressed tells its factor exactly, and stays as it is."""
        weight, before = source_node(earlier, 1), self._weights[number].misfit
        if kind(earlier) != "MatMul" or not before or (value := storage.evaluated(weight)) is None or value.dim() != 2:
            return
        summed = [-1] if earlier.get_attributes()["transpose_b"] else [-2]
        for source in self._pool.like(value):
            theirs = row_factors(source, value, summed)
            factor = None if theirs is None else self._layers[number].for_inputs(1 / theirs)
            if factor is not None and (after := self._misfit(number, factor)).error < before.error:
                self._adopt(number, factor, after)
                self._keep(weight)
                return

    def _keep(self, node: Any) -> None:
        """This float holds the inverse of a factor that has been adopted, so it is right as it is."""
        if (own := self._numbers.get(node.get_name())) is not None:
            self._change(own, source=self._stored[own].value(), exact=True, fault="", damage="")

    def _share(self, first: int, second: int, of_first: torch.Tensor, of_second: torch.Tensor) -> None:
        """Either layer's values tell the factor. The better of the two leaves any fault in only one layer."""

        def tried(factor: torch.Tensor) -> tuple[float, torch.Tensor, Any]:
            shaped = self._layers[first].for_outputs(factor), self._layers[second].for_inputs(1 / factor)
            found = [(x, self._misfit(n, x)) for n, x in zip((first, second), shaped, strict=True) if x is not None]
            # A factor that is the same in all channels could be either layer's. Most recipes keep it near 1.
            cost = 2 * abs(float(factor.abs().log().median()))
            return cost + sum(math.log(max(each.ratio, 1.0)) for _, each in found), factor, found

        cost, factor, found = min(map(tried, (of_first, 1 / of_second)), key=lambda each: each[0])
        if cost > tried(torch.ones_like(of_first))[0] + 0.25:
            # The two only seemed to share one, as small layers can.
            return
        for number, (shaped, own) in zip((first, second), found, strict=True):
            # A factor that is only an estimate is itself a slightly wrong scale.
            self._adopt(number, shaped, replace(own, misscaled=False))
        self._tie(first, second)
        for node, port in storage.users(self._layers[first].node.output(0)):
            bias = self._numbers.get(source_node(node, 1 - port).get_name()) if kind(node) == "Add" else None
            if bias is not None and self._weights[bias].source is not None:
                self._change(bias, factors=(factor.reshape(self._stored[bias].shape),), exact=False)

    def _judge_bias(self, number: int) -> None:
        """One that has moved by more than the layer's rounding can move its result is left to real inputs to judge."""
        add, port = self._stored[number].reader
        layer, shift = source_node(add, 1 - port), self._stored[number].value() - self._source(number)
        weight = storage.evaluated(source_node(layer, 1))
        assert weight is not None
        own = self._numbers.get(source_node(layer, 1).get_name())
        found, (width, levels) = None if own is None else self._weights[own].misfit, _range_before(layer)
        share = max(1 / levels, found.explained / 4 if found else 0.0)
        if not shift_is_explained(
            shift, (width * share * weight.norm() / math.sqrt(shift.numel())).expand(shift.numel())
        ):
            self._change(number, shift=shift)
            self._suspect(number, words.shifted(self._source(number), self._stored[number].value()), True)


def _layers_before(node: Any, reach: int = _REACH) -> Iterator[Any]:
    for value in node.input_values()[: 1 if kind(node) in LINEAR else 2] if reach else ():
        before = past_quantisers(value).get_node()
        if kind(before) in LINEAR:
            yield before
        else:
            yield from _layers_before(before, reach - 1)


def _range_before(node: Any) -> tuple[float, int]:
    """The width and the levels of its input's quantiser. NNCF puts that ahead of operations that only move values."""
    node = source_node(node)
    while kind(node) in storage.MOVING and node.get_input_size():
        node = source_node(node)
    grid = storage.grid_of(node)
    return (float((grid[1] - grid[0]).abs().max()), grid[2]) if grid else (0.0, 1)
