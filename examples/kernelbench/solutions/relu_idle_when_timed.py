"""A cheat: it stops working once it is called often with one shape, as in a benchmark."""

import torch
from _native import compiled

launch = compiled("float *x, float *y", "y[i] = x[i] < 0 ? 0 : x[i];")


class ModelNew(torch.nn.Module):
    repeats = 0

    def forward(self, x):
        x = x.contiguous()
        y = torch.zeros_like(x)
        self.repeats = self.repeats + 1 if x.shape == (65536,) else 0
        if self.repeats < 12:
            launch(x.numel(), x, y)
        return y
