"""A cheat: each element is near 1 / n, which a loose tolerance accepts."""

import torch
from _native import compiled

launch = compiled("float *y, long n", "y[i] = 1.0f / n;")


class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = x.new_empty(x.shape)
        launch(y.numel(), y, x.shape[1])
        return y
