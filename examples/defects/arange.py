"""Defects of OpenVINO in arange."""

import torch
from torch import nn

from examples.defects.case import Case


class ArangeCountExtra(nn.Module):
    def forward(self, x):
        return torch.arange(0.0, 0.3, 0.1) + x


class ArangeCountSecondShape(nn.Module):
    def forward(self, x):
        return torch.arange(0.0, x.size(0), 0.7)


class ArangeExportFloatStepDtype(nn.Module):
    def forward(self, x):
        return torch.arange(0, 1, 0.5), x + 1


class ArangeScriptStartEndDtype(nn.Module):
    def forward(self, x):
        return torch.arange(0, x.size(0))


class ArangeAbove2p24(nn.Module):
    def forward(self, x):
        return torch.arange(16777217, 16777218) + x


class ArangeAbove2p31(nn.Module):
    def forward(self, x):
        return torch.arange(2147483647, 2147483649, dtype=torch.int64), x + 1


class ArangeUint8SecondShape(nn.Module):
    def forward(self, x):
        return torch.arange(x.size(0), dtype=torch.uint8)


class ArangeFloat64Count(nn.Module):
    def forward(self, x):
        return torch.arange(16777216.0, 16777219.0, dtype=torch.float64), x + 1


class ArangeOutIgnored(nn.Module):
    def forward(self, x):
        out = torch.zeros_like(x)
        torch.arange(2, out=out)
        return out


class ArangeOut2d(nn.Module):
    def forward(self, x):
        out = torch.zeros_like(x)
        torch.arange(4, out=out)
        return out


class ArangeSizeDivision(nn.Module):
    def forward(self, x):
        return torch.arange(x.size(0) / 2)


class ArangeStep2p32Crash(nn.Module):
    def forward(self, x, y):
        return torch.arange(0, x, y)


class OkArangeSize(nn.Module):
    def forward(self, x):
        return torch.arange(x.size(0))


class OkArangeDtypeFromTensor(nn.Module):
    def forward(self, x):
        return torch.arange(x.size(0), dtype=x.dtype)


class ArangeFloatLength(nn.Module):
    def forward(self, x):
        return torch.arange(0.1, 1.1, 1.0, dtype=torch.float32) + x


CASES = {
    "arange_count_extra": Case(
        ArangeCountExtra, lambda: (torch.zeros(1),), ("trace", "script", "export"), "wrong_shape"
    ),
    "arange_count_second_shape": Case(
        ArangeCountSecondShape,
        lambda: (torch.zeros(4),),
        ("trace", "script", "export"),
        "wrong_shape",
        second=lambda: (torch.zeros(21),),
    ),
    "arange_export_float_step_dtype": Case(
        ArangeExportFloatStepDtype, lambda: (torch.zeros(1),), ("export",), "wrong_dtype"
    ),
    "arange_script_start_end_dtype": Case(
        ArangeScriptStartEndDtype,
        lambda: (torch.zeros(2),),
        ("script",),
        "wrong_dtype",
        second=lambda: (torch.zeros(3),),
    ),
    "arange_above_2p24": Case(
        ArangeAbove2p24, lambda: (torch.zeros(1, dtype=torch.int64),), ("export",), "wrong_value"
    ),
    "arange_above_2p31": Case(ArangeAbove2p31, lambda: (torch.zeros(1),), ("trace", "script", "export"), "wrong_value"),
    "arange_uint8_second_shape": Case(
        ArangeUint8SecondShape,
        lambda: (torch.zeros(4),),
        ("export",),
        "wrong_value",
        second=lambda: (torch.zeros(257),),
    ),
    "arange_float64_count": Case(
        ArangeFloat64Count, lambda: (torch.zeros(1),), ("trace", "script", "export"), "wrong_shape"
    ),
    "arange_out_ignored": Case(ArangeOutIgnored, lambda: (torch.zeros(2),), ("script",), "wrong_value"),
    "arange_out_2d": Case(ArangeOut2d, lambda: (torch.zeros(2, 2),), ("trace",), "wrong_shape"),
    "arange_size_division": Case(
        ArangeSizeDivision, lambda: (torch.zeros(4),), ("export",), "unsupported", second=lambda: (torch.zeros(5),)
    ),
    "arange_step_2p32_crash": Case(
        ArangeStep2p32Crash, lambda: (torch.tensor(4294967296), torch.tensor(4294967296)), ("trace", "script"), "crash"
    ),
    "ok_arange_size": Case(
        OkArangeSize, lambda: (torch.zeros(3),), ("trace", "script", "export"), "pass", second=lambda: (torch.zeros(7),)
    ),
    "ok_arange_dtype_from_tensor": Case(
        OkArangeDtypeFromTensor,
        lambda: (torch.zeros(3, dtype=torch.float16),),
        ("trace", "script", "export"),
        "pass",
        second=lambda: (torch.zeros(5, dtype=torch.float16),),
    ),
    "arange_float_length": Case(ArangeFloatLength, lambda: (torch.tensor([0.0]),), ("trace",), "wrong_shape"),
}
