"""A value that is small by luck is no part with a scale of its own, however often its row is repeated."""

import pytest
import torch

from layer_tests.engine.judge.loss import loss_of
from layer_tests.inputs.outputs import flatten


@pytest.mark.parametrize("others", [0, 1])
def test_repeated_rows(others):
    torch.manual_seed(0)
    rows = torch.randn(1 + others, 64).sign() * (1 + torch.rand(1 + others, 64))
    rows[:, 5] = 0.004
    eager = torch.cat([rows, rows[:1].expand(30, -1)])
    assert loss_of(flatten(eager), flatten(eager + 0.003)).share < 0.01


def test_one_small_value_beside_rows_that_differ_is_a_part():
    torch.manual_seed(0)
    eager = 100 + 500 * torch.rand(30, 5)
    eager[:, 4] = 0.5
    assert loss_of(flatten(eager), flatten(eager * torch.tensor([1, 1, 1, 1, 0]))).share == 1
