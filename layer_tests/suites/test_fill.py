import math

import pytest
import torch
from torch import nn

from layer_tests.suites.inputs import EDGE_SHAPES, FLOATS, SPECIAL_VALUES, over, uniform

pytestmark = [
    pytest.mark.precommit,
    pytest.mark.nightly,
    pytest.mark.layer_cuda,
    pytest.mark.layer_modes("trace", "script", "export"),
]
# torch.jit.trace itself fails on torch.fill and on fill_ with a bool, and torch.export on fill's out forms.
not_traced = pytest.mark.layer_modes("script", "export")
scripted = pytest.mark.layer_modes("script")
FILL = {"op": "aten::fill", "kernel": "fill"}
FILL_ = {"op": "aten::fill_", "kernel": "fill"}
VALUES = [0, 1, 9]


class WithNumber(nn.Module):
    def __init__(self, value):
        super().__init__()
        self.value = value


class Fill(WithNumber):
    def forward(self, x):
        # The input too, which must stay as it was.
        return torch.fill(x, self.value), x


class FillTensor(nn.Module):
    def forward(self, x, value):
        return torch.fill(x, value), x


class FillOut(WithNumber):
    def forward(self, x, out):
        # fill.Scalar_out. TorchScript takes no overload's name, and finds it from the arguments.
        return torch.ops.aten.fill(x, self.value, out=out), out


class FillTensorOut(nn.Module):
    def forward(self, x, value, out):
        return torch.ops.aten.fill(x, value, out=out), out


class FillInPlace(WithNumber):
    def forward(self, x):
        return x.fill_(self.value), x


class FillBesideEarlierValues(WithNumber):
    def forward(self, x):
        # NaN alone would prove little, since many faults give it too.
        copy = x.clone()
        return torch.cat([copy.fill_(self.value), x]), torch.cat([copy, x])


class FillTensorInPlace(nn.Module):
    def forward(self, x, value):
        return x.fill_(value), x


class FillSlice(nn.Module):
    def __init__(self, dim, start, value):
        super().__init__()
        self.dim, self.start, self.value = dim, start, value

    def forward(self, x):
        if self.dim == 1:
            x[:, self.start :].fill_(self.value)
        else:
            x[..., self.start :].fill_(self.value)
        return x


class FillSliceTensor(FillSlice):
    def forward(self, x, value):
        if self.dim == 1:
            x[:, self.start :].fill_(value)
        else:
            x[..., self.start :].fill_(value)
        return x


class AssignSteppedSlice(nn.Module):
    def forward(self, x):
        x[::2, 1:] = -1.5
        return x


slices = over("shape, dim, start", [((4, 128), 1, 64), ((2, 1, 1, 512), -1, 358), ((8, 32, 64), 1, 16)])


def junk(shape=(5, 7), dtype=torch.float32):
    """No element is one of the values that the tests fill with."""
    return uniform(2, 8, shape).to(dtype)


@not_traced
@over("dtype", FLOATS)
@over("value", VALUES)
def test_number(value, dtype, assert_matches_eager):
    assert_matches_eager(Fill(value), junk(dtype=dtype), **FILL)


@not_traced
@over("dtype", FLOATS)
def test_tensor(dtype, assert_matches_eager):
    first, *more = [(junk(dtype=dtype), torch.tensor(value, dtype=dtype)) for value in VALUES]
    assert_matches_eager(FillTensor(), first, more_inputs=more, **FILL)


@scripted
@over("dtype", FLOATS)
@over("value", VALUES)
def test_number_out(value, dtype, assert_matches_eager):
    assert_matches_eager(FillOut(value), junk(dtype=dtype), junk(dtype=dtype), **FILL)


@scripted
@over("dtype", FLOATS)
def test_tensor_out(dtype, assert_matches_eager):
    first, *more = [(junk(dtype=dtype), torch.tensor(value, dtype=dtype), junk(dtype=dtype)) for value in VALUES]
    assert_matches_eager(FillTensorOut(), first, more_inputs=more, **FILL)


@over("dtype", FLOATS)
@over("value", VALUES)
def test_number_in_place(value, dtype, assert_matches_eager):
    assert_matches_eager(FillInPlace(value), junk(dtype=dtype), **FILL_)


@over("dtype", [*FLOATS, torch.float64, torch.int64, torch.int32, torch.int8, torch.uint8])
def test_tensor_in_place(dtype, assert_matches_eager):
    first, *more = [(junk(dtype=dtype), torch.tensor(value, dtype=dtype)) for value in VALUES]
    assert_matches_eager(FillTensorInPlace(), first, more_inputs=more, **FILL_)


@over("dtype, value", [(torch.float32, 0), (torch.float16, 1), (torch.bfloat16, -math.inf), (torch.float32, -math.inf)])
@slices
def test_slice(shape, dim, start, dtype, value, assert_matches_eager):
    assert_matches_eager(FillSlice(dim, start, value), junk(shape, dtype), **FILL_)


@not_traced
@over("dtype", [torch.bool, torch.float32])
@slices
def test_slice_with_true(shape, dim, start, dtype, assert_matches_eager):
    assert_matches_eager(FillSlice(dim, start, True), torch.zeros(shape, dtype=dtype), **FILL_)


@over("dtype, values", [(torch.float16, (0, 1, -math.inf)), (torch.bool, (True, False))])
@slices
def test_slice_with_tensor(shape, dim, start, dtype, values, assert_matches_eager):
    x = uniform(0, 2, shape).floor().mul(3).to(dtype)
    first, *more = [(x, torch.tensor(value, dtype=dtype)) for value in values]
    assert_matches_eager(FillSliceTensor(dim, start, None), first, more_inputs=more, **FILL_)


def test_assignment_to_stepped_slice(assert_matches_eager):
    assert_matches_eager(AssignSteppedSlice(), junk(), more_inputs=[(junk((8, 3)),)], op="aten::slice", kernel="fill")


@over("value", SPECIAL_VALUES | {"minus_zero": -0.0})
def test_special_values(value, assert_matches_eager):
    assert_matches_eager(FillBesideEarlierValues(value), junk(), strict=True, **FILL_)


@over("shape", EDGE_SHAPES)
def test_empty_and_0d(shape, assert_matches_eager):
    assert_matches_eager(FillInPlace(9), junk(shape), more_inputs=[(junk([size or 2 for size in shape]),)], **FILL_)


def test_second_shape(assert_matches_eager):
    assert_matches_eager(FillInPlace(9), junk(), more_inputs=[(junk(s),) for s in [(7, 33), (1, 1), (0, 3)]], **FILL_)


def test_static_shape(assert_matches_eager):
    assert_matches_eager(FillInPlace(9), junk(), shapes="static", **FILL_)
