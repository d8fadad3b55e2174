import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests.suites.inputs import EDGE_SHAPES, FLOATS, LAYOUTS, SPECIAL_VALUES, among_ordinary, over, uniform

pytestmark = [pytest.mark.nightly, pytest.mark.layer_cuda, pytest.mark.layer_modes("trace", "script", "export")]
traced = pytest.mark.layer_modes("trace")
CELU = {"op": "aten::celu", "kernel": "celu"}


class TorchCelu(nn.CELU):
    def forward(self, x):
        return torch.celu(x, self.alpha)


class CeluInPlace(nn.CELU):
    def forward(self, x):
        # Both, because an operation that only returned its result would not be in place.
        return torch.celu_(x, self.alpha), x


class FunctionalInPlace(nn.CELU):
    def forward(self, x):
        return F.celu(x, self.alpha, inplace=True), x


@pytest.mark.precommit
@over("shape, alpha", [((3, 3), 1.0), ((10, 10, 10, 10), 1.0), ((100, 100), 2.0)])
@over("form", {"torch": TorchCelu, "functional": nn.CELU})
def test_celu(form, shape, alpha, assert_matches_eager):
    assert_matches_eager(form(alpha), uniform(-1, 1, shape), **CELU)


@pytest.mark.precommit
@over("dtype", FLOATS[:2])
@over("shape, alpha", [((3, 3), 1.0), ((100, 100), 2.0)])
@over("form", {"torch": CeluInPlace, "functional": FunctionalInPlace})
def test_in_place(form, shape, alpha, dtype, assert_matches_eager):
    assert_matches_eager(form(alpha), uniform(-1, 1, shape, dtype), op="aten::celu_", kernel="celu")


@pytest.mark.precommit
@traced
@over("dtype", FLOATS[:2])
@over("low, high", [(-2, 2), (1, 100)])
@over("alpha", [1.0, 2.0])
@over("shape", [(65535, 1, 1, 1), (1, 1, 1, 65535)])
def test_one_long_dimension(shape, alpha, low, high, dtype, assert_matches_eager):
    assert_matches_eager(nn.CELU(alpha), uniform(low, high, shape, dtype), **CELU)


@pytest.mark.precommit
@over("dtype", FLOATS)
@over("alpha", [0.5, 0.7, 2.6, 5.6, -0.5])
def test_alpha(alpha, dtype, assert_matches_eager):
    assert_matches_eager(nn.CELU(alpha), uniform(-2, 2, (16, 5, 7, 11), dtype), **CELU)


@pytest.mark.precommit
@traced
@over("dtype", FLOATS[:2])
@over("bound", [0.0078125, 0.01])
@over("alpha", [0.5, 0.7])
def test_near_zero(alpha, bound, dtype, assert_matches_eager):
    assert_matches_eager(nn.CELU(alpha), uniform(-bound, bound, (16, 136, 5, 4), dtype), **CELU)


@pytest.mark.precommit
@traced
@over("dtype", FLOATS[:2])
@over("alpha", [0.5, 5.4])
@over("shape", [(2560, 17), (7,), (3, 5, 7), (2, 3, 2, 3, 5), (4, 3, 7, 5, 5, 3), (2,) * 7, (3, 5, 2, 4, 3, 2, 1, 3)])
def test_rank(shape, alpha, dtype, assert_matches_eager):
    assert_matches_eager(nn.CELU(alpha), uniform(-2, 2, shape, dtype), **CELU)


@traced
@over(
    "shape, alpha",
    [((176, 3, 67, 47, 5, 12), 0.5), ((176, 3, 67, 47, 5, 12), 5.4), ((23, 5, 11, 50, 26, 13, 1, 23), 0.5)],
)
def test_huge(shape, alpha, assert_matches_eager):
    assert_matches_eager(nn.CELU(alpha), uniform(-2, 2, shape, torch.float16), timeout=600, **CELU)


@pytest.mark.precommit
@traced
@over("view", LAYOUTS)
def test_layout(view, assert_matches_eager):
    assert_matches_eager(nn.CELU(0.7), view(uniform(-2, 2, (16, 32))), **CELU)


@pytest.mark.precommit
@over("dtype", FLOATS[:2])
@over("value", SPECIAL_VALUES)
def test_special_values(value, dtype, assert_matches_eager):
    assert_matches_eager(nn.CELU(2.0), among_ordinary(value, dtype), **CELU)


@pytest.mark.precommit
def test_minus_zero(assert_matches_eager):
    assert_matches_eager(nn.CELU(2.0), torch.tensor([-0.0, 0.0, 1.0]), strict=True, **CELU)


@pytest.mark.precommit
@over("shape", EDGE_SHAPES)
def test_empty_and_0d(shape, assert_matches_eager):
    more = [(uniform(-2, 0, [size or 2 for size in shape], seed=1),)]
    assert_matches_eager(nn.CELU(2.0), uniform(-2, 0, shape), more_inputs=more, **CELU)


@pytest.mark.precommit
def test_second_shape(assert_matches_eager):
    more = [(uniform(-2, 2, shape),) for shape in [(7, 33), (1, 1), (0, 3)]]
    assert_matches_eager(nn.CELU(2.0), uniform(-2, 2, (4, 5)), more_inputs=more, **CELU)


@pytest.mark.precommit
def test_static_shape(assert_matches_eager):
    assert_matches_eager(nn.CELU(2.0), uniform(-2, 2, (4, 5)), shapes="static", **CELU)
