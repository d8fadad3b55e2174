"""A graph from each reader is run, cut, edited and printed, and must go on computing what its module does."""

import ast
import functools
import itertools
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests.graph import START, Node, Ref, from_fx
from layer_tests.graph.cutting import apart, together
from layer_tests.graph.dependence import Dependence, branches_on_values, dependences
from layer_tests.graph.editing import Edit, edited
from layer_tests.graph.from_source import GraphBuilder, SourceReader
from layer_tests.graph.running import GraphModule, run
from layer_tests.graph.source import source_of
from layer_tests.inputs.workload import Workload
from layer_tests.locate.reading import read_graph
from layer_tests.support.torch_private.decompositions import record

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

X = torch.linspace(-2, 2, 12).view(3, 4)
assert_equal = functools.partial(torch.testing.assert_close, rtol=0, atol=0)


class Writes(nn.Module):
    """With a weight, a size, several results of one operation, and a write behind a view."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.arange(4.0))

    def forward(self, x):
        y = x * self.scale
        before = y.sin()
        y[1:].add_(x[:2])
        low, high = y.reshape(x.size(0), -1).chunk(2, 1)
        return before + self.scale, low * high


class Branches(nn.Module):
    def forward(self, x):
        y = x.cos()
        if bool(x.sum() > -1):
            y = y * x
        return y + x, y


def captured(module, mode):
    return read_graph(lambda: Workload.of(module, (X.clone(),)), mode, "static")[0]


def written(source, outputs=("y",)):
    builder = GraphBuilder()
    reader = SourceReader(builder, {"x": builder.leaf(X, is_input=True)})
    reader.statements(ast.parse(source).body)
    return builder.graph(reader.names[name].value for name in outputs)


@pytest.fixture(scope="module", params=["trace", "script", "export", "branches"])
def case(request):
    module = Branches() if request.param == "branches" else Writes()
    return module, captured(module, "script" if request.param == "branches" else request.param)


def value_at(graph, tap):
    """From a run of all nodes up to there, which cuts nothing."""
    nodes = () if tap.after == START else graph.nodes[: tap.after + 1]
    return GraphModule(replace(graph, nodes=nodes, outputs=(tap.value,)))(X.clone())[0].clone()


def test_a_graph_computes_what_its_module_does(case):
    module, graph = case
    assert_equal(GraphModule(graph)(X), module(X))
    assert_equal(GraphModule(graph.pruned(), in_python=True)(X), module(X))


def test_each_cut_gives_the_values_of_the_whole(case):
    _, graph = case
    steps, known = graph.steps, functools.cache(functools.partial(value_at, graph))
    runs = [steps[start:end] for start, end in itertools.combinations(range(len(steps) + 1), 2)]
    without_one = [[step for step in steps if step != left_out] for left_out in steps]
    for cut in [apart(graph, steps), *(together(graph, some) for some in [*runs, *without_one])]:
        defined = [*cut.graph.inputs, *cut.graph.weights, *(v for node in cut.graph.nodes for v in node.outputs)]
        assert cut.taps and len(set(defined)) == len(defined)
        assert_equal(GraphModule(cut.graph)(*(known(tap).clone() for tap in cut.feeds)), tuple(map(known, cut.taps)))


def test_a_cut_can_give_only_sizes(case):
    _, graph = case
    cut = together(graph, graph.steps, graph.final, measure=True)
    assert list(map(int, GraphModule(cut.graph)(X))) == [each.numel() for each in GraphModule(graph)(X)]


def test_a_cut_carries_no_weight_that_it_does_not_use():
    graph = captured(Writes(), "trace")
    weights = {graph.head(step).family: len(together(graph, [step]).graph.weights) for step in graph.steps}
    assert (weights["aten.add"], weights["aten.sin"]) == (1, 0)


def test_pruning_keeps_a_write_that_reaches_an_output_and_drops_one_that_does_not():
    def function(x):
        y, unused = x * 2, x * 3
        y[0].zero_()
        unused.add_(1)
        return y

    graph = from_fx.read(record(function, [X], {}, symbolic=False), [Ref(0)]).pruned()
    assert [node.family for node in graph.nodes] == ["aten.mul", "aten.select", "aten.zero_"]
    assert_equal(run(graph, [X]), (function(X),))


def test_an_edit_of_a_cut_fits_the_whole():
    graph = written("a = x.exp(); b = a.sin(); y = b + 1")
    (sine,) = together(graph, graph.steps[1:2]).graph.nodes
    changed = edited(graph, [Edit(sine.outputs, (Node("torch.cos", sine.args, {}, sine.outputs),))])
    assert_equal(run(changed, [X]), (X.exp().cos() + 1,))


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("a = x + 1; y = -a.relu() * 2", ["(-(x + 1).relu()) * 2"]),
        ('a = F.gelu(x, approximate="tanh"); y = a @ a.t()', ['t0 = F.gelu(x, approximate="tanh")', "t0 @ t0.t()"]),
        ("y = x.max(1)[0][..., None, 1::2].to(torch.int32)", ["x.max(1)[0][..., None, 1::2].to(torch.int32)"]),
        ("y = x.reshape(x.shape[0] * 2, -1)", ["x.reshape((x.shape[0] * 2), -1)"]),
        (
            "a = x * 2; b = a + 1; a.zero_(); y = b - a",
            ["t0 = x * 2", "t1 = t0 + 1", "t0.zero_()", "t3 = t1 - t0", "t3"],
        ),
        (
            "a = x * 2; b = a.max(1); a.zero_(); y = b[0]",
            ["t0 = x * 2", "t1 = t0.max(1)", "t0.zero_()", "t3 = t1[0]", "t3"],
        ),
    ],
)
def test_source_is_printed_as_it_was_meant(source, lines):
    graph, scope = written(source), {"torch": torch, "F": F, "x": X}
    assert source_of(graph, {0: "x"}) == lines
    exec(source, original := dict(scope))
    exec("\n".join([*lines[:-1], f"y = {lines[-1]}"]), scope)
    assert_equal((scope["y"], *run(graph, [X])), (original["y"],) * 2)


def test_operators_are_printed_as_public_calls():
    def function(x):
        return x.narrow(1, 1, 2).double().softmax(0) * x.size(0), x.masked_fill(x > 0, -torch.inf)

    graph = from_fx.read(record(function, [X], {}, symbolic=True), [Ref(0)]).pruned()
    assert source_of(graph, {0: "x"}) == [
        'x[:, 1:3].to(torch.float64).softmax(0) * x.size(0), torch.masked_fill(x, x > 0, float("-inf"))'
    ]


def test_what_is_no_expression_on_tensors_is_refused():
    with pytest.raises(SyntaxError, match="cannot hold"):
        written("y = [each for each in x]")


def test_a_size_is_told_from_a_value():
    graph = captured(Writes(), "trace")
    levels = dependences(graph)
    found = {node.family: levels[node.outputs[0]] for node in graph.nodes}
    assert (found["aten.size"], found["aten.sin"]) == (Dependence.SIZES, Dependence.VALUES)
    assert not branches_on_values(graph) and branches_on_values(captured(Branches(), "script"))


@pytest.mark.parametrize("mode", ["trace", "export"])
def test_a_model_of_torch_s_own_layers_has_its_lines_there_and_not_in_the_capture(mode):
    graph = captured(nn.Sequential(nn.Tanh()), mode)
    provenance = graph.head(graph.steps[0]).provenance
    assert (provenance.module_path, provenance.source.code) == ("0", "return torch.tanh(input)")
