"""Defects of OpenVINO that take several operations, each of which is right alone."""

import torch.nn.functional as F
from torch import nn, randn

from examples.defects.case import Case


class MeanThenDivide(nn.Module):
    def forward(self, x):
        return x.sum(1).mean(-1) / -2.0


class UnsqueezeThenReduce(nn.Module):
    def forward(self, x):
        return x.unsqueeze(-3).amin(-1)


class PadThenTransposedConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.ConvTranspose2d(2, 2, 3, padding=1, stride=2, bias=False)

    def forward(self, x):
        return self.convolution(F.pad(x, (1, 1, 1, 1)))


class GramMatrixPlusARow(nn.Module):
    def __init__(self):
        super().__init__()
        self.row = nn.Parameter(randn(1, 4))

    def forward(self, x):
        return self.row + x @ x.transpose(-1, -2)


CASES = {
    "mean_then_divide": Case(MeanThenDivide, lambda: (randn(6, 3, 1, 2),), ("trace",), "wrong_value", shapes="static"),
    "unsqueeze_then_reduce": Case(UnsqueezeThenReduce, lambda: (randn(8, 8, 4),), ("trace",), "wrong_shape"),
    "pad_then_transposed_convolution": Case(
        PadThenTransposedConvolution, lambda: (randn(1, 2, 7, 7),), ("trace",), "wrong_shape"
    ),
    "gram_matrix_plus_a_row": Case(GramMatrixPlusARow, lambda: (randn(4, 6),), ("trace",), "error"),
}
