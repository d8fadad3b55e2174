"""In the worker: one node of a graph, written as other operations."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.fix.rules import NotApplicable, RewriteRule, RuleContext
from layer_tests.graph import ANY_TENSOR, Graph, Node, Ref, ScriptConstant, from_fx, refs
from layer_tests.graph.dependence import Dependence
from layer_tests.graph.editing import Edit, arguments_of, edited
from layer_tests.graph.running import GraphModule, named
from layer_tests.graph.source import source_of
from layer_tests.inputs.workload import Call, Workload
from layer_tests.locate.reading import read_graph
from layer_tests.results.result import Stage
from layer_tests.support.torch_private import op_name, tree_leaves, tree_map
from layer_tests.support.torch_private.decompositions import overloads, record
from layer_tests.support.torch_private.graphs import TypeSpec, schema_of

_TO_NUMBER = ("aten.Int", "aten.ScalarImplicit", "aten.FloatImplicit", "aten.Float", "aten.item")
_ALIASES = ("aten.alias", "aten.detach")
_VIEWS = ("aten.view.default", "aten._unsafe_view.default")
_MOST_NODES, _LONGEST_INLINED = 3000, 60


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
    context: RuleContext


@dataclass(frozen=True)
class Expansion:
    edit: Edit
    code: str
    calls: frozenset[str]
    """The operators in it."""
    holds_tensors: bool
    """The code names constants that it does not show."""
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
        self._inputs: dict[int, Any] = {}
        """The values that the expansion takes, each with an example."""
        self._names: dict[int, str] = {}
        self._operator = named(node.op)
        arguments = arguments_of(self._graph, node)
        numbers = [
            each for value in refs(arguments) for each in (value, self._tensor_behind(value)) if each is not None
        ]
        wanted = list(dict.fromkeys(numbers))
        run = GraphModule(
            replace(self._graph, nodes=self._graph.nodes[: target.position], outputs=(*wanted,), numbers=())
        )
        self._values = dict(zip(wanted, run(*target.example.copy().tensors) if wanted else (), strict=True))
        names = [name.replace("self", "x") for name in schema_of(self._operator).arguments]
        self._args = [self._slots(each, name) for each, name in zip(arguments[0], names, strict=False)]
        self._kwargs = {name: self._slots(each, name) for name, each in arguments[1].items()}

    def expansion(self, recipe: Recipe) -> Expansion:
        if self._graph.scripted:
            self._name_enumerations()
        examples = list(self._inputs.values())
        if recipe.rule.folds:
            recorded = self._folded()
        else:
            function = functools.partial(self._call, functools.partial(recipe.rule, self._operator))
            recorded = _recorded(lambda *inputs: function(inputs), examples, recipe, self._target.context)
        operators = [node for node in recorded.nodes if op_name(named(node.op))]
        if [node.op for node in operators] == [self._node.op] or len(operators) > _MOST_NODES:
            raise NotApplicable
        names = {value: self._names[outer] for value, outer in zip(recorded.inputs, self._inputs, strict=True)}
        constants = {value: f"constant{number}" for number, value in enumerate(recorded.weights)}
        *lines, returned = source_of(recorded, names | constants, _LONGEST_INLINED)
        if lines and lines[-1].startswith(f"{returned} = "):
            returned = lines.pop().removeprefix(f"{returned} = ")
        if self._graph.scripted:
            held = {name: recorded.weights[value] for value, name in constants.items()}
            inner = self._traced([*names.values()], [*lines, f"return {returned}"], held)
        else:
            # Whether a view is possible depends on strides, which the model's tensors need not share.
            nodes = (replace(node, op="aten.reshape.default") if node.op in _VIEWS else node for node in recorded.nodes)
            inner = replace(recorded, nodes=tuple(nodes))
        edit = self._edit(
            inner, several=isinstance(self._call(self._operator, tree_map(_copied, examples)), tuple | list)
        )
        calls = frozenset(node.family for node in operators)
        return Expansion(edit, "\n".join([*lines, returned]), calls, bool(constants), recipe)

    def _call(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        args, kwargs = tree_map(lambda x: inputs[x.number] if isinstance(x, _Slot) else x, (self._args, self._kwargs))
        return function(*args, **kwargs)

    def _folded(self) -> Graph:
        most = Dependence.SIZES if self._target.context.static else Dependence.NOTHING
        levels = (self._target.dependences.get(value, Dependence.VALUES) for value in self._node.reads)
        unpredictable = torch.Tag.nondeterministic_seeded in self._operator.tags or "empty" in self._node.op
        if any(level > most for level in levels) or unpredictable or self._node.writes:
            raise NotApplicable
        results = tree_leaves(self._call(self._operator, list(self._inputs.values())))
        self._inputs, weights = {}, {value: result.contiguous().clone() for value, result in enumerate(results)}
        graph = Graph((), (), (), weights, dict.fromkeys(range(2 * len(weights)), ANY_TENSOR))
        copies = tuple(graph.copying(value, len(weights) + value) for value in weights)
        return replace(graph, nodes=copies, outputs=tuple(node.outputs[0] for node in copies))

    def _slots(self, argument: Any, name: str) -> Any:
        if isinstance(argument, list | tuple):
            return [self._slots(each, f"{name}{number}") for number, each in enumerate(argument)]
        if not isinstance(argument, Ref):
            return argument.value if isinstance(argument, ScriptConstant) else argument
        value, example = argument.value, self._values[argument.value]
        level = self._target.dependences.get(value, Dependence.VALUES)
        if isinstance(example, list | tuple):
            return self._slots(self._unpacked(value, example, level), name)
        if not isinstance(example, torch.Tensor):
            if level is Dependence.NOTHING or (level is Dependence.SIZES and self._target.context.static):
                return example
            # A number that is given as such may be built in by the rule. Only a size can afford that.
            if level is Dependence.VALUES or type(example) is not int:
                value = self._as_tensor(value)
                example = self._values[value]
            elif self._graph.scripted:
                value = self._as_tensor(value)
        self._inputs.setdefault(value, example)
        self._names.setdefault(value, name)
        return _Slot(list(self._inputs).index(value))

    def _name_enumerations(self) -> None:
        """TorchScript has dtypes, layouts and memory formats as numbers."""
        names = schema_of(self._operator).arguments

        def enumerated(name: str, value: Any) -> Any:
            if name == "dtype" and isinstance(value, int):
                return torch.ops.aten.empty([], dtype=value).dtype
            return None if name in ("layout", "memory_format") else value

        self._args = [enumerated(*each) for each in zip(names, self._args, strict=False)]
        self._kwargs = {name: enumerated(name, value) for name, value in self._kwargs.items()}

    def _tensor_behind(self, value: int) -> int | None:
        """The tensor from which this number was taken."""
        maker = self._graph.maker(value)
        taken = maker and maker.family in _TO_NUMBER and maker.reads and maker.reads[0] in self._graph.tensors
        return maker.reads[0] if maker and taken else None

    def _as_tensor(self, number: int) -> int:
        if (behind := self._tensor_behind(number)) is not None:
            return behind
        value, example = self._new(ANY_TENSOR), torch.tensor(self._values[number])
        if self._graph.scripted:
            node = Node("prim.NumToTensor.Scalar", (Ref(number),), {}, (value,))
        else:
            node = Node("aten.scalar_tensor.default", (Ref(number),), {"dtype": example.dtype}, (value,))
        self._before.append(node)
        self._values[value] = example
        return value

    def _unpacked(self, value: int, items: Sequence[Any], level: Dependence) -> list[Ref]:
        if not self._graph.scripted:
            raise NotApplicable
        parts = tuple(self._new(self._graph.types[value][1]) for _ in items)
        self._before.append(Node("prim.ListUnpack", (Ref(value),), {}, parts, shares=(value,)))
        self._values |= zip(parts, items, strict=True)
        self._target = replace(self._target, dependences={**self._target.dependences, **dict.fromkeys(parts, level)})
        return list(map(Ref, parts))

    def _new(self, spec: TypeSpec) -> int:
        self._types[value := next(self._ids)] = spec
        return value

    def _traced(self, parameters: list[str], body: list[str], constants: Mapping[str, torch.Tensor]) -> Graph:
        """Tracing the code gives the very nodes that OpenVINO would meet had the user written it."""
        scope: dict[str, Any] = {"torch": torch, **constants}
        exec("\n    ".join([f"def rewrite({', '.join(parameters)}):", *body]), scope)
        call = Call(tuple(torch.as_tensor(each).clone() for each in self._inputs.values()), {})
        return read_graph(lambda: Workload(scope["rewrite"], (call,)), "trace", "dynamic")[0].pruned()

    def _edit(self, inner: Graph, several: bool) -> Edit:
        """`inner` takes the place of the node, with numbers that the graph does not have yet."""
        old, is_packed = self._node, several and len(self._node.outputs) == 1
        names = dict(zip(inner.inputs, self._inputs, strict=True))
        if not is_packed:
            if not all(map(inner.maker, inner.outputs)):
                raise NotApplicable
            names |= zip(inner.outputs, old.outputs, strict=True)
        names |= {value: self._new(spec) for value, spec in inner.types.items() if value not in names}
        nodes = [*self._before, *(node.renamed(names) for node in inner.nodes)]
        if is_packed:
            packing = "prim.ListConstruct" if self._graph.scripted else "prim.TupleConstruct"
            nodes.append(Node(packing, tuple(Ref(names[value]) for value in inner.outputs), {}, old.outputs))
        placed = tuple(replace(node, provenance=old.provenance) for node in nodes)
        return Edit(old.outputs, placed, self._types, {names[value]: each for value, each in inner.weights.items()})


def _recorded(function: Callable[..., Any], examples: Sequence[Any], recipe: Recipe, context: RuleContext) -> Graph:
    def flat(*inputs: Any) -> list[torch.Tensor]:
        results = [each for each in tree_leaves(function(*inputs)) if each is not None]
        # Each result needs a node of its own, whose output takes the place of the old one.
        seen = [*inputs, *results]
        return [x.clone() if any(x is other for other in seen[: len(inputs) + n]) else x for n, x in enumerate(results)]

    table = dict(_deeper(recipe.deeper, context))
    try:
        recorded = record(flat, tree_map(_copied, examples), table, symbolic=not context.static)
    except NotApplicable:
        raise
    except Exception:
        # Some of PyTorch's C++ takes no symbolic sizes. The proof on other sizes will tell if that matters.
        recorded = record(flat, tree_map(_copied, examples), table, symbolic=False)
    # Assertions give nothing, so they are pruned too.
    graph = from_fx.read(recorded, list(map(Ref, range(len(examples))))).pruned()
    aliases = (node for node in graph.nodes if node.family in _ALIASES and node.outputs[0] in graph.outputs)
    return edited(graph, [Edit(node.outputs, (graph.copying(*node.reads, *node.outputs),)) for node in aliases])


def _deeper(choices: Mapping[str, int], context: RuleContext) -> Iterator[tuple[Any, Callable[..., Any]]]:
    active: set[str] = set()

    def rewritten(operator: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        # A rule may call the operator that it stands for.
        if name in active:
            return NotImplemented
        active.add(name)
        try:
            passed_over = choices[name]
            for rule in context.rules_for(name):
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


def _copied(value: Any) -> Any:
    return value.clone(memory_format=torch.contiguous_format) if isinstance(value, torch.Tensor) else value
