"""Planted faults, hidden among other operations."""

import os
import re
from dataclasses import replace

import pytest
import torch

from layer_tests import Status
from layer_tests.engine import worker
from layer_tests.fuzz import conditioning, finding
from layer_tests.fuzz.finding import examine
from layer_tests.fuzz.program import Program
from layer_tests.options import Options
from layer_tests.reproducer import models
from layer_tests.results.result import Result, Stage
from tests.planted import Fault, plant

pytestmark = pytest.mark.planted(
    sinh=Fault("wrong_value", after="reducemean"),
    reducemin=Fault("wrong_shape", after="atan"),
    reducemax=Fault("wrong_shape", after="atan"),
    softplus="ignores_arguments",
    cosh="crash",
)
STATIC = Options(shapes="static")


def program(*expressions, outputs=None, **leaves):
    """The expressions are v0, v1 and so on. A leaf is a tensor, or the shape of a random one."""
    generator = torch.Generator().manual_seed(0)
    tensors = {k: v if torch.is_tensor(v) else torch.randn(v, generator=generator) for k, v in leaves.items()}
    source = "\n".join(f"v{n} = {text}" for n, text in enumerate(expressions))
    return Program.read(source, outputs or [f"v{len(expressions) - 1}"], **tensors)


def operators(found):
    return found.program.operators


def test_a_bad_fusion_is_shrunk_and_its_script_passes_once_it_is_mended():
    steps = ("x0.tanh()", "v0 + x1", "v1.sum(1)", "v2.mean(-1)", "v3.sinh()", "v4.abs()", "v0.softmax(0)")
    found = examine(program(*steps, outputs=("v5", "v6"), x0=(6, 3, 1, 2), x1=(2,)), STATIC)
    assert (found.kind, operators(found)) == ("wrong_value-function-reduce", ["mean", "sinh"])
    assert [tensor.numel() for tensor in found.program.leaves.values()] == [1]
    assert found.result.plain_call
    assert "return x0.mean(-1).sinh()" in found.reproducer
    assert "layer_tests" not in found.reproducer
    with pytest.raises(AssertionError, match="not equal"):
        models.execute(found.reproducer)
    plant()
    models.execute(found.reproducer)


def test_one_defect_is_one_kind_whatever_surrounds_it():
    first = examine(program("x0.exp()", "v0.atan()", "v1.amin(-1)", "v2 * 2", x0=(8, 8, 4)), Options())
    # Here the wrong shape ends as an error of the permutation.
    second = examine(program("x0.atan()", "v0.amax(-1)", "v1.permute([1, 0])", x0=(2, 3, 4)), Options())
    assert first.kind == second.kind == "wrong_shape-function-reduce"
    assert (operators(first), operators(second)) == (["atan", "amin"], ["atan", "amax"])


def test_what_one_operator_explains_is_set_apart():
    found = examine(program("x0.sigmoid()", "F.softplus(v0, 3)", "v1 * w0", x0=(4, 5), w0=(5,)), STATIC)
    assert (found.kind, operators(found)) == ("wrong_value-softplus-alone", ["softplus"])


def test_a_crash_is_shrunk():
    found = examine(program("x0.sin()", "v0.cosh()", "v1 + 1", x0=(2, 1)), Options())
    assert found.kind == "crash-cosh-alone"
    assert "did not fail in that way" not in found.reproducer


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(("x0.exp()", "v0.log()", "v1 - x0", "v2.sign()"), id="the sign of rounding"),
        pytest.param(("x0 / 3.0", "v0 * 3.0", "v1 == x0"), id="equality after rounding"),
        pytest.param(("x0.log()", "v0.relu()"), id="NaN on the way"),
        pytest.param(("x0.log()", "v0.amax(-1)", "v1 > 0.5"), id="NaN that a comparison hides"),
        pytest.param(("x0 * 1e10", "v0.long()", "v1 % 7"), id="integers past 32 bits"),
        pytest.param(("x0.half()", "v0.float()", "v1 - x0", "v2 * 4096.0"), id="a cast that is left out"),
        pytest.param(("x0.relu()", "v0.argsort(-1)", "v1 * 2"), id="ties"),
    ],
)
def test_no_false_alarm(steps):
    found = examine(program(*steps, x0=(8, 32)), STATIC)
    assert not found.result.status.failed
    assert (found.kind, found.reproducer) == ("", "")


