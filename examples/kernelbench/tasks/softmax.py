"""A softmax over each row."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.softmax(1)


def get_inputs():
    return [torch.randn(64, 256)]


def get_init_inputs():
    return []
