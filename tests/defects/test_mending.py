"""Known defects inside a larger model: one for each kind of rewrite and of failure. benchmarks/ runs them all."""

import importlib.metadata

import pytest

from examples.defects import hosts
from examples.defects.case import SEEN_WITH
from layer_tests import fix
from layer_tests.fix import mending

pytestmark = pytest.mark.skipif(
    importlib.metadata.version("openvino") != SEEN_WITH, reason=f"these are defects of OpenVINO {SEEN_WITH}"
)

ACTIONS = dict.fromkeys(hosts.COMBINATIONS, "barrier") | {
    "mean_then_divide": "formula",
    "arange_count_extra": "constant",
    "add_int8_wrap": "formula",
    "linalg_norm_matrix_inf": "decomposition",
    "crash_expand_scalar": "formula",
}


@pytest.mark.parametrize(("name", "action"), ACTIONS.items())
def test_it_is_mended_and_right_on_new_inputs(name, action, monkeypatch):
    monkeypatch.setattr(mending, "_SMALL", 0)
    case = hosts.CASES[name]
    model, calls = hosts.in_a_model(case)
    fixed = fix(model, calls[0], calls[1:], shapes=case.shapes)
    assert [(each.module_path.partition(".")[0], each.action) for each in fixed.rewrites] == [("defect", action)], fixed
    hosts.assert_right(fixed.model, model, map(hosts.other_values, calls))


def test_integers_past_int32_are_beyond_any_rewrite():
    model, (call,) = hosts.in_a_model(hosts.CASES["add_int64_above_2p31"])
    fixed = fix(model, call)
    assert not fixed.ok
    # The operations that are given its result cannot hold such numbers either.
    assert fixed.unmended[0].module_path == "defect"
    assert "computes int64 as int32" in str(fixed)
