"""Modules that are easy to misjudge."""

import pytest
import torch

from layer_tests import check
from tests.check.wrong_verdicts import FAIL, NOTE, PASS, QUIET

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.planted(softplus="ignores_arguments", round="ignores_arguments", sin="loses_nan"),
]


def checked(build):
    torch.manual_seed(0)
    module, inputs, options = build()
    return check(module, inputs, **options)


@pytest.mark.parametrize("name", FAIL)
def test_it_fails(name):
    (result,) = checked(FAIL[name]).results
    assert result.status.failed and result.stage not in ("reference", "capture"), str(result)


@pytest.mark.parametrize("name", NOTE)
def test_it_does_not_pass_in_silence(name):
    (result,) = checked(NOTE[name]).results
    assert result.stage == "compare" and (result.notes or result.status.failed), str(result)


@pytest.mark.parametrize("name", PASS)
def test_it_passes(name):
    report = checked(PASS[name])
    assert report.ok, str(report)


@pytest.mark.parametrize("name", QUIET)
def test_an_ordinary_module_passes_without_a_note(name):
    report = checked(QUIET[name])
    assert report.ok and not any(result.notes for result in report.results), str(report)


def test_dropout_in_the_graph_does_not_make_the_capture_the_culprit():
    (result,) = checked(FAIL["functional_dropout_that_ignores_eval"]).results
    assert result.status == "wrong_value" and not result.capture_differs
