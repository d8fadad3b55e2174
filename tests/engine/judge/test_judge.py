"""The judge's two numbers: the wrong results that it lets through, and the right ones that it flags."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from layer_tests.engine.device_run import DeviceRun
from layer_tests.engine.judge import Criteria, Expected, judge, tolerance
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.outputs import flatten, snapshot
from layer_tests.inputs.workload import Workload

NAN, INF = math.nan, math.inf


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def plain(eager, got, **criteria):
    """With nothing known of eager's rounding."""
    return judge(
        [Expected(output) for output in flatten(eager)], flatten(got), Criteria(**criteria), ("eager", "device")
    )


def measured(function, inputs, got, **criteria):
    """With all that a check learns about `function`."""
    workload = Workload.of(function, inputs)
    return EagerReference(workload, 120).judge(DeviceRun((snapshot(got),)), Criteria(**criteria), "device")


def with_element(tensor, index, value):
    changed = tensor.clone()
    changed.view(-1)[index] = value
    return changed


X = randn(64, 64)
MASKED = torch.where(randn(64, 64, seed=1) > -1, -1e30, X)
BIG = torch.tensor([2**60, 5])

PLANTED = {
    "tiny outputs are zero": (X * 1e-5, torch.zeros(64, 64)),
    "tiny outputs flip": (X * 1e-5, X * -1e-5),
    "tinier outputs are 1% off": (X * 1e-25, X * 1.01e-25),
    "one element": (X, with_element(X, 77, X.view(-1)[77] + 2e-3)),
    "last element": (X, with_element(X, -1, 0.0)),
    "scaled": (X, X * 1.001),
    "transposed": (X, X.t()),
    "behind one mask": (with_element(X, 0, -1e30), with_element(X + 0.01, 0, -1e30)),
    "behind a majority of masks": (MASKED, MASKED + 0.01),
    "zeros after a mask": (torch.tensor([0.0, -1e30, -1e30]), torch.tensor([1.0, -1e30, -1e30])),
    "a leak into zeros": (X.relu(), F.leaky_relu(X, 0.001)),
    "all zeros": (torch.zeros(5), torch.full((5,), 1e-9)),
    "another gelu": (F.gelu(X), F.gelu(X, approximate="tanh")),
    "computed in bfloat16": (X.tanh(), X.bfloat16().tanh().float()),
    "computed in float16": (X.tanh(), X.half().tanh().float()),
    "nan is lost": (with_element(X, 3, NAN), X),
    "nan appears": (X, with_element(X, 3, NAN)),
    "inf flips": (with_element(X, 3, INF), with_element(X, 3, -INF)),
    "inf saturates": (with_element(X, 3, INF), with_element(X, 3, 3.4e38)),
    "inf is nan": (with_element(X, 3, INF), with_element(X, 3, NAN)),
    "large integer": (BIG, BIG + torch.tensor([1, 0])),
    "boolean": (X > 0, X > 0.01),
    "float16 is 1% off": (X.half(), (X * 1.01).half()),
    "bfloat16 is 5% off": (X.bfloat16(), (X * 1.05).bfloat16()),
    "huge float64": (torch.tensor([1.7e308], dtype=torch.float64), torch.tensor([-1.7e308], dtype=torch.float64)),
    "imaginary part": (torch.complex(X, X), torch.complex(X, -X)),
}


@pytest.mark.parametrize("name", PLANTED)
def test_planted_wrong_value_is_caught(name):
    eager, got = PLANTED[name]
    assert measured(torch.clone, (eager,), got).status == "wrong_value"
    assert measured(torch.clone, (eager,), eager).status == "pass"


def serial_sum(x, lanes=1):
    return torch.from_numpy(x.view(-1, lanes).numpy().cumsum(0, dtype="float32")[-1]).sum()


def in_dtype(function, dtype):
    return lambda *inputs: function(*(x.to(dtype) for x in inputs)).float()


def network(x, w):
    for _ in range(6):
        x = F.layer_norm(x + F.gelu(x @ w), x.shape[-1:])
    return x


def chunked_product(a, b):
    return sum(a[:, i : i + 7] @ b[i : i + 7] for i in reversed(range(0, len(b), 7)))