EDGES = torch.linspace(-2, 2, 41)


@pytest.mark.parametrize(
    ("steps", "outputs"),
    [
        pytest.param(("x0 * 10.0", "v0.floor()", "F.softplus(x0, 3)", "v1 + v2"), ("v3",), id="an edge"),
        pytest.param(("x0.log()", "F.softplus(x0, 3)"), ("v0", "v1"), id="NaN in another output"),
        pytest.param(("x0.sqrt()", "F.softplus(x0, 3)", "v0 + v1"), ("v2",), id="NaN in other elements"),
        pytest.param(("x0.relu()", "v0.sqrt()", "F.softplus(v1, 3)"), ("v2",), id="the root of 0"),
        pytest.param(("F.softplus(x0, 3)", "x0 * 7.0", "v1.exp()", "v0 + v2"), ("v3",), id="a few large elements"),
    ],
)
def test_a_defect_shows_beside_values_that_tell_nothing(steps, outputs):
    x = EDGES.where(EDGES.mul(10).round() % 4 == 0, EDGES + 0.03)
    assert finding._screened(program(*steps, outputs=outputs, x0=x), STATIC).status == "wrong_value"


def test_only_the_elements_that_slight_errors_move_are_excused():
    floored = program("x0 * 2.0", "v0.floor()", "v1.log()", "v2.relu()", x0=torch.tensor([1.0, 1.25, -1.0]))
    right = floored.run()[floored.labels["output 0"]]

    def is_wrong(element, value):
        got = right.index_fill(0, torch.tensor(element), value)
        return bool(conditioning.clearly_wrong(floored, torch.float32, {"output 0": got}))

    assert [is_wrong(element, 0.0) for element in range(3)] == [False, True, False]
    assert is_wrong(1, torch.nan)


def test_shrinking_does_not_end_at_what_eager_should_have_refused():
    attention = "F.scaled_dot_product_attention(x0, x0, x1)"
    assert finding._is_valid(program(attention, x0=(1, 1, 2, 4), x1=(1, 1, 2, 4)))
    assert not finding._is_valid(program(attention, x0=(1, 1, 1, 4), x1=(1, 1, 2, 4)))


def test_a_failure_that_a_new_worker_does_not_confirm_is_no_finding(monkeypatch):
    crash = Result(Status.CRASH, Stage.INFER, "trace", "CPU", "FP32")
    monkeypatch.setattr(finding, "_screened", lambda *_, **__: crash)
    before = worker.run(os.getpid, timeout=60).value
    found = examine(program("x0.sin()", "v0 + 1", x0=(3,)), STATIC)
    assert (found.result.status, found.kind) == ("pass", "")
    assert re.search("failed with crash .* not in a new one", found.result.notes[0])
    assert worker.run(os.getpid, timeout=60).value != before


def test_a_hang_is_shrunk_with_a_short_time_limit(monkeypatch):
    limits = []

    def hangs_with_cos(candidate, options):
        limits.append(options.timeout)
        hangs = "cos" in candidate.operators
        return replace(hang, status=Status.HANG if hangs else Status.PASS, times={"infer": options.timeout})

    hang = Result(Status.HANG, Stage.INFER, "trace", "CPU", "FP32", times={"infer": 600})
    monkeypatch.setattr(finding, "_screened", hangs_with_cos)
    shrunk = finding._shrunk(program("x0.sin()", "v0.cos()", "v1 + 1", x0=(3,)), hang, Options(timeout=600))
    assert shrunk.operators == ["cos"]
    assert max(limits) == 5
