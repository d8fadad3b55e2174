"""Known defects inside a larger model: one for each kind of rewrite and of failure. benchmarks/ runs them all."""

import pytest
import torch

from examples.defects import combinations, hosts
from examples.defects.catalogue import CASES
from layer_tests import check, fix
from layer_tests.fix import mending
from tests.defects.mended import require_defect

ACTIONS = dict.fromkeys(combinations.CASES, "barrier") | {
    "mean_then_divide": "formula",
    "arange_count_extra": "constant",
    "add_int8_wrap": "formula",
    "linalg_norm_matrix_inf": "decomposition",
    "crash_expand_scalar": "formula",
    "hardsigmoid_nan": "formula",
}
SLOW = ("pad_then_transposed_convolution", "gram_matrix_plus_a_row", "mean_then_divide")


def still_wrong(name):
    torch.manual_seed(0)
    case = CASES[name]
    require_defect(check(case.module(), case.inputs(), shapes=case.shapes).results[0], case.status)
    return case


@pytest.mark.parametrize(
    ("name", "action"), [pytest.param(*each, marks=[pytest.mark.slow] * (each[0] in SLOW)) for each in ACTIONS.items()]
)
def test_it_is_mended_and_right_on_new_inputs(name, action, monkeypatch):
    monkeypatch.setattr(mending, "_SMALL", 0)
    model, calls = hosts.in_a_model(case := still_wrong(name))
    fixed = fix(model, calls[0], calls[1:], shapes=case.shapes)
    assert [(each.module_path.partition(".")[0], each.action) for each in fixed.rewrites] == [("defect", action)], fixed
    hosts.assert_right(fixed.model, model, map(hosts.other_values, calls))


def test_integers_past_int32_are_beyond_any_rewrite():
    model, (call,) = hosts.in_a_model(still_wrong("add_int64_above_2p31"))
    fixed = fix(model, call)
    assert not fixed.ok
    # The operations that are given its result cannot hold such numbers either.
    assert fixed.unmended[0].module_path == "defect"
    assert "computes int64 as int32" in str(fixed)
