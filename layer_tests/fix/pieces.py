"""The search for a rewrite of one culprit. Each candidate is proved on the culprit alone, which is quick."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from layer_tests import pipeline, worker
from layer_tests.backends.pytorch import PyTorch
from layer_tests.core.options import Options
from layer_tests.core.outputs import Layout, layout_of
from layer_tests.core.result import Result, Status
from layer_tests.core.workload import Call, Workload
from layer_tests.fix.converted import Converted, Uncaptured
from layer_tests.fix.editing import Dependence, Edit, Rewritten, edited, family, renamed, unused_value
from layer_tests.fix.expansion import Expansion, Recipe, Target, expand
from layer_tests.fix.outcome import Rewrite
from layer_tests.fix.rules import BARRIER, rules_for
from layer_tests.locate.culprits import CulpritSearch
from layer_tests.locate.graph import Constant, Graph, Node, Ref, Tap
from layer_tests.locate.reading import measured
from layer_tests.locate.runner import Inconclusive, SubgraphRunner
from layer_tests.locate.search import BUDGET_MIB
from layer_tests.worker.payload import Payload

_MOST_TRIALS, _MOST_SEARCHES, _MOST_RULES_DEEPER = 20, 4, 3
_SHORT_LINES = 6


@dataclass(frozen=True)
class Repair:
    edits: tuple[Edit, ...]
    rewrites: tuple[Rewrite, ...]


@dataclass
class Experience:
    """What earlier culprits have taught. The same operation in the next layer then takes one trial."""

    missing: set[str] = field(default_factory=set)
    recipes: dict[str, Recipe] = field(default_factory=dict)


def runner_for(
    graph: Graph, calls: Sequence[Call], options: Options, sizes: dict[Tap, int] | None = None
) -> SubgraphRunner:
    """What `locate` needs to search a graph that has been edited."""
    workload = Workload(None, tuple(calls))
    if sizes is None:
        outcome = worker.run(_sizes, graph, workload, timeout=options.timeout)
        if outcome.failure:
            raise Inconclusive(f"its graph does not run in PyTorch: {outcome.message}")
        sizes = outcome.value
    return SubgraphRunner(graph, sizes, workload, options, BUDGET_MIB * 2**20, lambda text: None)


def _sizes(graph: Graph, workload: Workload) -> object:
    return measured(graph, replace(workload, calls=tuple(call.copy() for call in workload.calls)))[1]


@dataclass
class Piece:
    """A culprit, with what eager feeds it in each call of the model."""

    graph: Graph
    heads: Sequence[Node]
    """The culprit's own operations. The graph also has those that give them sizes and lists."""
    calls: tuple[Call, ...]
    options: Options
    dependences: Mapping[int, Dependence]
    unused: int
    experience: Experience
    hopeless: bool = False
    """The device lacks the operation, and something in each rewrite of it."""
    _trials: int = 0
    _searches: int = 0

    def repair(self, status: Status) -> Repair | None:
        if self._job.reference is None or self._job.reference.refusal:
            return None
        if status is Status.UNSUPPORTED and len(self.heads) == 1:
            if family(self.heads[0]) not in self.experience.missing:
                self.experience.missing |= _missing(self._on_device(self.graph))
            self.hopeless = family(self.heads[0]) in self.experience.missing
        if len(self.heads) > 1 and (found := self._with_barriers()):
            return found
        return next(filter(None, (self._rewritten(node) for node in reversed(self.heads) if not node.blocks)), None)

    def _with_barriers(self) -> Repair | None:
        made = {value for node in self.graph.nodes for value in node.outputs if value in self.graph.tensors}
        # A write to a copy would be lost.
        made = {value for value in made if not self.graph.writers(value, -1, len(self.graph.nodes))}
        edges = [(node, value) for node in reversed(self.heads) for value in self._taken(node) if value in made]
        for chosen in [*([edge] for edge in edges), *([edges] if len(edges) > 1 else [])]:
            graph, edits, rewrites = self.graph, list[Edit](), []
            for head, value in chosen:
                if found := self._barrier(graph, head, value):
                    graph, edits = edited(graph, found[0]), edits + found[0]
                    rewrites.append(_described(head, found[1]))
            if edits and self._on_device(graph).status is Status.PASS:
                return Repair(tuple(edits), tuple(rewrites))
        return None

    def _taken(self, node: Node) -> list[int]:
        return [each for value in node.reads for each in (self._list_maker(value) or node).reads if not node.blocks]

    def _list_maker(self, value: int) -> Node | None:
        maker = self.graph.nodes[self.graph.producers[value]] if value in self.graph.producers else None
        return maker if maker and maker.op == "prim.ListConstruct" else None

    def _barrier(self, graph: Graph, head: Node, value: int) -> tuple[list[Edit], Expansion] | None:
        """A copy is put on the edge, and then written as a barrier."""
        takers = [head, *filter(None, map(self._list_maker, head.reads))]
        outputs = next(each.outputs for each in takers if value in each.reads)
        taker = next(node for node in graph.nodes if node.outputs == outputs)
        new = max(self.unused, unused_value(graph))
        kwargs = {} if graph.types is None else {"memory_format": Constant(None, ("NoneType",))}
        copy = Node("aten.clone.default", (Ref(value),), kwargs, (new,), head.origin)
        types = {new: graph.types[value]} if graph.types else {}
        insertion = Edit(outputs, (copy, renamed(taker, {value: new})), frozenset([new]), types)
        (expansion,) = self._expansions(edited(graph, [insertion]), copy, [Recipe(BARRIER)])
        return ([insertion, expansion.edit], expansion) if expansion else None

    def _rewritten(self, node: Node) -> Repair | None:
        """First each rule by itself. Only then is a search made for what is wrong inside one."""
        failed: deque[tuple[Expansion, Result]] = deque()

        def candidates() -> Iterator[Recipe]:
            yield from filter(None, [self.experience.recipes.get(node.op)])
            yield from (Recipe(rule) for rule in rules_for(family(node)) if self._static or not rule.only_static)
            while failed and self._searches < _MOST_SEARCHES:
                yield from self._deeper(*failed.popleft())

        seen: set[str] = set()
        for recipe in candidates():
            while expansion := self._without_missing(node, recipe):
                if expansion.code in seen or self._trials >= _MOST_TRIALS:
                    break
                seen.add(expansion.code)
                graph = edited(self.graph, [expansion.edit])
                result = self._on_device(graph)
                if missing := _missing(result) - self.experience.missing:
                    self.experience.missing |= missing
                    continue
                if _missing(result):
                    break
                self.hopeless = False
                if not self._equals_in_eager(graph):
                    break
                if result.status is Status.PASS:
                    self.experience.recipes[node.op] = expansion.recipe
                    return Repair((expansion.edit,), (_described(node, expansion),))
                failed.append((expansion, result))
                break
        return None

    def _without_missing(self, node: Node, recipe: Recipe) -> Expansion | None:
        """Operations that the device is known to lack are rewritten too, without a trial."""
        while expansion := self._expansions(self.graph, node, [recipe])[0]:
            lacking = expansion.calls & self.experience.missing
            if not lacking:
                return expansion
            passed_over = {name: recipe.deeper.get(name, -1) + 1 for name in lacking}
            if max(passed_over.values()) >= 1 + _MOST_RULES_DEEPER:
                break
            recipe = replace(recipe, deeper={**recipe.deeper, **passed_over})
        return None

    def _deeper(self, expansion: Expansion, result: Result) -> Iterator[Recipe]:
        self._searches += 1
        try:
            search = CulpritSearch(runner_for(edited(self.graph, [expansion.edit]), self.calls, self.options), result)
            search.run()
        except Inconclusive:
            return
        blamed = (each.op for culprit in search.culprits or search.harmless for each in culprit.span)
        names, recipe = {_family_named(op) for op in blamed} & expansion.calls, expansion.recipe
        for more in range(1, 1 + _MOST_RULES_DEEPER) if names else ():
            yield replace(recipe, deeper={**recipe.deeper, **{n: recipe.deeper.get(n, -1) + more for n in names}})

    def _expansions(self, graph: Graph, node: Node, recipes: Sequence[Recipe]) -> list[Expansion | None]:
        position = next(n for n, each in enumerate(graph.nodes) if each.outputs == node.outputs)
        # A size of 0 or 1 would be taken for a constant.
        example = max(self.calls, key=lambda call: sum(size > 1 for x in call.tensors for size in x.shape))
        unused = max(self.unused, unused_value(graph))
        target = Target(graph, position, example, self.dependences, unused, self._static)
        outcome = worker.run(expand, target, recipes, timeout=self.options.timeout, confirm_crash=False)
        return [None] * len(recipes) if outcome.failure else outcome.value

    @property
    def _static(self) -> bool:
        return self.options.shapes == "static"

    @cached_property
    def _job(self) -> pipeline.Job:
        workload = Workload(Rewritten(self.graph), self.calls)
        # Even in a model of fixed sizes, the sizes inside can follow the values.
        (job,) = pipeline.jobs(
            workload, self.options if workload.one_shape else replace(self.options, shapes="dynamic")
        )
        return replace(job, confirm_crash=False)

    def _on_device(self, graph: Graph) -> Result:
        self._trials += 1
        capture = Converted(self._job.capture.mode, inner=self._job.capture, layout=self._layout)
        return pipeline.execute(replace(self._job, payload=self._packed(graph), capture=capture)).result

    def _equals_in_eager(self, graph: Graph) -> bool:
        capture = Uncaptured("eager", layout=self._layout)
        job = replace(self._job, payload=self._packed(graph), capture=capture, backend=PyTorch("PyTorch"))
        return pipeline.execute(job).result.status is Status.PASS

    def _packed(self, graph: Graph) -> Payload[Workload]:
        return pipeline.pack(Workload(Rewritten(graph), self.calls))

    @property
    def _layout(self) -> Layout:
        assert isinstance(self._job.reference, pipeline.EagerReference)
        return layout_of(self._job.reference.outputs[0])


def _missing(result: Result) -> set[str]:
    """The operators for which the converter has no rule at all."""
    return {_family_named(op) for op in result.missing_ops}


def _family_named(op: str) -> str:
    return ".".join(op.replace("::", ".").split(".")[:2])


def _described(node: Node, expansion: Expansion) -> Rewrite:
    rule, deeper = expansion.recipe.rule, sorted(expansion.recipe.deeper)
    further = f", and {', '.join(deeper)} inside that rewritten too" if deeper else ""
    is_short = expansion.code.count("\n") < _SHORT_LINES and "constant0" not in expansion.code
    description = f"{rule.description[0].upper()}{rule.description[1:]}{further}."
    code = expansion.code if is_short else ""
    return Rewrite(node.origin.module_path, node.op, node.origin.source, rule.action, description, code)
