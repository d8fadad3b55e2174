"""The smallest error that the judge is sure to see in one part of one output, whatever lies beside it."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from layer_tests import check
from layer_tests.engine.device_run import DeviceRun
from layer_tests.engine.judge import Criteria
from layer_tests.engine.reference.rounding import FillingEmpty, InFloat64
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.outputs import snapshot
from layer_tests.inputs.workload import Workload

# Of each element of the part. docs/reference/judge.md gives these.
SURE = {torch.float32: 5e-4, torch.float16: 1.5e-2, torch.bfloat16: 8e-2}
WIDTH = 16


@st.composite
def outputs(draw):
    """Each output's dtype, the dimension along which its parts lie, and each part's scale and thickness."""
    dtype = draw(st.sampled_from(list(SURE)))
    exponents = st.integers(-2, 3) if dtype == torch.float16 else st.integers(-8, 8)
    parts = draw(st.lists(st.tuples(exponents, st.integers(1, 12)), min_size=1, max_size=4))
    return dtype, draw(st.integers(0, 1)), parts


def model_of(specs):
    def model(x, weight):
        y = (x @ weight).tanh()
        return [
            torch.cat([y[n : n + size] * 10.0**exponent for n, (exponent, size) in enumerate(parts)])
            .transpose(0, dim)
            .to(dtype)
            for dtype, dim, parts in specs
        ]

    return model


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(outputs(), min_size=1, max_size=3), st.data())
def test_an_error_in_one_part_is_seen_and_rounding_is_not(specs, data):
    generator = torch.Generator().manual_seed(data.draw(st.integers(0, 1000)))
    x, weight = torch.randn(WIDTH, 32, generator=generator), torch.randn(32, WIDTH, generator=generator) / 6
    model = model_of(specs)
    reference = EagerReference(Workload.of(model, (x, weight)), 120)

    def verdict(got):
        return reference.judge(DeviceRun((snapshot(got),)), Criteria(), "device")

    honest = model(x.flip(1), weight.flip(0))
    assert verdict(honest).status == "pass"

    number = data.draw(st.integers(0, len(specs) - 1))
    dtype, dim, parts = specs[number]
    part = data.draw(st.integers(0, len(parts) - 1))
    spoiled = honest[number].narrow(dim, sum(size for _, size in parts[:part]), parts[part][1])
    spoiled.copy_(spoiled.double() * (1 + data.draw(st.sampled_from([1, -1])) * SURE[dtype]))
    assert [row.name for row in verdict(honest).outputs if row.status.failed] == [f"output {number}"]


def test_float64_is_judged_as_such_on_a_device_that_has_it():
    x = torch.linspace(1, 2, 50, dtype=torch.float64)
    reference, in_float32 = EagerReference(Workload.of(torch.exp, x), 120), x.float().exp().double()
    verdicts = [
        reference.judge(DeviceRun((snapshot(in_float32),)), Criteria(float64=each), "") for each in (False, True)
    ]
    assert [verdict.status for verdict in verdicts] == ["pass", "wrong_value"]


@pytest.mark.parametrize("got", [0.0, 1.5e-38])
def test_exp_may_underflow_a_little_early(got):
    x = torch.tensor([-87.05, 0.0])
    reference = EagerReference(Workload.of(torch.exp, x), 120)
    assert reference.judge(DeviceRun((snapshot(torch.tensor([got, 1.0])),)), Criteria(), "").status == "pass"


def test_an_exact_gradient_of_gelu_passes_where_torchs_own_has_lost_its_tail():
    torch.manual_seed(0)
    x = torch.cat([100 * torch.randn(60), torch.tensor([-9.4, -12.0, -8.6])])

    def gradient(x):
        # The strided view keeps torch off oneDNN, which flushes the tail to 0.
        return torch.ops.aten.gelu_backward(torch.ones_like(x), x.repeat_interleave(2)[::2])

    wide = x.double()
    exact = (torch.erfc(-wide / 2**0.5) / 2 + wide * (-(wide**2) / 2).exp() / (2 * torch.pi) ** 0.5).float()
    reference = EagerReference(Workload.of(gradient, x), 120)
    verdicts = [reference.judge(DeviceRun((snapshot(exact * gain),)), Criteria(), "") for gain in (1, 1.001)]
    assert [verdict.status for verdict in verdicts] == ["pass", "wrong_value"]


@pytest.mark.parametrize(("got", "status"), [(torch.nan, "pass"), (1.0, "pass"), (0.0, "wrong_value")])
def test_a_nan_that_only_eagers_rounding_makes_need_not_be_there(got, status):
    reference = EagerReference(Workload.of(lambda x: x.exp() / x.exp(), torch.tensor([100.0, 1.0])), 120)
    assert reference.judge(DeviceRun((snapshot(torch.tensor([got, 1.0])),)), Criteria(), "").status == status


@pytest.mark.parametrize(("beta", "status"), [(1.0, "pass"), (1.003, "wrong_value")])
@pytest.mark.planted(softplus="ignores_arguments")
def test_one_small_element_is_judged_near_its_own_size(beta, status):
    # The second result is 1.9e-4. OpenVINO has it 0.4% off, and 3% off where it ignores this beta.
    x = torch.tensor([8.7358, -8.5889, -4.3226, 4.5556])
    (result,) = check(torch.nn.Softplus(beta=beta), x).results
    assert result.status == status, result


@pytest.mark.parametrize(
    ("function", "steps"),
    [
        (lambda x: torch.nn.functional.max_pool2d(x, 2).exp(), False),
        (lambda x: torch.nn.functional.max_pool2d(x, 2, return_indices=True), True),
        (lambda x: torch.nn.functional.max_pool2d(x, 2, return_indices=True)[1].flatten() + 1, True),
        (lambda x: [each + 1 for each in torch.nn.functional.max_pool2d(x, 2, return_indices=True)], True),
    ],
)
def test_pooling_is_a_step_only_if_its_indices_are_kept(function, steps):
    for mode in (InFloat64(), FillingEmpty(0)):
        with mode:
            function(torch.ones(1, 1, 4, 4))
        assert mode.saw_steps == steps
