"""Dead code, loops and branches: what the Python around the operations does to a search."""

import linecache

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests import locate

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.planted(softplus="ignores_arguments")]


def text_of(culprit):
    return linecache.getline(culprit.source.file, culprit.source.line).strip()


class DeadSoftplus(nn.Module):
    def forward(self, x):
        F.softplus(x, beta=3)
        return F.softplus(x * 2, beta=5)


class WrittenThroughAView(nn.Module):
    def forward(self, x):
        y = x + 1
        y[0].add_(F.softplus(x[0], beta=3))
        return y


class Loop(nn.Module):
    def forward(self, x):
        for _ in range(25):
            x = F.softplus(x, beta=3) - 0.5
        return x


@pytest.mark.parametrize("mode", ["trace", "export"])
def test_dead_code_is_not_blamed(mode):
    (culprit,) = locate(DeadSoftplus(), torch.randn(4, 8), modes=[mode]).culprits
    assert text_of(culprit) == "return F.softplus(x * 2, beta=5)"


def test_a_sound_model_with_wrong_dead_code_is_ok():
    assert locate(lambda x: (F.softplus(x, beta=3), x + 1)[1], torch.randn(4, 8), modes=["export"]).ok


def test_a_write_through_a_view_is_not_dead():
    assert locate(WrittenThroughAView(), torch.randn(4, 8)).first.op == "aten.softplus.default"


def test_the_line_of_a_loop_is_listed_once():
    findings = locate(Loop(), torch.randn(4, 8))
    assert [culprit.times for culprit in findings.culprits] == [25]
    assert str(findings).count("aten.softplus") == 1 and "25 times" in str(findings)


class Branch(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            return x * 2
        return x - 1


class Conditional(nn.Module):
    def forward(self, x):
        return x * 2 if x.shape[0] > 2 else x - 1


class OverRows(nn.Module):
    def forward(self, x):
        total = x[0]
        for row in range(1, x.shape[0]):
            total = total * 2 + x[row]
        return total


class Item(nn.Module):
    def forward(self, x):
        peak = x.max().item()
        return x / peak


class Length(nn.Module):
    def forward(self, x):
        count = len(x)
        return x.sum(0) / count


@pytest.mark.parametrize(
    ("inner", "other", "mode", "op", "line"),
    [
        (Branch, -2 * torch.ones(3, 4), "trace", "python.branch", "if x.sum() > 0:"),
        (Conditional, torch.ones(2, 4), "trace", "python.branch", "return x * 2 if"),
        (OverRows, torch.ones(5, 4), "trace", "python.loop", "for row in"),
        (OverRows, torch.ones(2, 4), "trace", "python.loop", "for row in"),
        (OverRows, torch.ones(5, 4), "export", "python.loop", "for row in"),
        (Item, torch.full((3, 4), 5.0), "trace", "python.constant", "peak = "),
        (Length, torch.ones(5, 4), "trace", "python.constant", "count = "),
    ],
)
def test_the_line_that_capture_fixed_is_named(inner, other, mode, op, line):
    findings = locate(nn.Sequential(nn.Identity(), inner()), torch.ones(3, 4), [other], modes=[mode])
    (culprit,) = findings.culprits
    assert (culprit.kind, culprit.op, culprit.module_path) == ("capture", op, "1"), str(findings)
    assert text_of(culprit).startswith(line)
