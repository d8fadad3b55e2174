"""In the worker: one node of a graph, written as other operations."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import fx

from layer_tests.engine import progress
from layer_tests.fix.editing import Dependence, Edit, arguments_of, family, plan_of, renamed
from layer_tests.fix.rules import NotApplicable, RewriteRule, Setting
from layer_tests.fix.source import source_of
from layer_tests.inputs.workload import Call, Workload
from layer_tests.locate.graph import Constant, Graph, Node, Ref, refs
from layer_tests.locate.reading import read_graph
from layer_tests.locate.subgraph import Subgraph
from layer_tests.results.result import Stage
from layer_tests.support.torch_private import op_name, tree_leaves, tree_map
from layer_tests.support.torch_private.decompositions import overloads, record
from layer_tests.support.torch_private.graphs import TypeSpec, schema_of

_TO_NUMBER = ("aten.Int", "aten.ScalarImplicit", "aten.FloatImplicit", "aten.Float", "aten.item")
_ASSERTIONS = ("aten::_assert", "aten::sym_constrain", "aten::_linalg_check_errors")
_VIEWS = ("aten.view.default", "aten._unsafe_view.default")
_MOST_NODES = 3000
_ANY_TENSOR = ("TensorType", None, None)


@dataclass(frozen=True)
class Recipe:
    rule: RewriteRule
    deeper: Mapping[str, int] = field(default_factory=dict)
    """Operators that are rewritten too wherever the rule calls them. That many of their rules are passed over."""


@dataclass(frozen=True)
class Target:
    graph: Graph
    position: int
    example: Call
    dependences: Mapping[int, Dependence]
    """In the whole model, of which `graph` is a part."""
    unused: int
    """From this number on, values can be named freely."""
    setting: Setting


@dataclass(frozen=True)
class Expansion:
    edit: Edit
    code: str
    calls: frozenset[str]
    """The operators in it."""
    recipe: Recipe


def expand(target: Target, recipe: Recipe) -> Expansion | None:
    """None if the recipe does not apply, or changes nothing."""
    with progress.loading(Stage.CAPTURE):
        _warm_up()
    # A decomposition may refuse these arguments in any way that it likes.
    with contextlib.suppress(Exception), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        return Expander(target).expansion(recipe)
    return None


@functools.cache
def _warm_up() -> None:
    record(torch.neg, [torch.ones(2)], {}, symbolic=True)


@dataclass(frozen=True)
class _Slot:
    """The place of one of the expansion's inputs among the node's arguments."""

    number: int


class Expander:
    def __init__(self, target: Target) -> None:
        self._target, self._graph = target, target.graph
        self._node = node = target.graph.nodes[target.position]
        self._ids = itertools.count(target.unused)
        self._before: list[Node] = []
        self._types: dict[int, TypeSpec] = {}
        self._tensors: set[int] = set()
        self._inputs: dict[int, Any] = {}
        """The values that the expansion takes, each with an example."""
        self._names: dict[int, str] = {}
        self._operator: Any = functools.reduce(getattr, node.op.split("."), torch.ops)
        arguments = arguments_of(self._graph, node)
        numbers = [
            each for value in refs(arguments) for each in (value, self._tensor_behind(value)) if each is not None
        ]
        wanted = list(dict.fromkeys(numbers))
        run = Subgraph(self._graph, plan_of(self._graph, wanted, target.position))
        self._values = dict(zip(wanted, run(*target.example.copy().tensors) if wanted else (), strict=True))
        names = [name.replace("self", "x") for name in schema_of(self._operator).arguments]
        self._args = [self._slots(each, name) for each, name in zip(arguments[0], names, strict=False)]
        self._kwargs = {name: self._slots(each, name) for name, each in arguments[1].items()}

    def expansion(self, recipe: Recipe) -> Expansion:
        if self._graph.types is not None:
            self._name_enumerations()
        examples = list(self._inputs.values())
        if recipe.rule.folds:
            recorded = self._folded()
        else:
            function = functools.partial(self._call, functools.partial(recipe.rule, self._operator))
            recorded = _recorded(lambda *inputs: function(inputs), examples, recipe, self._target.setting)
        targets = [node.target for node in recorded.graph.nodes if op_name(node.target)]
        calls = frozenset(str(op_name(each)).replace("::", ".") for each in targets)
        if targets == [self._operator] or len(targets) > _MOST_NODES:
            raise NotApplicable
        names = [self._names[value] for value in self._inputs]
        lines = source_of(recorded.graph, names)
        expected = self._call(self._operator, tree_map(_copied, examples))
        if self._graph.types is None:
            nodes, results, weights = self._as_exported(recorded)
        else:
            nodes, results, weights = self._as_traced(recorded, names, lines)
        edit = self._edit(nodes, results, weights, several=isinstance(expected, tuple | list))
        return Expansion(edit, "\n".join(lines), calls, recipe)

    def _call(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        args, kwargs = tree_map(lambda x: inputs[x.number] if isinstance(x, _Slot) else x, (self._args, self._kwargs))
        return function(*args, **kwargs)

    def _folded(self) -> fx.GraphModule:
        most = Dependence.SIZES if self._target.setting.static else Dependence.NOTHING
        levels = (self._target.dependences.get(value, Dependence.VALUES) for value in self._node.reads)
        unpredictable = torch.Tag.nondeterministic_seeded in self._operator.tags or "empty" in self._node.op
        if any(level > most for level in levels) or unpredictable or self._node.writes:
            raise NotApplicable
        results = tree_leaves(self._call(self._operator, list(self._inputs.values())))
        graph, holder = fx.Graph(), torch.nn.Module()
        self._inputs = {}
        for number, result in enumerate(results):
            holder.register_buffer(f"constant{number}", result.contiguous().clone())
        constants = [graph.get_attr(name) for name, _ in holder.named_buffers()]
        graph.output([graph.call_function(torch.ops.aten.clone.default, (each,)) for each in constants])
        return fx.GraphModule(holder, graph)

    def _slots(self, argument: Any, name: str) -> Any:
        if isinstance(argument, list | tuple):
            return [self._slots(each, f"{name}{number}") for number, each in enumerate(argument)]
        if not isinstance(argument, Ref):
            return argument.value if isinstance(argument, Constant) else argument
        value, example = argument.value, self._values[argument.value]
        level = self._target.dependences.get(value, Dependence.VALUES)
        if isinstance(example, list | tuple):
            return self._slots(self._unpacked(value, example, level), name)
        if not isinstance(example, torch.Tensor):
            if level is Dependence.NOTHING or (level is Dependence.SIZES and self._target.setting.static):
                return example
            # A number that is given as such may be built in by the rule. Only a size can afford that.
            if level is Dependence.VALUES or type(example) is not int:
                value = self._as_tensor(value)
                example = self._values[value]
            elif self._graph.types is not None:
                value = self._as_tensor(value)
        self._inputs.setdefault(value, example)
        self._names.setdefault(value, name)
        return _Slot(list(self._inputs).index(value))

    def _name_enumerations(self) -> None:
        """TorchScript has dtypes, layouts and memory formats as numbers."""
        names = schema_of(self._operator).arguments

        def named(name: str, value: Any) -> Any:
            if name == "dtype" and isinstance(value, int):
                return torch.ops.aten.empty([], dtype=value).dtype
            return None if name in ("layout", "memory_format") else value

        self._args = [named(*each) for each in zip(names, self._args, strict=False)]
        self._kwargs = {name: named(name, value) for name, value in self._kwargs.items()}

    def _tensor_behind(self, value: int) -> int | None:
        """The tensor from which this number was taken."""
        maker = self._graph.nodes[self._graph.producers[value]] if value in self._graph.producers else None
        taken = maker and family(maker) in _TO_NUMBER and maker.reads and maker.reads[0] in self._graph.tensors
        return maker.reads[0] if maker and taken else None

    def _as_tensor(self, number: int) -> int:
        if (behind := self._tensor_behind(number)) is not None:
            return behind
        value, example = self._new(_ANY_TENSOR), torch.tensor(self._values[number])
        if self._graph.types is None:
            node = Node("aten.scalar_tensor.default", (Ref(number),), {"dtype": example.dtype}, (value,))
        else:
            node = Node("prim.NumToTensor.Scalar", (Ref(number),), {}, (value,))
        self._before.append(node)
        self._values[value] = example
        return value

    def _unpacked(self, value: int, items: Sequence[Any], level: Dependence) -> list[Ref]:
        assert self._graph.types is not None
        parts = tuple(self._new(self._graph.types[value][1]) for _ in items)
        self._before.append(Node("prim.ListUnpack", (Ref(value),), {}, parts, shares=(value,)))
        self._values |= zip(parts, items, strict=True)
        self._target = replace(self._target, dependences={**self._target.dependences, **dict.fromkeys(parts, level)})
        return list(map(Ref, parts))

    def _new(self, spec: TypeSpec) -> int:
        self._types[value := next(self._ids)] = spec
        self._tensors |= {value} if spec[0] == "TensorType" else set()
        return value

    def _as_traced(self, recorded: Any, names: list[str], lines: list[str]) -> tuple[list[Node], list[int], Any]:
        """Tracing the code gives the very nodes that OpenVINO would meet had the user written it."""
        held = {node.target: getattr(recorded, node.target) for node in recorded.graph.find_nodes(op="get_attr")}
        scope: dict[str, Any] = {"torch": torch} | {name.lstrip("_"): tensor for name, tensor in held.items()}
        body = "\n    ".join([*lines[:-1], f"return {lines[-1]}"])
        exec(f"def rewrite({', '.join(names)}):\n    {body}", scope)
        call = Call(tuple(torch.as_tensor(each).clone() for each in self._inputs.values()), {})
        inner, _ = read_graph(lambda: Workload(scope["rewrite"], (call,)), "trace", "dynamic")
        assert inner.types is not None
        numbers = dict(zip(inner.inputs, self._inputs, strict=True))
        numbers |= {value: self._new(spec) for value, spec in inner.types.items() if value not in numbers}
        needed = inner.closure(tuple(position for step in inner.steps for position in step.nodes))
        nodes = [renamed(inner.nodes[position], numbers) for position in needed]
        return nodes, [numbers[each] for each in inner.outputs], {numbers[v]: w for v, w in inner.weights.items()}

    def _as_exported(self, recorded: Any) -> tuple[list[Node], list[int], Any]:
        known = dict(zip(recorded.graph.find_nodes(op="placeholder"), map(Ref, self._inputs), strict=True))
        nodes, weights = [], {}
        for node in recorded.graph.nodes:
            if node.op in ("placeholder", "output"):
                continue
            is_tensor = isinstance(node.meta.get("val", torch.empty(0)), torch.Tensor)
            known[node] = Ref(value := self._new(_ANY_TENSOR if is_tensor else ("",)))
            if node.op == "get_attr":
                weights[value] = getattr(recorded, node.target)
                continue
            args, kwargs = _plain(node.args, known), {k: _plain(v, known) for k, v in node.kwargs.items()}
            if op_name(node.target):
                schema = schema_of(node.target)
                # Whether a view is possible depends on strides, which the model's tensors need not share.
                name = "aten.reshape.default" if schema.name in _VIEWS else schema.name
                writes, shares = (
                    tuple(refs(args[:1])) if 0 in each else () for each in (schema.written, schema.shared)
                )
                nodes.append(Node(name, tuple(args), kwargs, (value,), writes=writes, shares=shares))
            else:
                name = f"{node.target.__module__.lstrip('_')}.{node.target.__name__}"
                nodes.append(Node(name, tuple(args), kwargs, (value,)))
        return nodes, [known[each].value for each in recorded.graph.output_node().args[0]], weights

    def _edit(self, nodes: list[Node], results: list[int], weights: dict[int, torch.Tensor], several: bool) -> Edit:
        old = self._node
        if several and len(old.outputs) == 1:
            packing = "prim.TupleConstruct" if self._graph.types is None else "prim.ListConstruct"
            nodes.append(Node(packing, tuple(map(Ref, results)), {}, old.outputs))
        else:
            names = dict(zip(results, old.outputs, strict=True))
            if not names.keys() <= {value for node in nodes for value in node.outputs}:
                raise NotApplicable
            nodes = [renamed(node, names) for node in nodes]
        placed = tuple(replace(node, origin=old.origin) for node in (*self._before, *nodes))
        return Edit(old.outputs, placed, frozenset(self._tensors), self._types, weights)


def _recorded(function: Callable[..., Any], examples: Sequence[Any], recipe: Recipe, setting: Setting) -> Any:
    def flat(*inputs: Any) -> list[torch.Tensor]:
        results = [each for each in tree_leaves(function(*inputs)) if each is not None]
        # Each result needs a node of its own, whose output takes the place of the old one.
        seen = [*inputs, *results]
        return [x.clone() if any(x is other for other in seen[: len(inputs) + n]) else x for n, x in enumerate(results)]

    table = dict(_deeper(recipe.deeper, setting))
    try:
        recorded = record(flat, tree_map(_copied, examples), table, symbolic=not setting.static)
    except NotApplicable:
        raise
    except Exception:
        # Some of PyTorch's C++ takes no symbolic sizes. The proof on other sizes will tell if that matters.
        recorded = record(flat, tree_map(_copied, examples), table, symbolic=False)
    graph = recorded.graph
    for node in [node for node in graph.nodes if (op_name(node.target) or "").startswith(_ASSERTIONS)]:
        graph.erase_node(node)
    for node in [node for node in graph.nodes if op_name(node.target) in ("aten::alias", "aten::detach")]:
        node.target = torch.ops.aten.clone.default if graph.output_node() in node.users else node.target
    graph.eliminate_dead_code()
    return recorded


def _deeper(choices: Mapping[str, int], setting: Setting) -> Iterator[tuple[Any, Callable[..., Any]]]:
    active: set[str] = set()

    def rewritten(operator: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        # A rule may call the operator that it stands for.
        if name in active:
            return NotImplemented
        active.add(name)
        try:
            passed_over = choices[name]
            for rule in setting.rules_for(name):
                with contextlib.suppress(NotApplicable, TypeError):
                    if not rule.folds and rule.fits(operator, args, kwargs):
                        passed_over -= 1
                        if passed_over < 0:
                            return rule(operator, *args, **kwargs)
            return NotImplemented
        finally:
            active.remove(name)

    for name in choices:
        yield from ((each, functools.partial(rewritten, each, name)) for each in overloads(name))


def _plain(value: Any, known: Mapping[fx.Node, Ref]) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each, known) for each in value]
    return known[value] if isinstance(value, fx.Node) else value


def _copied(value: Any) -> Any:
    return value.clone(memory_format=torch.contiguous_format) if isinstance(value, torch.Tensor) else value
