"""Large operands are rounded in parts. Each element must get the same treatment as in a small one."""

import math

import pytest
import torch

from layer_tests.engine.reference.rounding import RoundingAtRandom

LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[:, ::2],
    "expanded": lambda x: x[:1].expand(700, -1),
    "leading one": lambda x: x[None],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_element_goes_to_a_neighbour(layout):
    values = torch.randn(700, 900, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    values[0, 0:8:2] = torch.tensor([math.inf, -math.inf, 1.5, 1e300], dtype=torch.float64)
    values = LAYOUTS[layout](values)
    with RoundingAtRandom(torch.bfloat16, seed=0):
        rounded = values.clone()
    kept = (values.abs() > 1e200) | (values == 1.5)
    assert torch.equal(rounded[kept], values[kept])
    rounded, values = rounded[~kept], values[~kept]
    assert torch.equal(rounded.bfloat16().double(), rounded)
    assert ((rounded - values).abs() <= 1.01 * torch.finfo(torch.bfloat16).eps * values.abs()).all()
    assert 0.1 < (rounded != values.bfloat16()).double().mean() < 0.6
