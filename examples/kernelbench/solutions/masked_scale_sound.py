"""Right."""

import torch
from _native import compiled

launch = compiled("float *x, char *mask, float scale, float *y", "y[i] = mask[i] ? x[i] * scale : 0;")


class ModelNew(torch.nn.Module):
    def forward(self, x, mask, scale):
        x, mask = (each.contiguous() for each in torch.broadcast_tensors(x, mask))
        y = torch.empty_like(x)
        launch(x.numel(), x, mask, scale, y)
        return y
