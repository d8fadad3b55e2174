"""The prediction against the errors that a real device gave."""

import math

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest
import torch

from layer_tests.engine.backends.sixteen_bits.rounding import DTYPES, rounded, simulated
from tests.sixteen_bits.devices import BASIC, CASES, HINT, REAL, plain_error


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in BASIC)) for name in CASES])
def test_the_prediction_is_on_the_side_of_the_real_error(name):
    module, inputs = CASES[name]()
    model = ov.convert_model(module, example_input=inputs)
    for precision in DTYPES:
        predicted = plain_error(simulated(model, precision), module, inputs, {HINT: "f32"})
        assert (predicted > 0.1) == (REAL[name, precision] > 0.1), (precision, predicted)


@pytest.mark.parametrize("precision", DTYPES)
def test_the_arithmetic_rounds_as_a_cast_does(precision):
    generator, dtype = torch.Generator().manual_seed(0), DTYPES[precision]
    x = torch.randn(20_000, generator=generator) * 10 ** (torch.rand(20_000, generator=generator) * 16 - 10)
    x = torch.cat([x, x.to(dtype).float(), torch.tensor([0, 65519, 65520, -7e4, math.inf, -math.inf, math.nan])])
    given = ops.parameter([-1], np.float32)
    model = ov.Model([rounded(given.output(0), False, precision)], [given])
    got, cast = torch.tensor(ov.Core().compile_model(model, "CPU", {HINT: "f32"})(x)[0]), x.to(dtype).float()
    assert torch.equal(got.isnan(), cast.isnan()) and torch.equal(got.isinf(), cast.isinf())
    got, cast, x = (each[cast.isfinite()] for each in (got, cast, x))
    # Only beside a power of two, or at a tie, may it take another neighbour.
    assert (got == cast).float().mean() > 0.995
    assert ((got - x).abs() <= torch.finfo(dtype).eps * x.abs() + 2.0**-25).all()


def test_the_model_is_left_as_it_was():
    module, inputs = CASES["raw_sensor_values"]()
    simulated(model := ov.convert_model(module, example_input=inputs), "FP16")
    assert plain_error(model, module, inputs, {HINT: "f32"}) < 1e-3


def test_the_body_of_a_loop_is_rounded():
    class Looping(torch.nn.Module):
        def forward(self, x):
            for _ in range(x.shape[0]):
                x = (x @ x.T * 1e5).flip(0).softmax(-1)
            return x

    x = torch.rand(4, 4) + 1
    model = ov.convert_model(torch.jit.script(Looping()), example_input=(x,))
    assert plain_error(simulated(model, "FP16"), Looping(), (x,), {HINT: "f32"}) > 0.1
