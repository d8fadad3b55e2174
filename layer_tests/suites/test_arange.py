import pytest
import torch
from torch import nn

from layer_tests.suites.inputs import SPECIAL_VALUES, over

pytestmark = [
    pytest.mark.precommit,
    pytest.mark.nightly,
    pytest.mark.layer_cuda,
    pytest.mark.layer_modes("trace", "script", "export"),
]
# Export cannot read a tensor's value as a bound. Its bounds are sizes and constants, further down.
bounds_are_tensors = pytest.mark.layer_modes("trace", "script")
ARANGE = {"op": "aten::arange", "kernel": "arange"}
DTYPES = [None, torch.float32, torch.float64, torch.int32, torch.int64, torch.int8, torch.uint8]
ENDS = [(1,), (2,), (3,)]
SPANS = [(0, 1), (-1, 1), (1, 5), (0.5, 2.5)]
STEPS = [(0, 1, 1), (-2, 1, 1.25), (1, -5, -1), (1, 10, 2), (-1, -5, -2)]


class Typed(nn.Module):
    def __init__(self, dtype=None):
        super().__init__()
        self.dtype = dtype


class End(Typed):
    def forward(self, end):
        return torch.arange(end, dtype=self.dtype)


class StartEnd(Typed):
    def forward(self, start, end):
        return torch.arange(start, end, dtype=self.dtype)


class StartEndStep(Typed):
    def forward(self, start, end, step):
        return torch.arange(start, end, step, dtype=self.dtype)


class EndOut(nn.Module):
    def forward(self, out, end):
        return torch.arange(end, out=out)


class StartEndStepOut(nn.Module):
    def forward(self, out, start, end, step):
        return torch.arange(start, end, step, out=out)


class DtypeOfTensor(nn.Module):
    def forward(self, like, start, end, step):
        return torch.arange(start, end, step, dtype=like.dtype)


class UpToSize(Typed):
    def forward(self, x):
        return torch.arange(x.size(0), dtype=self.dtype)


class DownFromSize(nn.Module):
    def forward(self, x):
        return torch.arange(x.size(0), 0, -2, dtype=x.dtype)


class Constant(nn.Module):
    def __init__(self, start, end, step):
        super().__init__()
        self.start, self.end, self.step = start, end, step

    def forward(self, x):
        return torch.arange(self.start, self.end, self.step, dtype=x.dtype) * x


def tensors(bounds):
    return tuple(map(torch.tensor, bounds))


def holds(dtype, bounds):
    """Casting a negative number to uint8 is undefined, so eager is no reference there."""
    return dtype is not torch.uint8 or min(bounds) >= 0


def with_dtypes(cases, dtypes=DTYPES):
    return over("bounds, dtype", [(bounds, dtype) for bounds in cases for dtype in dtypes if holds(dtype, bounds)])


@bounds_are_tensors
@with_dtypes(ENDS)
def test_end(bounds, dtype, assert_matches_eager):
    assert_matches_eager(End(dtype), tensors(bounds), **ARANGE)


@bounds_are_tensors
@with_dtypes(SPANS)
def test_start_end(bounds, dtype, assert_matches_eager):
    assert_matches_eager(StartEnd(dtype), tensors(bounds), **ARANGE)


@bounds_are_tensors
@with_dtypes(STEPS)
def test_start_end_step(bounds, dtype, assert_matches_eager):
    assert_matches_eager(StartEndStep(dtype), tensors(bounds), **ARANGE)


@bounds_are_tensors
@with_dtypes([(3,), (1, 10, 2), (1, -5, -1)], DTYPES[1:])
def test_out(bounds, dtype, assert_matches_eager):
    module = EndOut() if len(bounds) == 1 else StartEndStepOut()
    assert_matches_eager(module, torch.full_like(torch.arange(*bounds, dtype=dtype), 77), *tensors(bounds), **ARANGE)


@bounds_are_tensors
@with_dtypes([(1, 10, 2), (-1, -5, -2)], DTYPES[1:])
def test_dtype_of_tensor(bounds, dtype, assert_matches_eager):
    assert_matches_eager(DtypeOfTensor(), torch.ones(1, dtype=dtype), *tensors(bounds), **ARANGE)


@over("dtype", [*DTYPES, torch.float16, torch.bfloat16])
def test_second_shape(dtype, assert_matches_eager):
    more = [(torch.ones(size),) for size in (100, 1, 0)]
    assert_matches_eager(UpToSize(dtype), torch.ones(5), more_inputs=more, **ARANGE)


@over("dtype", [torch.float32, torch.int64])
def test_negative_step_from_size(dtype, assert_matches_eager):
    first, more = torch.ones(5, dtype=dtype), torch.ones(8, dtype=dtype)
    assert_matches_eager(DownFromSize(), first, more_inputs=[(more,)], **ARANGE)


@over("bounds", [*STEPS, (0.5, 2.5, 1), (0.0, 1.0, 0.125), (2.0, -2.0, -0.75)])
def test_constant_bounds(bounds, assert_matches_eager):
    assert_matches_eager(Constant(*bounds), torch.ones(1), **ARANGE)


@bounds_are_tensors
def test_other_bounds_through_one_model(assert_matches_eager):
    more = [tensors(bounds) for bounds in [(3.0, 3.0, 1.0), (5.0, -5.0, -0.5), (0.0, 1000.0, 0.25)]]
    assert_matches_eager(StartEndStep(torch.float32), tensors((0.0, 2.0, 0.5)), more_inputs=more, **ARANGE)


def test_minus_zero(assert_matches_eager):
    assert_matches_eager(Constant(-0.0, -2.0, -1.0), torch.ones(1), strict=True, **ARANGE)


@over("value", SPECIAL_VALUES)
def test_times_special_values(value, assert_matches_eager):
    # torch refuses bounds that are not finite. An element that is not exactly 0 would give no NaN here.
    # The second row shows the elements themselves, of which the first keeps at most the sign.
    assert_matches_eager(Constant(-1.0, 1.0, 0.25), torch.tensor([[value], [1.0]]), **ARANGE)


def test_static_shape(assert_matches_eager):
    assert_matches_eager(UpToSize(torch.float32), torch.ones(5), shapes="static", **ARANGE)
