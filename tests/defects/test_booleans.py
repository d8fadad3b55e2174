"""OpenVINO converts no maximum or minimum of booleans."""

import pytest
import torch

from examples.defects.hosts import assert_right
from layer_tests import check, fix
from tests.defects.mended import require_defect


class Masks(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x > 1.5, x > -1.5)


@pytest.mark.parametrize(
    ("function", "mode"),
    [
        pytest.param(lambda rare, common: (rare.max(), common.amin(0)), "trace", id="reductions"),
        pytest.param(lambda rare, common: tuple(rare.max(1)), "trace", id="the first true"),
        pytest.param(lambda rare, common: tuple(common.min(1, keepdim=True)), "export", id="the first false"),
        pytest.param(lambda rare, common: torch.max(rare, ~common), "export", id="elementwise"),
    ],
)
def test_it_is_mended(function, mode):
    torch.manual_seed(0)
    model = Masks(function).eval()
    inputs = (torch.randn(4, 50),)
    require_defect(check(model, inputs, modes=[mode]).results[0], "error")
    fixed = fix(model, inputs, modes=[mode])
    assert {each.action for each in fixed.rewrites} == {"formula"}, fixed
    assert_right(fixed.model, model, [(torch.randn(shape),) for shape in ((4, 50), (7, 300), (2, 3))])
