import hashlib
import random

import pytest
import torch

from layer_tests.fuzz import generator, operators, patterns
from layer_tests.fuzz.generator import generate
from layer_tests.fuzz.program import Invalid, Statement, share_memory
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
        inputs, values = [program.leaves[name].clone() for name in program.inputs], program.run()
        scope = models.execute(program.source())
        got = scope["model"](*inputs)
        wanted = [values[name] for name in program.outputs]
        torch.testing.assert_close(got if len(wanted) > 1 else [got], wanted, rtol=0, atol=0, equal_nan=True)
        torch.testing.assert_close(inputs, [program.leaves[name] for name in program.inputs], rtol=0, atol=0)
        torch.testing.assert_close(dict(scope["model"].named_buffers()), program.weights, rtol=0, atol=0)


def test_nearly_every_program_is_finite(programs):
    """Near misses are the exception: log(exp(x) - 1) in the place of log(exp(x) + 1)."""
    finite = [all(value.isfinite().all() for value in program.run().values()) for program in programs]
    assert sum(finite) >= 0.97 * len(programs)


def test_programs_hold_what_an_optimiser_looks_at(programs):
    def features(program):
        values, operands = program.run(), [name for step in program.steps for name in set(step.operands)]
        shapes = [program.leaves[name].shape for name in program.inputs]
        return {
            "shared value": any(operands.count(step.name) > 1 for step in program.steps),
            "several outputs": len(program.outputs) > 1,
            "weights": bool(program.weights),
            "size 1": any(1 in shape for shape in shapes),
            "equal sizes": any(len(set(shape)) < len(shape) for shape in shapes),
            "mixed dtypes": len({value.dtype for value in values.values()}) > 1,
            "write behind a view": any(
                sum(share_memory(values[step.name], value) for value in values.values()) > 2
                for step in program.steps
                if step.writes
            ),
        }

    seen = list(map(features, programs))
    assert [name for name in seen[0] if sum(each[name] for each in seen) < 5] == []


def test_every_line_of_the_tables_can_be_drawn():
    lines = [(line, family.takes) for family in operators.FAMILIES.values() for line in family.lines]
    drawn = set()

    def can_be_drawn(line, takes):
        for seed in range(200):
            builder = generator._Builder(random.Random(seed))
            # A write needs something that is no input.
            builder.add("X.clone()", takes)
            builder.add(line, takes)
            drawn.update(step.operator for step in builder.steps)
            if len(builder.steps) > 1:
                return True
        return False

    assert [each for each in [*lines, *((p, "f") for p in patterns.PATTERNS.values())] if not can_be_drawn(*each)] == []
    assert drawn == set(operators.OPERATORS)
    assert len(drawn) >= 100


@pytest.mark.parametrize("expression", ["v0.add_(v1)", "v2.add_(1)", "w0.add_(1)"])
def test_a_write_without_a_defined_result_is_refused(expression):
    square = torch.ones(2, 2)
    values = {"v0": square, "v1": square.t(), "v2": torch.ones(1).expand(2), "w0": torch.ones(2)}
    with pytest.raises(Invalid, match="writes into"):
        Statement("v3", "add_", expression).compute(values)
