"""A random module is judged, with the same numbers on both sides."""

import random
import time

import numpy as np
import openvino as ov
import pytest
import torch
import torch.nn.functional as F

from layer_tests import check, fix, locate
from tests.check.misjudged_more import Of

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.planted(softplus="ignores_arguments")]

DRAWS = {
    "rand": ("trace export onnx", lambda x: x + torch.rand(x.shape)),
    "randn": ("trace script onnx", lambda x: x + torch.randn_like(x)),
    "two draws": ("trace", lambda x: x * torch.rand_like(x) + torch.randn(x.shape[1])),
    "normal": ("trace export onnx", lambda x: torch.normal(x, x.abs() + 1)),
    "normal_": ("trace export", lambda x: x + x.clone().normal_(2, 3)),
    "bernoulli": ("trace export", lambda x: x * torch.bernoulli(x.sigmoid())),
    "bernoulli_": ("trace export onnx", lambda x: x * x.clone().bernoulli_(0.3)),
    "randint": ("trace onnx", lambda x: x + torch.randint(-2, 3, x.shape)),
    "randperm": ("trace export", lambda x: x[torch.randperm(x.shape[0])]),
    "one sample": ("trace export onnx", lambda x: x.gather(1, torch.multinomial(x.softmax(1), 1))),
    "distinct samples": ("trace export", lambda x: x.gather(1, torch.multinomial(x.softmax(1), 3))),
    "any samples": ("trace onnx", lambda x: x.gather(1, torch.multinomial(x.softmax(1), 3, True))),
    "gumbel": ("onnx", lambda x: F.gumbel_softmax(x)),
    "a distribution": ("trace", lambda x: torch.distributions.Normal(x, 1.0, validate_args=False).rsample()),
    "numpy": ("trace export", lambda x: x + torch.from_numpy(np.random.randn(16)).float()),
    "python": ("trace", lambda x: x * (1 + random.random())),
    "one number twice": ("trace", lambda x: (x * 0.3 + torch.rand_like(x)).tanh() * 0.3),
    "a branch": ("trace", lambda x: x if torch.rand(()) < 0.5 else -x),
}
CASES = [(name, mode) for name, (modes, _) in DRAWS.items() for mode in modes.split() if mode != "script"]


def example():
    return (torch.randn(8, 16, generator=torch.Generator().manual_seed(0)),)


def noisy(beta):
    return Of(lambda x: F.softplus(x + torch.randn_like(x), beta=beta))


@pytest.mark.parametrize(("name", "mode"), CASES)
def test_each_kind_of_draw_is_the_same_on_both_sides(name, mode):
    (result,) = check(DRAWS[name][1], example(), modes=[mode]).results
    assert result.status == "pass" and [row.status for row in result.outputs] == ["pass"], str(result)
    assert any("draws random numbers" in note for note in result.notes)


@pytest.mark.parametrize("name", [name for name, mode in CASES if mode == "trace"])
def test_a_defect_after_it_shows(name):
    (result,) = check(lambda x: F.softplus(DRAWS[name][1](x), beta=1.05), example()).results
    assert result.status == "wrong_value" and not result.capture_differs


@pytest.mark.parametrize("precision", ["FP16", "BF16"])
def test_a_narrow_type_rounds_the_draws_too(precision):
    check(noisy(1), (torch.randn(64, 256),), precision=precision).raise_for_status()


def test_a_saved_model_is_given_the_draws():
    for beta in (1, 3):
        model = ov.convert_model(torch.jit.trace(noisy(beta), example(), check_trace=False), example_input=example())
        assert check(noisy(beta), example(), ir=model).ok == (beta == 1)


def test_a_draw_that_is_not_used_needs_no_note():
    (result,) = check(lambda x: (torch.rand(()), x.tanh())[1], example()).results
    assert result.status == "pass" and not result.notes


def test_a_device_that_cannot_take_the_draws_is_not_judged_on_them():
    (result,) = check(noisy(1), example(), devices=["ORT"]).results
    assert result.status == "pass" and any("Eager disagrees with itself" in note for note in result.notes)


def test_a_slow_module_is_found_to_be_random_as_a_quick_one_is():
    def rarely(x):
        # Of the seeds that the survey uses, only a late one gives so small a draw.
        time.sleep(1.05 * (torch.initial_seed() in (1, 2)))
        return x * (torch.rand(()) > 0.1)

    (result,) = check(rarely, example(), devices=["ORT"]).results
    assert result.status == "pass" and any("Eager disagrees with itself" in note for note in result.notes)


def test_locate_and_fix_see_through_the_draw():
    assert [each.op.split(".")[1] for each in locate(noisy(3), example()).culprits] == ["softplus"]
    fixed = fix(noisy(3), example())
    assert fixed.ok and "RandomUniform" in {node.get_type_name() for node in fixed.model.get_ops()}, str(fixed)
