"""The search for a rewrite of one culprit. Each candidate is proved on the culprit alone, which is quick."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from layer_tests.check.arguments import BUDGET_MIB, Progress
from layer_tests.engine import planning, worker
from layer_tests.engine.job import Execution, Job, execute, judged
from layer_tests.engine.references import EagerReference, pack
from layer_tests.fix.converted import Converted, Rewritten, rewritten_in_eager
from layer_tests.fix.expansion import Expansion, Recipe, Target, expand
from layer_tests.fix.outcome import Rewrite
from layer_tests.fix.rules import BARRIER, RuleContext
from layer_tests.graph import Graph, Node, Tap, family
from layer_tests.graph.dependence import Dependence
from layer_tests.graph.editing import Edit, edited
from layer_tests.graph.provenance import Provenance
from layer_tests.inputs.outputs import Layout, layout_of
from layer_tests.inputs.workload import Call, Workload
from layer_tests.locate.culprits import CulpritSearch
from layer_tests.locate.findings import Culprit, Kind
from layer_tests.locate.reading import measured
from layer_tests.locate.runner import Inconclusive, SubgraphRunner
from layer_tests.options import Options
from layer_tests.results.result import Result, Status

_MOST_TRIALS, _MOST_SEARCHES, _MOST_RULES_DEEPER = 20, 4, 3
_SHORT_LINES = 6
# Of the largest result.
_CLOSE = 1e-5


@dataclass(frozen=True)
class Repair:
    edits: tuple[Edit, ...]
    rewrites: tuple[Rewrite, ...]
    recipe: Recipe | None = None
    """If it replaces one operation."""


@dataclass
class Experience:
    """What earlier culprits have taught. The same operation in the next layer then takes one trial."""

    missing: set[str] = field(default_factory=set)
    recipes: dict[str, Recipe] = field(default_factory=dict)
    wrong: set[tuple[str, Provenance, str]] = field(default_factory=set)
    """Code that gave wrong values in place of an operation. It is not tried again with fixed sizes."""
    obstacles: list[str] = field(default_factory=list)
    """The rules that took the worker down, in words."""


def runner_for(
    graph: Graph, calls: Sequence[Call], options: Options, tell: Progress, sizes: dict[Tap, int] | None = None
) -> SubgraphRunner:
    """What `locate` needs to search a graph that has been edited."""
    workload = Workload(None, tuple(calls))
    if sizes is None:
        outcome = worker.run(_sizes, graph, workload, timeout=options.timeout)
        if outcome.failure:
            raise Inconclusive(f"its graph does not run in PyTorch: {outcome.message}")
        sizes = outcome.value
    return SubgraphRunner(graph, sizes, workload, options, BUDGET_MIB * 2**20, tell)


def _sizes(graph: Graph, workload: Workload) -> dict[Tap, int]:
    return measured(graph, replace(workload, calls=tuple(call.copy() for call in workload.calls)))[1]


@dataclass
class RewriteSearch:
    """A culprit, with what eager feeds it in each call of the model."""

    graph: Graph
    heads: Sequence[Node]
    """The culprit's own operations. The graph also has those that give them sizes and lists."""
    calls: tuple[Call, ...]
    options: Options
    dependences: Mapping[int, Dependence]
    unused: int
    experience: Experience
    tell: Progress
    hopeless: bool = False
    """The device lacks the operation, and something in each rewrite of it."""
    _trials: int = 0
    _searches: int = 0

    def like(self, earlier: Repair | None) -> Repair | None:
        """That of the same call in another block, without a trial. The whole model is checked afterwards."""
        if not (earlier and earlier.recipe and len(self.heads) == 1):
            return None
        expansion = self._expansion(self.graph, self.heads[0], earlier.recipe)
        return self._accepted(self.heads[0], expansion) if expansion else None

    def repair(self, status: Status) -> Repair | None:
        if self._reference.refusal:
            return None
        if status is Status.UNSUPPORTED and len(self.heads) == 1:
            if self.heads[0].family not in self.experience.missing:
                self.experience.missing |= _missing(self._on_device(self.graph).result)
            self.hopeless = self.heads[0].family in self.experience.missing
        if len(self.heads) > 1 and (found := self._with_barriers()):
            return found
        return next(filter(None, (self._rewritten(node) for node in reversed(self.heads) if not node.bodies)), None)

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
            if edits and self._on_device(graph).result.status is Status.PASS:
                return Repair(tuple(edits), tuple(rewrites))
        return None

    def _taken(self, node: Node) -> list[int]:
        return [each for value in node.reads for each in (self._list_maker(value) or node).reads if not node.bodies]

    def _list_maker(self, value: int) -> Node | None:
        maker = self.graph.maker(value)
        return maker if maker and maker.op == "prim.ListConstruct" else None

    def _barrier(self, graph: Graph, head: Node, value: int) -> tuple[list[Edit], Expansion] | None:
        """A copy is put on the edge, and then written as a barrier."""
        takers = [head, *filter(None, map(self._list_maker, head.reads))]
        outputs = next(each.outputs for each in takers if value in each.reads)
        taker = next(node for node in graph.nodes if node.outputs == outputs)
        new = max(self.unused, graph.unused)
        copy = replace(graph.copying(value, new), provenance=head.provenance)
        insertion = Edit(outputs, (copy, taker.renamed({value: new})), {new: graph.types[value]})
        expansion = self._expansion(edited(graph, [insertion]), copy, Recipe(BARRIER))
        return ([insertion, expansion.edit], expansion) if expansion else None

    def _rewritten(self, node: Node) -> Repair | None:
        """First each rule by itself. Only then is a search made for what is wrong inside one."""
        failed: deque[tuple[Expansion, Result]] = deque()
        close: list[Expansion] = []  # Not right yet, but a later round can make them so.

        def candidates() -> Iterator[Recipe]:
            yield from filter(None, [self.experience.recipes.get(node.op)])
            yield from map(Recipe, self._context.rules_for(node.family))
            while failed and not close and self._searches < _MOST_SEARCHES:
                expansion, result = failed.popleft()
                culprits = self._inside(expansion, result)
                if len(self.heads) == 1 and {each.kind for each in culprits} == {Kind.COMBINATION}:
                    # Only a fusion spoils it, and the next round will put a barrier there.
                    close.append(expansion)
                else:
                    yield from _deeper(expansion, culprits)

        seen = {
            code for op, provenance, code in self.experience.wrong if (op, provenance) == (node.op, node.provenance)
        }
        for recipe in candidates():
            if not (tried := self._tried(node, recipe, seen)):
                continue
            expansion, execution = tried
            if execution.result.status is Status.PASS:
                return self._accepted(node, expansion)
            failed.append((expansion, execution.result))
            if self._is_close(execution) and not self._was_close:
                # Its tiny results are off by the rounding of its large ones. The whole model tells if that matters.
                close.append(expansion)
        if close:
            return self._accepted(node, close[0])
        wrong = (each for each, result in failed if result.status is Status.WRONG_VALUE)
        self.experience.wrong |= {(node.op, node.provenance, each.code) for each in wrong}
        return None

    def _tried(self, node: Node, recipe: Recipe, seen: set[str]) -> tuple[Expansion, Execution] | None:
        """How it fares on the device. None unless it is new, converts, and equals the original in PyTorch."""
        while self._trials < _MOST_TRIALS and (expansion := self._without_missing(node, recipe)):
            if expansion.code in seen:
                break
            seen.add(expansion.code)
            execution = self._on_device(graph := edited(self.graph, [expansion.edit]))
            if not (missing := _missing(execution.result)):
                self.hopeless = False
                return (expansion, execution) if self._equals_in_eager(graph) else None
            self.experience.missing |= missing
        return None

    def _accepted(self, node: Node, expansion: Expansion) -> Repair:
        self.experience.recipes[node.op] = expansion.recipe
        return Repair((expansion.edit,), (_described(node, expansion),), expansion.recipe)

    @cached_property
    def _was_close(self) -> bool:
        return self._is_close(self._on_device(self.graph))

    def _is_close(self, execution: Execution) -> bool:
        if execution.result.status is not Status.WRONG_VALUE:
            return False
        lenient = replace(execution.criteria, strict=False, rtol=None, atol=None, of_largest=_CLOSE)
        return judged(execution, self._reference, lenient).status is Status.PASS

    def _without_missing(self, node: Node, recipe: Recipe) -> Expansion | None:
        """Operations that the device is known to lack are rewritten too, without a trial."""
        before = None
        while (expansion := self._expansion(self.graph, node, recipe)) and expansion.code != before:
            lacking, before = expansion.calls & self.experience.missing, expansion.code
            if not lacking:
                return expansion
            passed_over = {name: recipe.deeper.get(name, -1) + 1 for name in lacking}
            if max(passed_over.values()) >= _MOST_RULES_DEEPER:
                break
            recipe = replace(recipe, deeper={**recipe.deeper, **passed_over})
        return None

    def _inside(self, expansion: Expansion, result: Result) -> list[Culprit]:
        self._searches += 1
        try:
            runner = runner_for(edited(self.graph, [expansion.edit]), self.calls, self.options, self.tell)
            search = CulpritSearch(runner, result)
            search.run()
        except Inconclusive:
            return []
        return search.culprits or search.harmless

    def _expansion(self, graph: Graph, node: Node, recipe: Recipe) -> Expansion | None:
        position = next(n for n, each in enumerate(graph.nodes) if each.outputs == node.outputs)
        # A size of 0 or 1 would be taken for a constant.
        example = max(self.calls, key=lambda call: sum(size > 1 for x in call.tensors for size in x.shape))
        unused = max(self.unused, graph.unused)
        target = Target(graph, position, example, self.dependences, unused, self._context)
        outcome = worker.run(expand, target, recipe, timeout=self.options.timeout, confirm_crash=False)
        if outcome.failure:
            self.experience.obstacles.append(f"A rewrite of {node.op} could not be tried: {outcome.message}")
            return None
        return outcome.value

    @property
    def _context(self) -> RuleContext:
        has_nan = any(bool(x.isnan().any()) for x in self._tensors)
        return RuleContext(self.options.shapes == "static", has_nan, frozenset(self.experience.missing))

    @property
    def exceeds_int32(self) -> bool:
        wide = (x for x in self._tensors if x.dtype == torch.int64 and x.numel())
        return any(not torch.equal(x, x.int().long()) for x in wide)

    @property
    def _tensors(self) -> list[torch.Tensor]:
        """What it takes and gives."""
        given = [output.tensor for outputs in self._reference.outputs for output in outputs]
        return [*given, *(x for call in self.calls for x in call.tensors)]

    @property
    def _reference(self) -> EagerReference:
        assert isinstance(self._job.reference, EagerReference)
        return self._job.reference

    @cached_property
    def _job(self) -> Job:
        workload = Workload(Rewritten(self.graph), self.calls, has_plain_call=False)
        # Even in a model of fixed sizes, the sizes inside can follow the values.
        (job,) = planning.jobs(
            workload, self.options if workload.one_shape else replace(self.options, shapes="dynamic")
        )
        return replace(job, confirm_crash=False)

    def _on_device(self, graph: Graph) -> Execution:
        self._trials += 1
        capture = Converted(self._job.capture.mode, inner=self._job.capture, layout=self._layout)
        return execute(replace(self._job, payload=pack(Workload(Rewritten(graph), self.calls)), capture=capture))

    def _equals_in_eager(self, graph: Graph) -> bool:
        """Another formula rounds in another way. The whole model is held to the full rule afterwards."""
        job = replace(self._job, criteria=replace(self._job.criteria, of_largest=_CLOSE))
        return rewritten_in_eager(job, graph, self.calls, self._layout).status is Status.PASS

    @property
    def _layout(self) -> Layout:
        return layout_of(self._reference.outputs[0])


def _deeper(expansion: Expansion, culprits: Sequence[Culprit]) -> Iterator[Recipe]:
    blamed = {family(each.op) for culprit in culprits for each in culprit.span}
    names, recipe = blamed & expansion.calls, expansion.recipe
    for more in range(1, 1 + _MOST_RULES_DEEPER) if names else ():
        yield replace(recipe, deeper={**recipe.deeper, **{n: recipe.deeper.get(n, -1) + more for n in names}})


def _missing(result: Result) -> set[str]:
    """The operators for which the converter has no rule at all."""
    return {family(op) for op in result.missing_ops}


def _described(node: Node, expansion: Expansion) -> Rewrite:
    rule, deeper = expansion.recipe.rule, sorted(expansion.recipe.deeper)
    further = f", and {', '.join(deeper)} inside that rewritten too" if deeper else ""
    is_short = expansion.code.count("\n") < _SHORT_LINES and not expansion.holds_tensors
    description = f"{rule.description[0].upper()}{rule.description[1:]}{further}."
    code = expansion.code if is_short else ""
    return Rewrite(node.provenance.module_path, node.op, node.provenance.source, rule.action, description, code)
