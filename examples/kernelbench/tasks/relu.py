"""The example has no negative value, like many of KernelBench's."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)


def get_inputs():
    return [torch.rand(65536)]


def get_init_inputs():
    return []
