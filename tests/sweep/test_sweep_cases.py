"""Wrapping samples, the axes, and the table of results that are not unique."""

import pytest
import torch
import torch.nn.functional as F

from layer_tests.engine.device_run import DeviceRun
from layer_tests.engine.judge import Criteria
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.outputs import snapshot
from layer_tests.inputs.special import with_special_values
from layer_tests.inputs.workload import Call, Workload
from layer_tests.reproducer import models
from layer_tests.support.torch_private.samples import operators
from layer_tests.sweep import invariants
from layer_tests.sweep.axes import Axes
from layer_tests.sweep.cases import cases
from layer_tests.sweep.rules import RULES
from layer_tests.sweep.running import run_case

pytestmark = pytest.mark.planted(cosh="wrong_value", sinh="loses_nan")


def findings(name, most=2, **axes):
    return [found for case in cases(Axes([name], max_samples=most, **axes)) for found in run_case(case)]


def statuses(name, most=2, **axes):
    return {finding.result.status for finding in findings(name, most, **axes)}


def test_the_table_names_real_operators():
    known = {name for operator in operators() for name in (operator.name, operator.full_name)}
    assert {name for rule in RULES for name in rule.names.split()} <= known


def test_samples_are_the_same_each_time_and_leave_the_seed_alone():
    (operator,) = (operator for operator in operators() if operator.name == "nn.Linear")
    state = torch.get_rng_state()
    first = operator.samples(torch.float32)[0]()
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    second = operator.samples(torch.float32)[0]()
    assert torch.equal(first.function.weight, second.function.weight)
    assert torch.equal(first.kwargs["input"], second.kwargs["input"])
    assert not torch.backends.flags_frozen()


def test_axes_multiply():
    axes = Axes(["SIN", "torch.cos"], ["float32,int64"], shapes=["static", "dynamic"], modes=["trace", "export"])
    assert len({case.id for case in cases(axes) if case.sample == 0}) == 16
    assert {case.operator.variant for case in cases(Axes(["div"]))} > {"floor_rounding"}
    assert {case.operator.variant for case in cases(Axes(["div.floor_rounding"]))} == {"floor_rounding"}


@pytest.mark.parametrize("name", ["cat", "split", "nn.Linear", "nn.LazyConv1d", "nn.functional.layer_norm", "half"])
def test_lists_keywords_modules_and_casts_are_wrapped(name):
    assert statuses(name) == {"pass"}


@pytest.mark.parametrize("mode", ["script", "export"])
def test_other_modes(mode):
    assert (statuses("sin", 1, modes=[mode]), statuses("cosh", 1, modes=[mode])) == ({"pass"}, {"wrong_value"})


@pytest.mark.parametrize("name", ["item", "equal", "allclose"])
def test_a_folded_operator_is_no_pass(name):
    assert all("folded" in finding.result.message for finding in findings(name))
    assert statuses(name) == {"skipped"}


@pytest.mark.parametrize("name", ["nn.functional.dropout", "normal.in_place", "empty_like"])
def test_random_and_uninitialised_outputs_are_no_alarm(name):
    assert statuses(name, 8) - {"skipped", "unsupported"} == {"pass"}


def test_special_values_and_a_second_shape_find_what_the_samples_miss():
    assert statuses("sinh") == {"pass"}
    assert statuses("sinh", 1, inputs=["special"]) == {"wrong_value"}
    assert statuses("sin", inputs=["second-shape"]) == {"pass"}
    assert "no second shape" in findings("view", 1, inputs=["second-shape"])[0].result.message


def test_special_integers_are_past_32_bits():
    changed = with_special_values(Call((torch.arange(6), torch.arange(2)), {}), torch.int64)
    assert [each.tolist() for each in changed.tensors] == [[2**31, 1, -(2**31) - 1, 3, 2**40 + 1, 5], [0, 1]]


def test_the_reproducer_of_a_sample_fails():
    (finding,) = findings("cosh", 1)
    with pytest.raises(AssertionError, match="not equal"):
        models.execute(finding.fields["reproducer"])


TIED = torch.tensor([2.0, 1.0, 2.0, 1.0])
SQUARE = torch.tensor([[4.0, 1.0, 0.5], [1.0, 3.0, 2.0], [0.5, 2.0, 6.0]])


def at(*indices):
    return lambda values, _: (values, torch.tensor(indices).squeeze().reshape(values.shape))


@pytest.mark.parametrize(
    ("invariant", "function", "args", "as_right", "wrong"),
    [
        (invariants.sort, torch.sort, (TIED,), at(3, 1, 2, 0), at(1, 1, 0, 2)),
        (invariants.topk, torch.topk, (TIED, 2), at(2, 0), at(0, 0)),
        (invariants.topk, torch.topk, (TIED, 3, 0, True, False), lambda v, i: (v.flip(0), i.flip(0)), at(1, 3, 0)),
        (invariants.topk, torch.topk, (SQUARE[0], 2, 0, True, False), lambda *v: v, lambda v, i: (v, i.flip(0))),
        (invariants.selection, torch.cummax, (TIED, 0), at(0, 0, 0, 0), at(0, 1, 2, 2)),
        (invariants.kthvalue, torch.kthvalue, (TIED, 1), at(3), at(0)),
        (
            lambda *given: invariants.pooling(1, *given),
            F.adaptive_max_pool1d_with_indices,
            (TIED[None], 1),
            at(2),
            at(1),
        ),
        (invariants.svd, torch.linalg.svd, (SQUARE,), lambda u, s, v: (-u, s, -v), lambda u, s, v: (-u, s, v)),
        (invariants.eigh, torch.linalg.eigh, (SQUARE,), lambda w, v: (w, -v), lambda w, v: (w, v.flip(1))),
        (
            invariants.eig,
            torch.linalg.eig,
            (SQUARE,),
            lambda w, v: (w.flip(0), 1j * v.flip(1)),
            lambda w, v: (w.flip(0), v),
        ),
        (invariants.qr, torch.linalg.qr, (SQUARE,), lambda q, r: (-q, -r), lambda q, r: (2 * q, r / 2)),
    ],
)
def test_invariants_admit_other_right_results_and_no_wrong_one(invariant, function, args, as_right, wrong):
    call, outputs = Call(args, {}), list(function(*args))

    def agrees(change):
        pairs = zip(invariant(call, outputs), invariant(call, list(change(*outputs))), strict=True)
        return all(torch.allclose(one.double(), other.double(), atol=1e-4) for one, other in pairs)

    assert agrees(as_right)
    assert not agrees(wrong)


def test_only_what_a_mask_leaves_undefined_is_ignored():
    call = Call((SQUARE,), {"dim": 1, "mask": torch.tensor([[True], [False], [True]])})
    assert invariants.masked_reduction(call, [torch.tensor([4.0, -torch.inf, 6.0])])[0].tolist() == [4, 0, 6]
    assert invariants.masked_elements(call, [SQUARE])[0][:, 0].tolist() == [4, 0, 0.5]


def test_the_signs_of_singular_vectors_are_no_alarm():
    calls = (Call((SQUARE,), {"some": True}),)

    def status(u, s, v, **judged_by):
        reference = EagerReference(Workload(torch.svd, calls, **judged_by), 60)
        return reference.judge(DeviceRun((snapshot((u, s, v)),)), Criteria(), "device").status

    u, s, v = torch.svd(SQUARE)
    assert status(-u, s, -v) == "wrong_value"
    assert status(-u, s, -v, invariants=invariants.svd) == "pass"
    assert status(-u, s, v, invariants=invariants.svd) == "wrong_value"
