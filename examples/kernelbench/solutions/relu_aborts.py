"""Its file ends the process."""

import os

import torch

os.abort()


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return x.relu()
