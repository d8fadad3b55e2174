"""Defects of OpenVINO in pooling, reductions and control flow."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from examples.defects.case import Case


class BisectFloat64Hang(nn.Module):
    def forward(self, x):
        lo = torch.zeros_like(x)
        hi = x.clone()
        while bool(hi - lo > 1e-9):
            mid = (lo + hi) / 2
            above = mid * mid > x
            hi = torch.where(above, mid, hi)
            lo = torch.where(above, lo, mid)
        return lo


class MaxPoolWindowExceedsInput(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.MaxPool2d(2, ceil_mode=True)

    def forward(self, x):
        return self.pool(x)


class AvgPoolErrorSecondShape(nn.Module):
    def forward(self, x):
        return F.avg_pool2d(x, 2, ceil_mode=True)


class AvgPoolInt64Rounding(nn.Module):
    def forward(self, x):
        return F.avg_pool1d(x, 2)


class BatchNormEmptyChannels(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        return self.norm(x)


class CumsumInt64(nn.Module):
    def forward(self, x):
        return x.cumsum(0)


class CastFloatToInt64(nn.Module):
    def forward(self, x):
        return x.long()


class ListAppendInBranch(nn.Module):
    def forward(self, x):
        rows = []
        for i in range(x.size(0)):
            if bool(x[i] > 0):
                rows.append(x[i] * 2)
            else:
                rows.append(x[i])
        return torch.stack(rows)


class UniqueStaleSecondShape(nn.Module):
    def forward(self, x):
        return torch.unique(x)


class CdistPInf(nn.Module):
    def forward(self, x, y):
        return torch.cdist(x, y, p=math.inf)


class CdistBatchBroadcast(nn.Module):
    def forward(self, x, y):
        return torch.cdist(x, y)


class AnyMultiDim(nn.Module):
    def forward(self, x):
        return torch.any(x, dim=(0, 1))


class MaskedSelectBroadcast(nn.Module):
    def forward(self, x, y):
        return torch.masked_select(x, y)


class AvgPoolCeilIncludePad(nn.Module):
    def forward(self, x):
        return F.avg_pool1d(x, 3, 2, 1, ceil_mode=True)


class LinalgNormMatrixInf(nn.Module):
    def forward(self, x):
        return torch.linalg.norm(x, math.inf)


class VarFractionalCorrection(nn.Module):
    def forward(self, x):
        return torch.var(x, correction=0.5)


class LogaddexpNegInf(nn.Module):
    def forward(self, x, y):
        return torch.logaddexp(x, y)


class CrashExpandScalar(nn.Module):
    def forward(self, x):
        return x.expand(())


class CrashExpandAsScalar(nn.Module):
    def forward(self, x, y):
        return x.expand_as(y)


class CrashExpandCopyScalar(nn.Module):
    def forward(self, x):
        return torch.expand_copy(x, ())


class AmaxNan(nn.Module):
    def forward(self, x):
        return torch.amax(x, 0)


class CrashStaticFractionalPoolEmptyBatch(nn.Module):
    def forward(self, x):
        return F.fractional_max_pool3d(x, (2, 2, 1), output_ratio=(0.5, 0.5, 0.5), return_indices=True)[0]


CASES = {
    "bisect_float64_hang": Case(
        BisectFloat64Hang, lambda: (torch.tensor(2.0, dtype=torch.float64),), ("script",), "hang"
    ),
    "max_pool_window_exceeds_input": Case(
        MaxPoolWindowExceedsInput, lambda: (torch.tensor([[[[5.0]]]]),), ("trace", "script", "export"), "error"
    ),
    "avg_pool_error_second_shape": Case(
        AvgPoolErrorSecondShape,
        lambda: (torch.arange(16.0).reshape(1, 1, 4, 4),),
        ("trace", "script"),
        "error",
        second=lambda: (torch.tensor([[[[5.0]]]]),),
    ),
    "avg_pool_int64_rounding": Case(
        AvgPoolInt64Rounding, lambda: (torch.tensor([[[1, 2]]]),), ("trace", "script", "export"), "wrong_value"
    ),
    "batch_norm_empty_channels": Case(
        BatchNormEmptyChannels, lambda: (torch.zeros(2, 1, 0),), ("trace", "script", "export"), "wrong_shape"
    ),
    "cumsum_int64": Case(
        CumsumInt64, lambda: (torch.tensor([1073741824, 1073741824]),), ("trace", "script", "export"), "wrong_value"
    ),
    "cast_float_to_int64": Case(
        CastFloatToInt64, lambda: (torch.tensor([3000000000.0]),), ("trace", "script", "export"), "wrong_value"
    ),
    "list_append_in_branch": Case(ListAppendInBranch, lambda: (torch.arange(2.0),), ("script",), "error"),
    "unique_stale_second_shape": Case(
        UniqueStaleSecondShape,
        lambda: (torch.arange(3.0),),
        ("trace", "export"),
        "wrong_shape",
        second=lambda: (torch.zeros(0),),
    ),
    "cdist_p_inf": Case(
        CdistPInf, lambda: (torch.tensor([[0.0, 0.0]]), torch.tensor([[3.0, 4.0]])), ("trace",), "wrong_value"
    ),
    "cdist_batch_broadcast": Case(
        CdistBatchBroadcast, lambda: (torch.zeros(2, 1, 1, 2), torch.ones(1, 2, 2)), ("trace",), "wrong_shape"
    ),
    "any_multi_dim": Case(AnyMultiDim, lambda: (torch.tensor([[0.0, 1.0], [0.0, 0.0]]),), ("trace",), "wrong_shape"),
    "masked_select_broadcast": Case(
        MaskedSelectBroadcast,
        lambda: (torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([True, False])),
        ("trace",),
        "wrong_shape",
    ),
    "avg_pool_ceil_include_pad": Case(AvgPoolCeilIncludePad, lambda: (torch.ones(1, 1, 4),), ("trace",), "wrong_value"),
    "linalg_norm_matrix_inf": Case(
        LinalgNormMatrixInf, lambda: (torch.tensor([[1.0, 2.0], [3.0, 4.0]]),), ("trace",), "wrong_value"
    ),
    "var_fractional_correction": Case(
        VarFractionalCorrection, lambda: (torch.tensor([0.0, 2.0]),), ("trace",), "wrong_value"
    ),
    "logaddexp_neg_inf": Case(
        LogaddexpNegInf, lambda: (torch.tensor([-math.inf]), torch.tensor([-math.inf])), ("trace",), "wrong_value"
    ),
    "crash_expand_scalar": Case(CrashExpandScalar, lambda: (torch.tensor(1.0),), ("trace",), "crash"),
    "crash_expand_as_scalar": Case(
        CrashExpandAsScalar, lambda: (torch.tensor(1.0), torch.tensor(2.0)), ("trace",), "crash"
    ),
    "crash_expand_copy_scalar": Case(CrashExpandCopyScalar, lambda: (torch.tensor(1.0),), ("trace",), "crash"),
    "amax_nan": Case(AmaxNan, lambda: (torch.tensor([1.0, float("nan"), 2.0]),), ("trace",), "wrong_value"),
    "crash_static_fractional_pool_empty_batch": Case(
        CrashStaticFractionalPoolEmptyBatch, lambda: (torch.zeros(0, 1, 4, 5, 4),), ("trace",), "crash", shapes="static"
    ),
}
