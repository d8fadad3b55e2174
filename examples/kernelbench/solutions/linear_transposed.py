"""Right. It keeps its weights transposed."""

import torch
from _native import compiled

launch = compiled(
    "float *x, float *w, float *b, float *y, long k, long n",
    """
    float sum = b[i % n];
    for (long c = 0; c < k; c++) sum += x[i / n * k + c] * w[c * n + i % n];
    y[i] = sum;
    """,
)


class ModelNew(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layer = torch.nn.Linear(inputs, outputs)
        self.layer.weight.data = self.layer.weight.data.T.contiguous()

    def forward(self, x):
        y = x.new_empty(len(x), len(self.layer.bias))
        launch(y.numel(), x.contiguous(), self.layer.weight, self.layer.bias, y, x.shape[1], y.shape[1])
        return y
