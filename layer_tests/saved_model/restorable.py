"""The layers of a compressed model as units that can be restored, and the model with some of them restored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from layer_tests.inputs.workload import Workload
from layer_tests.saved_model import storage
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.saved_model.names import Paths, operator_of
from layer_tests.saved_model.scopes import ScopeEntry, entries_of
from layer_tests.saved_model.sources import tensors_of
from layer_tests.saved_model.storage import BIAS, MOVING, RECURRENT, Stored, kind
from layer_tests.saved_model.variants import Restored, constant_for
from layer_tests.saved_model.weights import Weight, placed

_SHARED_FROM = 16


@dataclass(frozen=True)
class CompressedLayer:
    """Layers that share a weight or a factor are one."""

    path: str
    op: str
    nodes: tuple[int, ...] = ()
    """Those that read something compressed, by their place among the model's."""
    weights: tuple[int, ...] = ()
    quantisers: tuple[str, ...] = ()
    scope: tuple[ScopeEntry, ...] = ()
    """The nodes by which NNCF knows it."""
    recurrent_int8: bool = False
    added_bytes: int = 0
    """By so much the model grows when it is restored."""


def compressed_layers(model: Any, weights: Sequence[Weight], paths: Paths) -> list[CompressedLayer]:
    stored = storage.stored_in(model)
    numbered = {each.output.get_node().get_name(): n for n, each in enumerate(stored)}
    added = {node.get_name(): node for node in storage.quantisers(model)}
    entry_of = entries_of(model)
    layers: dict[str, CompressedLayer] = {}
    owners: dict[int, str] = {}
    places: dict[str, str] = {}

    def path_of(node: Any) -> str:
        numbers = (numbered.get(each.get_node().get_name()) for each in node.input_values())
        own = next((weights[n] for n in numbers if n is not None), placed(node, paths, "", ""))
        return (weights[own.tied[0]] if own.added else own).module_path

    for at, node in enumerate(model.get_ordered_ops()):
        fed = [each.get_node().get_name() for each in node.input_values()]
        behind = (storage.past_quantisers(each).get_node().get_name() for each in node.input_values())
        numbers = [numbered[name] for name in behind if name in numbered and not weights[numbered[name]].exact]
        quantisers = [added[name].get_friendly_name() for name in fed if name in added]
        if not (numbers or quantisers) or node.get_name() in added or kind(node) == "ShapeOf":
            continue
        computing = _computing(node)
        path = path_of(node if numbers else computing[0])
        if numbers and weights[numbers[0]].format == BIAS:
            # Its correction goes when its layer is left alone.
            path = next((places[name] for name in fed if name in places), path)
        path = next((owners[n] for n in numbers if n in owners and weights[n].size >= _SHARED_FROM), path)
        owners |= dict.fromkeys([*numbers, *(other for n in numbers for other in weights[n].tied)], path)
        places[node.get_name()] = path
        is_quantised = any(stored[n].quantised and not weights[n].added for n in numbers)
        named = computing if quantisers else [node] * is_quantised
        layer = layers.get(path, CompressedLayer(path, operator_of(computing[0])))
        layers[path] = replace(
            layer,
            nodes=(*layer.nodes, at),
            weights=tuple(dict.fromkeys([*layer.weights, *numbers])),
            quantisers=(*layer.quantisers, *quantisers),
            scope=tuple(dict.fromkeys([*layer.scope, *map(entry_of, named)])),
            recurrent_int8=layer.recurrent_int8 or bool(quantisers and kind(node).endswith(RECURRENT)),
        )
    return [replace(each, added_bytes=sum(weights[n].added_bytes for n in each.weights)) for each in layers.values()]


def _computing(node: Any) -> list[Any]:
    """NNCF moves a quantiser ahead of what only moves values, and removes it only with the layer that it serves."""
    if kind(node) not in MOVING or kind(node) == "Gather":
        return [node]
    following = (each for each, _ in storage.users(node.output(0)) if kind(each) not in ("ShapeOf", "Result"))
    return [found for each in following for found in _computing(each)] or [node]


def bytes_of(model: Any) -> int:
    """Of its constants."""
    return sum(node.get_byte_size() for node in storage.nodes(model) if kind(node) == "Constant")


@dataclass(frozen=True)
class PartlyRestored(Restored):
    layers: tuple[CompressedLayer, ...] = field(default=(), compare=False)
    """These get their source's weights, and inputs that are not quantised."""
    defects: tuple[Weight, ...] = field(default=(), compare=False)
    """The layers of these constants are restored too, and these quantisers are removed."""

    def edit(self, model: Any, workload: Workload) -> None:
        module = unwrapped(workload.module)
        ordered, stored = model.get_ordered_ops(), storage.stored_in(model)
        faulty = {number for number, each in enumerate(self.weights) if each in self.defects}
        known = compressed_layers(model, self.weights, Paths(module)) if faulty else []
        layers = [*self.layers, *(each for each in known if not faulty.isdisjoint(each.weights))]
        added = {node.get_name(): node for node in storage.quantisers(model)}
        self.put_back_departures(model)
        for port in (port for layer in layers for at in layer.nodes for port in ordered[at].inputs()):
            while (before := port.get_source_output().get_node()).get_name() in added:
                port.replace_source_output(before.input_value(0))
        for node in added.values():
            if any(each.name == node.get_friendly_name() for each in self.defects):
                node.output(0).replace(node.input_value(0))
        tensors = tensors_of(module)
        for number in sorted(faulty.union(*(layer.weights for layer in layers))):
            own, weight = stored[number], self.weights[number]
            if weight.added:
                _drop_branch(own)
            elif weight.source is not None:
                own.output.replace(constant_for(own, weight.original(tensors, own.shape)))
        model.validate_nodes_and_infer_types()


def _drop_branch(adapter: Stored) -> None:
    for node, _ in storage.users(adapter.reader[0].output(0)):
        if branch := storage.side_branch(node):
            node.output(0).replace(branch[0].output(0))
