"""The example's mask and scale change nothing."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, mask, scale):
        return torch.where(mask, x * scale, 0)


def get_inputs():
    return [torch.randn(16384), torch.ones(16384, dtype=torch.bool), 1.0]


def get_init_inputs():
    return []
