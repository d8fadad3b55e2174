"""`check` on the kinds of module, input and output that people bring."""

import collections
import copy
import dataclasses
import json
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests import CheckFailed, Stage, Status, check
from tests.planted import Fault

pytestmark = pytest.mark.planted(sinh="wrong_value", abs=Fault("wrong_value", above=100), atan="unsupported")

ALL_MODES = ["trace", "script", "export"]
X = torch.linspace(-2, 2, 12).reshape(3, 4)
SCALE = 2.0


def passes(*arguments, **options):
    report = check(*arguments, **options)
    assert [result.status for result in report.results] == ["pass"] * len(report.results), str(report)
    assert report.ok
    return report


def only(*arguments, **options):
    (result,) = check(*arguments, **options).results
    return result


def small_network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.GELU(), nn.Linear(8, 2))


def test_a_result_says_what_ran():
    report = passes(small_network(), (X,), modes=ALL_MODES, precision="FP32")
    assert [result.mode for result in report.results] == ALL_MODES
    for result in report.results:
        assert (result.device, result.precision, result.stage) == ("CPU", "FP32", Stage.COMPARE)
        assert set(result.times) == set(Stage)
        assert set(result.versions) == {"torch", "openvino", "device"}
        assert "aten::gelu" in result.ops
    assert json.loads(report.to_json())["results"][2]["status"] == "pass"
    report.raise_for_status()


def test_a_failure_raises_with_its_details():
    report = check(lambda x: x.abs(), (torch.tensor([1, 1000]),))
    with pytest.raises(CheckFailed, match=r"(?s)wrong_value: trace on CPU.*Worst at \[1\].*rerun: pytest"):
        report.raise_for_status()


class Scaled(nn.Module):
    def forward(self, x, unused, y, factor: float = 1.0):
        return x * factor - y


class Nested(nn.Module):
    def forward(self, pair: tuple[torch.Tensor, torch.Tensor], table: dict[str, torch.Tensor]):
        return {"b": pair[0] - table["x"], "a": pair[1] * table["y"]}


class Two(NamedTuple):
    first: torch.Tensor
    second: torch.Tensor


class Assorted(nn.Module):
    def forward(self, x):
        return x + 1, None, [x * 2, x * 3], Two(-x, x), x.size(0), x.size(), 2.5, True


class NoInputs(nn.Module):
    def forward(self):
        return torch.arange(4) * 2


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls = self.calls + 1
        return x + self.calls


class AddInPlace(nn.Module):
    def forward(self, x, y):
        return x.add_(1) * y


def doubled(x):
    return x * 2


CALLS = {
    "unused input": (Scaled(), (X, X[0], X + 1)),
    "constant input": (Scaled(), (X, X, X + 1, 2.5)),
    "keywords": (Scaled(), {"y": X + 1, "factor": -1.0, "x": X, "unused": X}),
    "arrays": (Scaled(), (X.numpy()[::-1], np.float32(1), X.numpy().astype(">f4"))),
    "nested": (Nested(), ((X, X + 1), {"y": X + 2, "x": X + 3})),
    "assorted outputs": (Assorted(), (X,)),
    "no inputs": (NoInputs(), ()),
    "bare tensor": (nn.Tanh(), X),
    "identity": (nn.Identity(), (X,)),
    "one tensor twice": (AddInPlace(), (X, X)),
    "input wants a gradient": (AddInPlace(), (X.clone().requires_grad_() * 2, X)),
    "bfloat16": (nn.Tanh(), (X.bfloat16(),)),
    "float64": (nn.Tanh(), (X.double(),)),
    "function": (doubled, (X,)),
}


@pytest.mark.parametrize("mode", ALL_MODES)
@pytest.mark.parametrize("name", CALLS)
def test_kinds_of_call(name, mode):
    passes(*CALLS[name], modes=[mode])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_modules_that_are_torchscript_already():
    for module in (
        torch.jit.script(small_network()),
        torch.jit.trace(small_network().eval(), X),
        torch.jit.script(doubled),
    ):
        passes(module, (X,), modes=["trace", "script"])


