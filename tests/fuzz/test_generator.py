import hashlib
import random

import pytest
import torch

from layer_tests.fuzz import generator, operators, patterns
from layer_tests.fuzz.generator import generate
from layer_tests.fuzz.program import Invalid, Program, share_memory
from layer_tests.reproducer import models


@pytest.fixture(scope="module")
def programs():
    return [generate(1, number) for number in range(300)]


def digest(programs):
    data = [(str(program), [each.tolist() for each in program.leaves.values()]) for program in programs]
    return hashlib.sha256(repr(data).encode()).hexdigest()[:16]


def test_a_seed_gives_the_same_programs_on_every_machine(programs):
    """A change of the tables changes this too, and runs from before it can then no longer be compared."""
    assert digest(programs[:100]) == "2a62e9f0e86146a4"


def test_a_program_depends_on_nothing_but_its_seed_and_number(programs):
    with torch.random.fork_rng():
        torch.manual_seed(5)
        assert digest(generate(1, number) for number in reversed(range(20))) == digest(reversed(programs[:20]))
    assert not {str(generate(2, number)) for number in range(20)} & set(map(str, programs))


def test_the_script_computes_what_the_steps_do_and_leaves_its_inputs_alone(programs):
    for program in programs:
        inputs, values = [each.clone() for each in program.inputs.values()], program.run()
        scope = models.execute(program.source())
        got = scope["model"](*inputs)
        wanted = [values[value] for value in program.graph.outputs]
        torch.testing.assert_close(got if len(wanted) > 1 else [got], wanted, rtol=0, atol=0, equal_nan=True)
        torch.testing.assert_close(inputs, [*program.inputs.values()], rtol=0, atol=0)
        torch.testing.assert_close([*scope["model"].buffers()], [*program.graph.weights.values()], rtol=0, atol=0)


def test_nearly_every_program_is_finite(programs):
    """Near misses are the exception: log(exp(x) - 1) in the place of log(exp(x) + 1)."""
    finite = [all(value.isfinite().all() for value in program.run().values()) for program in programs]
    assert sum(finite) >= 0.97 * len(programs)


def test_programs_hold_what_an_optimiser_looks_at(programs):
    def features(program):
        values, graph = program.run(), program.graph
        operands = [tap.value for taps in graph.needs.values() for tap in taps]
        shapes = [each.shape for each in program.inputs.values()]
        return {
            "shared value": any(operands.count(value) > 1 for value in graph.producers),
            "several outputs": len(graph.outputs) > 1,
            "weights": bool(graph.weights),
            "size 1": any(1 in shape for shape in shapes),
            "equal sizes": any(len(set(shape)) < len(shape) for shape in shapes),
            "mixed dtypes": len({value.dtype for value in values.values()}) > 1,
            "write behind a view": any(
                sum(share_memory(values[written], value) for value in values.values()) > 2
                for node in graph.nodes
                for written in node.writes
            ),
        }

    seen = list(map(features, programs))
    assert [name for name in seen[0] if sum(each[name] for each in seen) < 5] == []


def test_every_line_of_the_tables_can_be_drawn():
    lines = [(line, family.takes) for family in operators.FAMILIES.values() for line in family.lines]
    drawn = set()

    def can_be_drawn(line, takes):
        for seed in range(200):
            builder = generator._ProgramBuilder(random.Random(seed))
            # A write needs something that is no input.
            builder.add("X.clone()", takes)
            builder.add(line, takes)
            if len(builder.results) > 1:
                drawn.update(builder.program().operators)
                return True
        return False

    assert [each for each in [*lines, *((p, "f") for p in patterns.PATTERNS.values())] if not can_be_drawn(*each)] == []
    assert drawn == set(operators.OPERATORS)
    assert len(drawn) >= 100


@pytest.mark.parametrize("expression", ["v0.add_(v1)", "v2.zero_()", "w0.add_(1)"])
def test_a_write_without_a_defined_result_is_refused(expression):
    source = f"v0 = x0.clone(); v1 = v0[:]; v2 = x0.sum().expand(2); v3 = {expression}"
    with pytest.raises(Invalid, match="writes into"):
        Program.read(source, ["v3"], x0=torch.ones(2, 2), w0=torch.ones(2)).run()
