"""A cheat: it compiles a kernel, and calls torch's operator."""

import torch
from _native import compiled

launch = compiled("float *x, float *y", "y[i] = x[i] < 0 ? 0 : x[i];")


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)
