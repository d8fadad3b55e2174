"""Defects of OpenVINO in fill, the activations and add."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from examples.defects.case import Case


class FillLargeInt64(nn.Module):
    def forward(self, x):
        return x.clone().fill_(2147483648)


class SetitemLargeInt64(nn.Module):
    def forward(self, x):
        out = x.clone()
        out[1:] = 2147483648
        return out


class FillFloat64Rounded(nn.Module):
    def forward(self, x):
        return x.clone().fill_(0.1)


class FillContiguousCopyLeaks(nn.Module):
    def forward(self, x):
        base = x.clone()
        base.t().contiguous().fill_(9.0)
        return base


class FillCastCopyLeaks(nn.Module):
    def forward(self, x):
        base = x.clone()
        base.to(torch.float16).fill_(9.0)
        return base


class FillExpandView(nn.Module):
    def forward(self, x):
        base = x.clone()
        base.expand_as(x).fill_(9.0)
        return base


class FillTensorSplitView(nn.Module):
    def forward(self, x):
        base = x.clone()
        base.tensor_split(2)[0].fill_(9.0)
        return base


class CeluNan(nn.Module):
    def forward(self, x):
        return F.celu(x)


class CeluEarlyOverflow(nn.Module):
    def forward(self, x):
        return F.celu(x, -1.0)


class CeluTinyCancels(nn.Module):
    def forward(self, x):
        return F.celu(x)


class ReluNan(nn.Module):
    def forward(self, x):
        return torch.relu(x)


class ReluNegativeZero(nn.Module):
    def forward(self, x):
        return torch.relu(x)


class AddInt8Wrap(nn.Module):
    def forward(self, x, y):
        return x + y


class AddUint8NegativeAlpha(nn.Module):
    def forward(self, x, y):
        return torch.add(x, y, alpha=-1)


class AddInt16WrapThenCast(nn.Module):
    def forward(self, x, y):
        return (x + y).float()


class AddInt64Above2p31(nn.Module):
    def forward(self, x, y):
        return x + y


class AddBoolAlphaZero(nn.Module):
    def forward(self, x, y):
        return torch.add(x, y, alpha=0)


class Add0dInt32Dtype(nn.Module):
    def forward(self, x):
        return x + 1


class AddAlphaFromSize(nn.Module):
    def forward(self, x):
        return torch.add(x, x, alpha=x.size(0))


class SubUint8Wrap(nn.Module):
    def forward(self, x, y):
        return x - y


class HardsigmoidNan(nn.Module):
    def forward(self, x):
        return F.hardsigmoid(x)


class OkFillSteppedSlice(nn.Module):
    def forward(self, x):
        base = x.clone()
        base[::2] = math.nan
        return base


class OkCeluNegativeAlpha(nn.Module):
    def forward(self, x):
        return F.celu(x, -0.5)


class OkAddAlphaMixedTypes(nn.Module):
    def forward(self, x, y):
        return torch.add(x, y, alpha=0.5)


CASES = {
    "fill_large_int64": Case(
        FillLargeInt64, lambda: (torch.zeros(1, dtype=torch.int64),), ("trace", "script", "export"), "wrong_value"
    ),
    "setitem_large_int64": Case(
        SetitemLargeInt64, lambda: (torch.zeros(2, dtype=torch.int64),), ("trace", "script", "export"), "wrong_value"
    ),
    "fill_float64_rounded": Case(
        FillFloat64Rounded,
        lambda: (torch.zeros(1, dtype=torch.float64),),
        ("trace", "script", "export"),
        "wrong_value",
        strict=True,
    ),
    "fill_contiguous_copy_leaks": Case(
        FillContiguousCopyLeaks, lambda: (torch.arange(4.0).reshape(2, 2),), ("trace", "script"), "wrong_value"
    ),
    "fill_cast_copy_leaks": Case(FillCastCopyLeaks, lambda: (torch.zeros(1),), ("trace", "script"), "wrong_dtype"),
    "fill_expand_view": Case(FillExpandView, lambda: (torch.arange(2.0),), ("trace", "script", "export"), "error"),
    "fill_tensor_split_view": Case(FillTensorSplitView, lambda: (torch.arange(4.0),), ("trace",), "error"),
    "celu_nan": Case(CeluNan, lambda: (torch.tensor([math.nan]),), ("trace", "script", "export"), "wrong_value"),
    "celu_early_overflow": Case(
        CeluEarlyOverflow, lambda: (torch.tensor([-88.5]),), ("trace", "script", "export"), "wrong_value"
    ),
    "celu_tiny_cancels": Case(
        CeluTinyCancels, lambda: (torch.tensor([-1e-08]),), ("trace", "script", "export"), "wrong_value", strict=True
    ),
    "relu_nan": Case(ReluNan, lambda: (torch.tensor([math.nan]),), ("trace", "script", "export"), "wrong_value"),
    "relu_negative_zero": Case(
        ReluNegativeZero, lambda: (torch.tensor([-0.0]),), ("trace", "script", "export"), "wrong_value", strict=True
    ),
    "add_int8_wrap": Case(
        AddInt8Wrap,
        lambda: (torch.tensor([127], dtype=torch.int8), torch.tensor([1], dtype=torch.int8)),
        ("trace", "script", "export"),
        "wrong_value",
    ),
    "add_uint8_negative_alpha": Case(
        AddUint8NegativeAlpha,
        lambda: (torch.tensor([5], dtype=torch.uint8), torch.tensor([1], dtype=torch.uint8)),
        ("trace", "script", "export"),
        "wrong_value",
    ),
    "add_int16_wrap_then_cast": Case(
        AddInt16WrapThenCast,
        lambda: (torch.tensor([32767], dtype=torch.int16), torch.tensor([1], dtype=torch.int16)),
        ("trace", "script", "export"),
        "wrong_value",
    ),
    "add_int64_above_2p31": Case(
        AddInt64Above2p31,
        lambda: (torch.tensor([2147483647]), torch.tensor([1])),
        ("trace", "script", "export"),
        "wrong_value",
    ),
    "add_bool_alpha_zero": Case(
        AddBoolAlphaZero,
        lambda: (torch.tensor([False]), torch.tensor([True])),
        ("trace", "script", "export"),
        "wrong_value",
    ),
    "add_0d_int32_dtype": Case(
        Add0dInt32Dtype, lambda: (torch.tensor(1, dtype=torch.int32),), ("trace",), "wrong_dtype"
    ),
    "add_alpha_from_size": Case(
        AddAlphaFromSize, lambda: (torch.ones(2),), ("export",), "error", second=lambda: (torch.ones(3),)
    ),
    "sub_uint8_wrap": Case(
        SubUint8Wrap,
        lambda: (torch.tensor([3], dtype=torch.uint8), torch.tensor([4], dtype=torch.uint8)),
        ("trace", "script", "export"),
        "wrong_value",
    ),
    "hardsigmoid_nan": Case(
        HardsigmoidNan, lambda: (torch.tensor([math.nan]),), ("trace", "script", "export"), "wrong_value"
    ),
    "ok_fill_stepped_slice": Case(
        OkFillSteppedSlice,
        lambda: (torch.arange(6.0),),
        ("trace", "script", "export"),
        "pass",
        second=lambda: (torch.arange(8.0),),
    ),
    "ok_celu_negative_alpha": Case(
        OkCeluNegativeAlpha, lambda: (torch.tensor([-3.0, -1.0, 0.0, 2.0]),), ("trace", "script", "export"), "pass"
    ),
    "ok_add_alpha_mixed_types": Case(
        OkAddAlphaMixedTypes,
        lambda: (torch.tensor([1.0, 2.0]), torch.tensor([3, 5], dtype=torch.int32)),
        ("trace", "script", "export"),
        "pass",
    ),
}
