"""The last sentence of compare and locate claims only what was seen."""

import pytest

from layer_tests.reports.models_words import with_verdicts
from layer_tests.results.result import Report, Result, Stage, Status


def verdict(**statuses):
    results = [Result(Status(status), Stage.CONVERT, mode, "CPU", "FP32") for mode, status in statuses.items()]
    return with_verdicts(Report(tuple(results)).to_dict())["verdict"]


@pytest.mark.parametrize("status", ["unsupported", "error", "crash", "hang", "skipped"])
def test_a_run_that_compared_nothing_says_so(status):
    assert verdict(trace=status).startswith("The model could not be compared with eager PyTorch")


def test_what_agrees_is_told_apart_from_what_did_not_run():
    assert verdict(trace="pass", export="error").startswith(
        "The outputs agree with eager PyTorch (trace on CPU). "
        "The rest could not be compared: it fails in convert (export on CPU)."
    )


@pytest.mark.parametrize("status", ["wrong_structure", "wrong_dtype", "wrong_shape", "wrong_value"])
def test_one_difference_is_a_mismatch(status):
    assert verdict(trace="crash", export=status).startswith("The model does not match eager PyTorch: it crashes")