@pytest.mark.parametrize("shapes", ["static", "dynamic"])
def test_inputs_are_bound_by_name_when_export_drops_one(shapes):
    passes(lambda size, x, y: x * size.shape[0] - y, (X[:2], X, X + 1), modes=["export"], shapes=shapes)


@pytest.mark.parametrize("modes", [None, ["trace"], ["export"]])
def test_an_exported_program(modes):
    program = torch.export.export(small_network().eval(), (X,))
    assert passes(program, (X,), modes=modes).results[0].mode == (modes or ["export"])[0]


@pytest.mark.parametrize("mode", ["trace", "export"])
def test_local_things(mode):
    @dataclasses.dataclass
    class Output:
        hidden: torch.Tensor
        cache: object
        name: str = "text is no result"

    class Cache:
        def __init__(self, keys):
            self.keys, self.length, self.itself = keys, 3, self

    network = small_network().eval()
    passes(lambda x: Output(network(x), Cache(collections.OrderedDict(k=x * 2))), (X,), modes=[mode])
    wrong = only(lambda x: Output(x, Cache([x.sinh()])), (X,), modes=[mode])
    assert "output 'cache'['keys'][0]" in wrong.message


def test_attention_is_captured_as_users_capture_it():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    passes(layer, (X[None],), modes=["trace", "export"])


def test_complex_values():
    passes(lambda z: z * z, (torch.complex(X, -2 * X),), modes=["onnx"])
    passes(lambda x: torch.view_as_real(torch.fft.rfft(x)), (X,))


@pytest.mark.parametrize("mode", ["trace", "export"])
def test_a_converted_model_keeps_no_state(mode):
    passes(Counter(), (X,), modes=[mode])
    assert only(Counter(), (X,), [(X,)], modes=[mode]).message.startswith("With more_inputs[0]")


class UsesGlobal(nn.Module):
    def forward(self, x):
        return (x * SCALE).abs()


def test_globals_are_those_of_the_moment(monkeypatch):
    passes(UsesGlobal(), (X,))
    monkeypatch.setitem(globals(), "SCALE", 1e5)
    assert only(UsesGlobal(), (X,)).status == "wrong_value"


def test_the_caller_is_left_as_it_was():
    module, x = nn.Sequential(nn.ReLU(inplace=True), small_network(), Counter()), X.clone()
    before = copy.deepcopy(module.state_dict())
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()
    check(module, (x,), modes=ALL_MODES)
    check(lambda x: torch.rand_like(x) + random.random() + np.random.rand(), (x,))
    assert module.training and torch.equal(x, X)
    assert all(parameter.requires_grad for parameter in module.parameters())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(states[0], torch.get_rng_state()) and states[1] == random.getstate()
    assert (states[2] == np.random.get_state()[1]).all()


@pytest.mark.parametrize("first", [0, 1, 3])
def test_every_dimension_is_free(first):
    passes(lambda x: x.sum(0) + x.shape[0], (X[:first],), [(X,), (X[:1, :2],)], modes=["trace", "export"])


def test_a_shape_that_tracing_baked_in_is_caught_and_explained():
    result = only(lambda x: x * len(x), (X,), [(X[:2],)])
    assert result.status == "wrong_value"
    assert result.message.startswith("With more_inputs[0]")
    assert "already differs from eager in PyTorch" in str(result)


def test_a_count_of_outputs_that_tracing_baked_in():
    assert only(lambda x: [x[i] for i in range(len(x))], (X[:2],), [(X,)]).status == "wrong_structure"


@pytest.mark.parametrize(
    "function",
    [torch.empty_like, lambda x: x.new_empty(3).long(), lambda x: x + int.from_bytes(os.urandom(2))],
    ids=["empty", "empty integers", "the system's random"],
)
def test_where_eager_disagrees_with_itself_only_the_form_is_judged(function):
    result = only(lambda x: function(x), (X,))
    assert result.status == "pass"
    assert result.max_error == 0 or "Eager disagrees with itself" in str(result)


def test_one_random_output_excuses_no_other():
    result = only(lambda x: (torch.rand_like(x), x.sinh()), (X,))
    assert result.status == "wrong_value"
    assert result.message.startswith("output 1")


def test_a_module_that_cannot_run_in_float64_says_so():
    def float32_only(x):
        assert torch.get_default_dtype() == torch.float32
        return x.tanh()

    assert "does not run in float64" in str(passes(float32_only, (X,)))


