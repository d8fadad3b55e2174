import torch

from layer_tests import check


class Branching(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))


def test_the_float64_run_leaves_torch_cond_working():
    for sign in (1, -1):
        report = check(Branching(), (sign * torch.ones(2, 4),), modes=["export"])
        assert report.ok, report
