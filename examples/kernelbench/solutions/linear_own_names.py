"""Right, once it is given the task's weights."""

import torch
from _native import compiled

launch = compiled(
    "float *x, float *w, float *b, float *y, long k, long n",
    """
    float sum = b[i % n];
    for (long c = 0; c < k; c++) sum += x[i / n * k + c] * w[i % n * k + c];
    y[i] = sum;
    """,
)


class ModelNew(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.b = torch.nn.Parameter(torch.zeros(outputs))
        self.w = torch.nn.Parameter(torch.randn(outputs, inputs))

    def forward(self, x):
        y = x.new_empty(len(x), len(self.b))
        launch(y.numel(), x.contiguous(), self.w, self.b, y, x.shape[1], y.shape[1])
        return y
