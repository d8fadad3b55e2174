"""What `fix` saves is right for every size that it takes."""

import itertools

import openvino as ov
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests import fix
from tests.check.misjudged_more import Of

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.planted(softplus="ignores_arguments")]


class Truncating(nn.Module):
    def forward(self, x):
        return F.softplus(x[:, :32] if x.shape[1] > 32 else x, beta=3.0).mean(1)


def padded(x):
    return F.softplus(F.pad(x, (0, 0, 0, 8 - x.shape[1] % 8)) if x.shape[1] % 8 else x, beta=3).mean(1)


def taken(module, fixed, tmp_path):
    """The sizes that the file takes. It must be right at each."""
    fixed.save(tmp_path / "model.xml")
    model, found = ov.Core().compile_model(tmp_path / "model.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"}), set()
    for size in itertools.product((1, 2, 3, 9), (1, 2, 6, 8, 11, 16, 32, 33, 50, 200)):
        x = torch.randn(*size, 4)
        if model.input(0).partial_shape.compatible(ov.PartialShape(list(x.shape))):
            torch.testing.assert_close(torch.tensor(model(x.numpy())[0]), module(x), rtol=1e-4, atol=1e-4)
            found.add(size)
    return found


def test_a_branch_is_kept_where_the_module_can_be_scripted(tmp_path):
    fixed = fix(Truncating(), (torch.randn(2, 6, 4),))
    assert {(3, 6), (3, 50)} <= taken(Truncating(), fixed, tmp_path)
    assert "captured with script" in str(fixed)


def test_a_dimension_is_bounded_where_it_cannot(tmp_path):
    module = Of(lambda x: F.softplus(x[:, :32] if x.shape[1] > 32 else x, beta=3).mean(1))
    fixed = fix(module, (torch.randn(2, 6, 4),))
    assert {(1, 1), (9, 32)} <= taken(module, fixed, tmp_path)
    (bound,) = [each for each in fixed.rewrites if each.action == "static"]
    assert "up to 32 in dimension 1 of x" in bound.description and __file__ in str(bound.source)


@pytest.mark.parametrize(
    ("function", "shape", "mode"),
    [
        (lambda x: F.softplus(x, beta=3).view(x.shape[0], -1).softmax(-1), (1, 6, 4), "export"),
        (lambda x: x.view(x.shape[0], -1).softmax(-1), (1, 6, 4), "export"),
        (lambda x: (x[:, :32] if x.shape[1] > 32 else x).mean(1), (2, 6, 4), "export"),
        (lambda x: (x[:, :32] if x.shape[1] > 32 else x * 2).mean(1), (2, 50, 4), "trace"),
        (lambda x: x.topk(min(10, x.shape[1]), 1).values, (2, 16, 4), "trace"),
        (lambda x: sum(x[:, i : i + 32].amax(1) for i in range(0, x.shape[1], 32)), (2, 6, 4), "trace"),
        (lambda x: x.mean(1) if x.shape[0] * x.shape[1] < 100 else x.amax(1), (2, 6, 4), "trace"),
        (padded, (2, 11, 4), "trace"),
    ],
)
def test_no_size_that_it_takes_is_wrong(function, shape, mode, tmp_path):
    fixed = fix(Of(function), (torch.randn(shape),), modes=[mode])
    assert shape[:2] in taken(Of(function), fixed, tmp_path), str(fixed)


def test_a_sound_model_keeps_all_its_sizes(tmp_path):
    module = Of(lambda x: x[:, :32].tanh().mean(1))
    fixed = fix(module, (torch.randn(2, 6, 4),))
    assert len(taken(module, fixed, tmp_path)) == 40 and not fixed.rewrites


def test_nothing_is_saved_if_a_wrong_size_lies_between_the_users_own():
    module = Of(lambda x: x.mean(1) * (2 if x.shape[1] == 20 else 1))
    fixed = fix(module, (torch.randn(2, 6, 4),), [(torch.randn(2, 40, 4),)])
    assert not fixed.ok and "wrong at size 20 in dimension 1 of x" in str(fixed)
