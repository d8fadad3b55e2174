"""It differs only at NaN."""

import torch
from _native import compiled

launch = compiled("float *x, float *y", "y[i] = fmaxf(x[i], 0);")


class ModelNew(torch.nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        launch(x.numel(), x, y)
        return y