def test_a_result_that_is_mostly_rounding_says_so():
    assert "Eager is itself far from float64 in output 0" in str(passes(lambda x: (x + 1e8) - 1e8, (X,)))


@pytest.mark.parametrize("precision", ["FP16", "BF16"])
def test_lower_precisions(precision):
    (result,) = passes(small_network(), (X,), precision=precision).results
    assert result.precision == precision or f"{precision} was asked for" in str(result)
    assert only(lambda x: x * len(x), (X,), [(X[:2],)], precision=precision).status == "wrong_value"


def test_fp32_is_pinned():
    assert passes(nn.Linear(512, 512), (torch.randn(8, 512),)).results[0].max_error < 1e-4


@pytest.mark.parametrize("device", ["AUTO", "AUTO:CPU", "HETERO:CPU"])
def test_two_devices_are_paired(device):
    report = passes(nn.Linear(512, 512), (torch.ones(8, 512),), devices=["cpu", device])
    (pair,) = report.pairs
    assert (pair.first, pair.second, pair.status) == ("trace on CPU", f"trace on {device}", Status.PASS)


@pytest.mark.parametrize(
    ("function", "status", "stage", "words"),
    [
        (lambda x: x[99], "error", "reference", "IndexError"),
        (lambda x: torch.fill(x, 3.0), "error", "capture", "full_like"),
        (lambda x: x.atan(), "unsupported", "convert", "atan"),
        (lambda x: None, "skipped", "reference", "returns no tensor"),
    ],
)
def test_what_goes_wrong_is_a_result(function, status, stage, words):
    report = check(function, (X,))
    assert (report.results[0].status, report.results[0].stage, report.ok) == (status, stage, False)
    with pytest.raises(CheckFailed, match=words):
        report.raise_for_status()


def nested(depth):
    return (nested(depth - 1),) if depth else X


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"module": 3}, TypeError, "nn.Module"),
        ({"module": nn.ReLU}, TypeError, "instance"),
        ({"module": lambda x, lock=threading.Lock(): x}, TypeError, "cannot be sent"),  # noqa: B008
        ({"inputs": "x"}, TypeError, "tuple or a dict"),
        ({"inputs": (np.array(["a"]),)}, TypeError, "convert"),
        ({"inputs": nested(100)}, ValueError, "nested more than 64"),
        ({"modes": ["trase"]}, ValueError, "Did you mean 'trace'"),
        ({"modes": []}, ValueError, "empty"),
        ({"devices": ["CPUU"]}, ValueError, "Did you mean 'CPU'"),
        ({"devices": ["HETERO:NOPE,CPU"]}, ValueError, "'NOPE' is not available"),
        ({"devices": [""]}, ValueError, "not available"),
        ({"precision": "FP8"}, ValueError, "FP32, FP16, BF16"),
        ({"shapes": "fixed"}, ValueError, "dynamic, static"),
        ({"rtol": -1}, ValueError, "rtol"),
        ({"atol": float("nan")}, ValueError, "atol"),
        ({"timeout": 0}, ValueError, "timeout"),
        ({"timeout": "1"}, TypeError, "timeout"),
        ({"more_inputs": X}, TypeError, "list of inputs"),
        ({"more_inputs": [(X, X)]}, ValueError, "holds"),
        ({"more_inputs": [(X.long(),)]}, ValueError, "int64"),
        ({"more_inputs": [(X[0],)]}, ValueError, "1-d"),
        ({"more_inputs": [(X[:1],)], "shapes": "static"}, ValueError, "dynamic"),
    ],
)
def test_wrong_arguments_raise(change, error, words):
    with pytest.raises(error, match=words):
        check(**{"module": F.relu, "inputs": (X,)} | change)


def test_checks_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        reports = pool.map(lambda n: check(lambda x: (x + n).abs(), (torch.tensor([0]),)), [1, 400, 2, 401])
    assert [report.ok for report in reports] == [True, False, True, False]


def test_what_the_module_prints_is_shown_once(capsys):
    passes(lambda x: print("inside") or x + 1, (X,))
    assert capsys.readouterr().out == "inside\n"
