"""Right."""

import torch
from _native import compiled

launch = compiled(
    "float *x, float *y, long n",
    """
    float *row = x + i * n, *out = y + i * n, most = -INFINITY;
    double sum = 0;
    for (long c = 0; c < n; c++) most = fmaxf(most, row[c]);
    for (long c = 0; c < n; c++) sum += out[c] = expf(row[c] - most);
    for (long c = 0; c < n; c++) out[c] /= sum;
    """,
)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        launch(len(x), x, y, x.shape[1])
        return y
