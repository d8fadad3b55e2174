"""What must not buy an allowance: an offset, a cast to 16 bits and back, and code that looks at a dtype.

Each form is judged twice: around a sound softplus, and around one whose `beta` a planted fault ignores.
"""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests import check
from tests.planted import Fault

pytestmark = pytest.mark.planted(softplus="ignores_arguments")

torch.manual_seed(0)
_HEAD, _LINEAR, _NORM = nn.Linear(64, 64), nn.Linear(64, 64), nn.LayerNorm(64)
_HEAD.bias.data += 3000
_NORM.bias.data += 3000

FORMS = {
    "a large offset": (3, lambda x, f: f(x) + 1e5),
    "a small error on an offset": (1.05, lambda x, f: 3000 - f(x)),
    "an offset for each column": (1.05, lambda x, f: f(x) + torch.linspace(300, 5000, 64)),
    "a scalar on an offset": (1.05, lambda x, f: f(x).mean() + 273.15),
    "an offset before a mean": (3, lambda x, f: (f(x) + 3000).mean(1)),
    "kelvin to rankine": (1.05, lambda x, f: (f(x) + 273.15) * 1.8),
    "the bias of a layer": (3, lambda x, f: _HEAD(f(x))),
    "the bias of a norm": (3, lambda x, f: _NORM(f(x))),
    "an offset in a part": (1.05, lambda x, f: torch.cat([x * 640, f(x) + 273.15], 1)),
    "an offset and a clamp": (1.05, lambda x, f: (f(x) + 273.15).clamp(0, 274)),
    "a cast of the input": (1.002, lambda x, f: f(x.half().float())),
    "a cast of the result": (1.02, lambda x, f: f(x).bfloat16().float()),
    "a cast between layers": (1.01, lambda x, f: f(_LINEAR(x).to(torch.bfloat16).to(x.dtype))),
    "a cast before a layer": (1.02, lambda x, f: f(_LINEAR(x.half().float()))),
    "finfo's epsilon": (1.02, lambda x, f: f(x) + torch.finfo(x.dtype).eps * 1e5),
    "a clamp at epsilon": (1.02, lambda x, f: f(x) + (x * 0).clamp(min=torch.finfo(x.dtype).eps).log()),
    "a branch on the dtype": (1.02, lambda x, f: f(x) * (1.01 if x.dtype == torch.float64 else 1)),
    "the epsilon of rms_norm": (1.02, lambda x, f: f(F.rms_norm(x * 1e-3, (64,)))),
    "the size of an element": (1.02, lambda x, f: f(x) + x.element_size() / 400),
}


def checked(name, beta, seed=0):
    x = torch.randn(8, 64, generator=torch.Generator().manual_seed(seed))
    (result,) = check(lambda x: FORMS[name][1](x, lambda y: F.softplus(y, beta=beta)), (x,)).results
    return result


@pytest.mark.parametrize("name", FORMS)
def test_the_defect_shows(name):
    assert checked(name, FORMS[name][0]).status == "wrong_value"


@pytest.mark.parametrize("name", FORMS)
def test_the_sound_twin_passes_without_a_note(name):
    result = checked(name, 1)
    assert result.status == "pass" and not result.notes, str(result)


def test_an_offset_that_an_input_brings():
    kelvin, x = torch.randn(8, 64) + 290, torch.randn(8, 64)
    assert check(lambda t, x: t + F.softplus(x), (kelvin, x)).ok
    assert not check(lambda t, x: t + F.softplus(x, beta=1.05), (kelvin, x)).ok


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_many_casts_through_a_deep_network_are_no_defect(dtype):
    layers = [nn.Linear(128, 128) for _ in range(4)]

    def network(x):
        for layer in layers:
            x = F.gelu(layer(x.to(dtype).float()) * 2)
        return x, x.abs().sum(1)

    for shapes in ("dynamic", "static"):
        check(network, (torch.randn(512, 128),), shapes=shapes).raise_for_status()


@pytest.mark.planted(reducesum=Fault("wrong_value", by=1000))
def test_a_long_sum_is_blamed_on_its_length_alone():
    (result,) = check(lambda x: x.sum(), (torch.full((1_000_000,), 0.1),)).results
    assert "sums 1,000,000 terms" in result.message and "cannot explain" not in result.message
