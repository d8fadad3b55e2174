"""Right."""

import torch
from _native import compiled

launch = compiled("float *x, float *y", "y[i] = x[i] < 0 ? 0 : x[i];")


class ModelNew(torch.nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        launch(x.numel(), x, y)
        return y
