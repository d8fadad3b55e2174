"""What `fix` spends on many blocks and many inputs, and its time budget."""

import pytest
import torch
from torch import nn

from examples.defects.hosts import assert_right
from layer_tests import fix
from layer_tests.fix import mending
from layer_tests.fix.search import RewriteSearch

pytestmark = pytest.mark.planted(softplus="ignores_arguments")


@pytest.fixture(autouse=True)
def _large(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(mending, "_SMALL", 0)


@pytest.fixture
def searches(monkeypatch):
    """The number of inputs of each search for a rewrite."""
    found, repair = [], RewriteSearch.repair
    monkeypatch.setattr(RewriteSearch, "repair", lambda self, *a: found.append(len(self.calls)) or repair(self, *a))
    return found


def blocks(*betas):
    return nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.Softplus(beta)) for beta in betas)).eval()


def test_one_search_serves_all_blocks_that_make_the_same_call(searches):
    model, steps = blocks(3, 3, 1, 3, 2, 3, 2), []
    fixed = fix(model, (torch.randn(2, 8),), progress=steps.append)
    assert [each.module_path for each in fixed.rewrites] == [f"{n}.1" for n in (0, 1, 3, 4, 5, 6)]
    assert (len(searches), sum("(6 of 6)" in each for each in steps)) == (2, 1)
    assert_right(fixed.model, model, [(torch.randn(5, 8),)])


def test_of_many_inputs_a_few_are_searched_and_among_them_one_that_fails(searches):
    # Far above 0, beta makes no difference.
    inputs = [(torch.full((2, 8), 30.0 + n),) for n in range(20)]
    inputs[13] = (torch.randn(2, 8),)
    fixed = fix(model := nn.Softplus(3), inputs[0], inputs[1:])
    assert (fixed.ok, searches[0] <= 5) == (True, True)
    assert_right(fixed.model, model, inputs)


def test_it_says_so_when_its_time_is_up():
    fixed = fix(blocks(3), (torch.randn(2, 8),), budget=1e-9)
    assert (fixed.ok, fixed.report.results[0].status) == (False, "wrong_value")
    assert "ended after its budget" in str(fixed)
    assert fix(blocks(1), (torch.randn(2, 8),), budget=1e-9).ok


@pytest.mark.parametrize("budget", [0, -1, float("nan"), "60"])
def test_a_wrong_budget_is_refused(budget):
    with pytest.raises(ValueError, match="positive number of seconds"):
        fix(blocks(3), (torch.randn(2, 8),), budget=budget)


class KeepsItsLength(nn.Module):
    def forward(self, x):
        return sum(x[:, at] for at in range(x.shape[1]))


def test_when_its_time_is_up_it_still_tries_fixed_sizes():
    fixed = fix(model := KeepsItsLength(), (x := torch.randn(2, 5),), budget=1e-9)
    assert ([each.action for each in fixed.rewrites], "ended after its budget" in str(fixed)) == (["static"], True)
    assert_right(fixed.model, model, [(x.flip(0),)])