LONG = randn(1 << 20)
HONEST = {
    "cancellation": (lambda x, y: (x + y) - y, lambda x, y: x + (y - y), (X, X.t() * 1e4)),
    "cancellation that eager is spared": (lambda x: x * 0.1 - x * 0.1, lambda x: x * 0.1 - x / 10, (X,)),
    "long sum": (torch.sum, serial_sum, (LONG,)),
    "long positive sum": (torch.sum, serial_sum, (LONG.abs(),)),
    "long variance": (torch.var, lambda x: serial_sum((x - x.mean()) ** 2) / (len(x) - 1), (LONG,)),
    "long sum that cancels": (torch.sum, lambda x: serial_sum(x, 8), (LONG - LONG.mean(),)),
    "running sum": (lambda x: x.cumsum(0), lambda x: torch.from_numpy(x.numpy().cumsum(dtype="float32")), (LONG,)),
    "matrix product": (torch.matmul, chunked_product, (randn(64, 4096), randn(4096, 64, seed=1))),
    "rows of many sizes": (torch.matmul, chunked_product, (X * torch.logspace(-6, 6, 64)[:, None], X)),
    "product near zero": (torch.matmul, chunked_product, (X - X.mean(1, keepdim=True), torch.ones(64, 1))),
    "mean of centred values": (lambda x: (x - x.mean()).mean(), lambda x: x.mean() - x.mean(), (X + 100,)),
    "softmax": (lambda x: x.softmax(1), lambda x: (x - x.logsumexp(1, keepdim=True)).exp(), (X * 20,)),
    "subnormals are flushed": (lambda x: x * 1e-40, torch.zeros_like, (X,)),
    "float64 runs as float32": (torch.sin, lambda x: x.float().sin().double(), (X.double() * 1000.1,)),
    "float16 with float32 inside": (
        network,
        lambda x, w: network(x.float(), w.float()).half(),
        (X.half(), X.half() / 8),
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_rounding_passes(name):
    function, other_way, inputs = HONEST[name]
    verdict = measured(function, inputs, other_way(*inputs))
    assert verdict.status == "pass", verdict.message


@pytest.mark.parametrize(
    "name", ["long positive sum", "running sum", "matrix product", "rows of many sizes", "softmax"]
)
def test_measured_rounding_leaves_no_room_for_one_percent(name):
    function, other_way, inputs = HONEST[name]
    assert measured(function, inputs, other_way(*inputs) * 1.01).status == "wrong_value"


@pytest.mark.parametrize(("precision", "dtype"), [("FP16", torch.float16), ("BF16", torch.bfloat16)])
@pytest.mark.parametrize("function", [network, torch.matmul, torch.sub, lambda x, w: (x * 3).exp()])
def test_lower_precision_is_judged_at_its_own_epsilon(function, precision, dtype):
    inputs = (X / 2, X.t() / 8)
    got = in_dtype(function, dtype)(*inputs)
    assert measured(function, inputs, got, precision=precision).status == "pass"
    assert measured(function, inputs, got).status == "wrong_value"
    assert measured(function, inputs, got * 1.25, precision=precision).status == "wrong_value"


def test_a_sum_that_drifts_by_one_percent_fails_and_names_its_length():
    x = torch.full((1 << 20,), 0.1)
    verdict = measured(torch.sum, (x,), serial_sum(x))
    assert verdict.status == "wrong_value"
    assert "sums 1,048,576 terms" in verdict.message


def test_one_tie_that_rounding_flips_excuses_no_other_element():
    x = with_element(X.abs(), 0, 0.7)

    def floored(x):
        return (x * 10).floor()

    assert measured(floored, (x,), with_element(floored(x), 0, 6)).status == "pass"
    assert measured(floored, (x,), with_element(floored(x), 9, floored(x).view(-1)[9] + 1)).status == "wrong_value"


def test_an_exact_tie_is_no_rounding():
    x = torch.tensor([0.5, 1.5, 2.5])
    assert measured(torch.round, (x,), torch.tensor([1.0, 2.0, 3.0])).status == "wrong_value"


@pytest.mark.parametrize(
    ("eager", "got", "status"),
    [
        ((X, X), (X,), "wrong_structure"),
        ((X, (X,)), ((X,), X), "wrong_structure"),
        ({"a": X}, {"b": X}, "wrong_structure"),
        ((X, X), (X[0], X.double()), "wrong_dtype"),
        (BIG, BIG.int(), "wrong_dtype"),
        ((X, X), (X + 1, X[0]), "wrong_shape"),
        (torch.ones(1), torch.ones(()), "wrong_shape"),
        (torch.ones(0, 2), torch.ones(2, 0), "wrong_shape"),
        (3, torch.tensor(3, dtype=torch.int32), "pass"),
        (3, torch.tensor(3.0), "wrong_dtype"),
        (torch.complex(X, -X), torch.stack([X, -X], -1), "pass"),
    ],
)
def test_the_first_status_that_applies(eager, got, status):
    assert plain(eager, got).status == status


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_strict_counts_ulps_of_the_outputs_own_dtype(dtype):
    eager, ulp = torch.tensor([1.0, 100.0], dtype=dtype), torch.finfo(dtype).eps
    assert plain(eager, with_element(eager, 0, 1 + 2 * ulp), strict=True).status == "pass"
    assert plain(eager, with_element(eager, 0, 1 + 5 * ulp), strict=True).status == "wrong_value"


def test_only_strict_sees_the_sign_of_zero():
    eager, got = torch.tensor([-0.0, 1.0]), torch.tensor([0.0, 1.0])
    assert plain(eager, got).status == "pass"
    assert "sign of zero" in plain(eager, got, strict=True).message


def test_rtol_and_atol_replace_the_rule_for_floats_only():
    assert plain(X, X * 1.01, rtol=0.02).status == "pass"
    assert plain(X, X + 0.01, atol=0.02).status == "pass"
    assert plain(X, X * (1 + 1e-6), rtol=0, atol=0).status == "wrong_value"
    assert plain(X, with_element(X, 0, NAN), rtol=1e9, atol=1e9).status == "wrong_value"
    assert plain(BIG, BIG + 1, atol=10).status == "wrong_value"


def test_the_message_names_the_worst_element():
    eager = torch.ones(2, 3)
    got = torch.tensor([[1.0, 1.5, 1.0], [1.0, 1.0, 3.0]])
    message = plain({"logits": [eager]}, {"logits": [got]}).message
    assert (
        "output 'logits'[0], float32[2, 3]: 2 of 6 elements differ. Worst at [1, 2]: eager 1.0, device 3.0" in message
    )
    assert "0.00021 is allowed. Rounding cannot explain this." in message


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(size=st.integers(1, 200), place=st.integers(0, 199), exponent=st.integers(-30, 30), chunk=st.integers(1, 64))
def test_any_element_at_any_scale_in_any_chunk(size, place, exponent, chunk):
    eager = (randn(size).abs() + 1) * 10.0**exponent
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tolerance, "CHUNK", chunk)
        assert plain(eager, eager * (1 + 2e-6)).status == "pass"
        verdict = plain(eager, with_element(eager, place % size, eager[place % size] * 1.002))
    assert f"1 of {size} elements differ. Worst at [{place % size}]" in verdict.message
