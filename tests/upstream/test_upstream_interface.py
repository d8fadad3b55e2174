"""Each name and option of the interface, used as OpenVINO's test files use it."""

import ctypes
import threading

import numpy as np
import pytest
import torch
from openvino.frontend import FrontEndManager, OpConversionFailure
from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder
from torch import nn

from layer_tests import CheckFailed
from pytorch_layer_test_class import (
    PytorchLayerTest,
    SeededRandom,
    flattenize,
    flattenize_inputs,
    flattenize_outputs,
    get_params,
    skip_check,
    skip_if_export,
    skip_if_fx,
)

pytestmark = [pytest.mark.usefixtures("seen"), pytest.mark.filterwarnings("ignore:.*torch.jit")]
X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)


class Shifted(nn.Module):
    def __init__(self, by=0.0):
        super().__init__()
        self.by = by

    def forward(self, x):
        return torch.relu(x) + self.by


class Branching(nn.Module):
    def forward(self, x):
        return torch.sin(x) if bool(x.sum() > -1) else torch.cos(x)


class TestSignatures(PytorchLayerTest):
    def _prepare_input(self, rows=2):
        return (self.random.randn(rows, 3),)

    def test_with_ref_net(self, ie_device, precision, ir_version):
        self._test(Shifted(), None, "aten::relu", ie_device, precision, ir_version)
        self._test(Shifted(), None, None, ie_device, precision, ir_version, 60, False)
        self._test(Shifted(), None, "aten::relu", ie_device=ie_device, precision=precision, ir_version=ir_version)

    def test_without_ref_net(self, ie_device, precision, ir_version):
        self._test(Shifted(), "aten::relu", ie_device, precision, ir_version, kwargs_to_prepare_input={"rows": 5})
        self._test(Shifted(), None, ie_device, precision, "11", 60)
        self._test(model=Shifted(), kind=None, ie_device=ie_device, precision=precision, ir_version=ir_version)

    @pytest.mark.parametrize("arguments", [(None, "aten::tanh"), ("aten::tanh",), (["aten::relu", "aten::tanh"],)])
    def test_a_missing_kind_fails(self, arguments):
        with pytest.raises(AssertionError, match=r"aten::tanh is not in the captured graph, which has: .*aten::relu"):
            self._test(Shifted(), *arguments, "CPU", "FP32", 11, 60)

    def test_a_kind_may_be_in_a_branch(self):
        self._test(Branching(), ("aten::sin", "aten::cos", "prim::If"), "CPU", "FP32", 11)

    @pytest.mark.parametrize(
        ("arguments", "options", "error", "words"),
        [
            ((None, "CPU"), {}, TypeError, "missing a required argument"),
            ((None, "CPU", "FP23", 11), {}, ValueError, "unknown precision 'FP23'"),
            ((None, "CPY", "FP32", 11), {}, ValueError, "Did you mean 'CPU'"),
            ((None, "CPU", "FP32", 11), {"quantized_ops": True}, TypeError, "needs quant_size"),
            ((None, "CPU", "FP32", 11), {"infer_timeout": 0}, ValueError, "positive"),
        ],
    )
    def test_wrong_arguments_raise(self, arguments, options, error, words):
        with pytest.raises(error, match=words):
            self._test(Shifted(), *arguments, **options)


def test_inputs_must_be_defined():
    with pytest.raises(NotImplementedError, match="must define _prepare_input"):
        PytorchLayerTest()._test(Shifted(), None, "CPU", "FP32", 11)


@pytest.mark.parametrize("use_convert_model", [False, True])
def test_nested_inputs(layer_test, use_convert_model):
    class Pair(nn.Module):
        def forward(self, pair: tuple[torch.Tensor, torch.Tensor], x):
            return pair[0] - 2 * pair[1] + x

    class Named(nn.Module):
        def forward(self, named: dict[str, torch.Tensor]):
            return named["a"] - 2 * named["b"]

    options = {"trace_model": True, "use_convert_model": use_convert_model}
    assert layer_test(Pair(), (X, X * X), X + 1, **options).status == "pass"
    assert layer_test(Named(), {"a": X, "b": X * X}, **options).status == "pass"


def test_a_list_is_one_input(layer_test):
    class Reshape(nn.Module):
        def forward(self, x, shape: list[int]):
            return x.reshape(shape)

    assert layer_test(Reshape(), X, [3, 2], dynamic_shapes=False).status == "pass"


def test_nested_outputs_and_numbers(layer_test, seen):
    class Many(nn.Module):
        def forward(self, x):
            return x + 1, None, [x * 2, x * 3], x.size(0), (x.dim() > 1, None)

    assert (layer_test(Many(), X).status, seen.suspects) == ("pass", [])


def test_trace_model_traces(layer_test):
    result = layer_test(Branching(), X, trace_model=True)
    assert (result.mode, "aten::sin" in result.ops, "prim::If" in result.ops) == ("trace", True, False)


def test_freeze_model_folds_attributes(layer_test):
    assert "prim::GetAttr" not in layer_test(nn.Linear(3, 2), X).ops
    assert "prim::GetAttr" in layer_test(nn.Linear(3, 2), X, freeze_model=False).ops


@pytest.mark.parametrize("trace_model", [False, True])
@pytest.mark.parametrize(("dynamic_shapes", "shape"), [(True, "[?,?]"), (False, "[2,3]")])
def test_use_convert_model_and_dynamic_shapes(layer_test, trace_model, dynamic_shapes, shape):
    class Watching(PytorchLayerTest):
        def convert_via_mo(self, *arguments):
            scripted, model = super().convert_via_mo(*arguments)
            self.shape = str(model.input(0).partial_shape)
            return scripted, model

    harness = Watching()
    options = {"trace_model": trace_model, "dynamic_shapes": dynamic_shapes}
    layer_test(Shifted(), X, harness=harness, use_mo_convert=True, **options)
    assert not hasattr(harness, "shape")
    layer_test(Shifted(), X, harness=harness, use_convert_model=True, **options)
    assert harness.shape == shape


def test_a_conversion_of_the_tests_own(layer_test):
    class ByHand(PytorchLayerTest):
        def convert_directly_via_frontend(self, model, example_input, trace_model, dynamic_shapes, ov_inputs, freeze):
            decoder = TorchScriptPythonDecoder(torch.jit.trace(model, example_input))
            assert self._check_kind_exist(decoder.pt_module.graph, "aten::sin")
            frontends = FrontEndManager()
            frontend = frontends.load_by_framework("pytorch")
            converted = frontend.convert(frontend.load(decoder))
            return decoder.pt_module, self._resolve_input_shape_dtype(converted, ov_inputs, dynamic_shapes)

    assert "prim::If" not in layer_test(Branching(), X, harness=ByHand()).ops


def test_a_test_may_call_the_conversion_itself():
    scripted, model = PytorchLayerTest().convert_directly_via_frontend(Shifted(), [], False, True, [X], True)
    assert scripted(torch.tensor([-1.0, 1.0])).tolist() == [0, 1]
    assert (model.input(0).element_type.to_string(), str(model.input(0).partial_shape)) == ("f32", "[?,?]")


@pytest.mark.parametrize(
    ("by", "options", "passes"),
    [
        (5e-5, {}, True),
        (2e-4, {}, False),
        (2e-4, {"custom_eps": None}, False),
        (5e-3, {"custom_eps": 1e-2}, True),
        (5e-5, {"custom_eps": 1e-6}, False),
        (4e-2, {"precision": "FP16", "custom_eps": 1e-6}, True),
        (7e-2, {"precision": "FP16"}, False),
        (0.25, {"quantized_ops": True, "quant_size": np.array([0.1, 0.25])}, True),
        (0.26, {"quantized_ops": True, "quant_size": 0.25}, False),
        (0.25, {"quantized_ops": False, "quant_size": 0.25}, False),
    ],
)
def test_the_tolerance_is_upstreams(layer_test, converting_instead, by, options, passes):
    harness = converting_instead(Shifted(by))
    if passes:
        assert layer_test(Shifted(), X, harness=harness, **options).max_error == pytest.approx(by, rel=0.05)
    else:
        with pytest.raises(CheckFailed, match=r"(?s)wrong_value.*elements differ. Worst at .*TorchScript .*, OpenVINO"):
            layer_test(Shifted(), X, harness=harness, **options)


class Twice(nn.Module):
    def forward(self, x):
        return x.relu(), x


class AsDouble(nn.Module):
    def forward(self, x):
        return x.relu().double()


@pytest.mark.parametrize(
    ("wrong", "status"), [(Twice(), "wrong_structure"), (AsDouble(), "wrong_dtype"), (nn.Flatten(0), "wrong_shape")]
)
def test_count_dtype_and_shape_are_exact(layer_test, converting_instead, wrong, status):
    with pytest.raises(CheckFailed, match=status):
        layer_test(Shifted(), X, harness=converting_instead(wrong), custom_eps=1e30)


def test_skip_framework_compares_nothing(layer_test, converting_instead):
    harness = converting_instead(Shifted(5.0))
    harness.skip_framework = True
    result = layer_test(Shifted(), X, harness=harness)
    assert (result.status, "infer" in result.times) == ("skipped", True)


def test_the_group_size_reaches_openvino(layer_test):
    assert layer_test(nn.Linear(3, 2), X, dynamic_quantization_group_size=32).status == "pass"
    with pytest.raises(RuntimeError, match="DYNAMIC_QUANTIZATION_GROUP_SIZE"):
        layer_test(nn.Linear(3, 2), X, dynamic_quantization_group_size="many")


@pytest.mark.planted(atan="unsupported")
def test_an_exception_keeps_its_type(layer_test, seen):
    class Unknown(nn.Module):
        def forward(self, x):
            return x.atan()

    with pytest.raises(OpConversionFailure, match="atan") as raised:
        layer_test(Unknown(), X)
    assert "unsupported: script on CPU" in raised.value.__notes__[-1]
    assert seen.results[-1].stage == "convert"


@pytest.mark.parametrize("name", ["skip", "xfail", "fail"])
def test_a_conversion_may_end_the_test(layer_test, name):
    class Ending(PytorchLayerTest):
        def convert_directly_via_frontend(self, *arguments):
            getattr(pytest, name)("not this one")

    with pytest.raises(getattr(pytest, name).Exception, match="not this one"):
        layer_test(Shifted(), X, harness=Ending())


def raising():
    raise RuntimeError("not in eager")


@pytest.mark.parametrize("fault", [raising, lambda: ctypes.string_at(0)], ids=["error", "crash"])
def test_the_reference_is_torchscript(layer_test, seen, fault):
    class OnlyScripted(nn.Module):
        def forward(self, x):
            if not torch.jit.is_scripting():
                fault()
            return x + 1

    assert (layer_test(OnlyScripted(), X).status, seen.suspects) == ("pass", [])


def test_a_module_that_cannot_travel_runs_here_and_says_so(layer_test, seen):
    module = Shifted()
    module.lock = threading.Lock()
    assert layer_test(module, X, trace_model=True).status == "pass"
    assert "without isolation" in seen.notices[0]


def test_an_operator_that_only_this_process_knows(layer_test, seen):
    library = torch.library.Library("layer_tests_local", "FRAGMENT")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CompositeExplicitAutograd")

    class Local(nn.Module):
        def forward(self, x):
            return torch.ops.layer_tests_local.twice(x)

    with pytest.raises(OpConversionFailure, match="layer_tests_local::twice"):
        layer_test(Local(), X)
    assert "layer_tests_local::twice is registered only here" in seen.notices[0]


def test_seeded_random():
    first, second = PytorchLayerTest().random, PytorchLayerTest().random
    drawn = first.randn(2, 3)
    assert np.array_equal(drawn, np.random.default_rng(42).standard_normal((2, 3)).astype(np.float32))
    assert not np.array_equal(first.randn(2, 3), second.randn(2, 3))
    tensor = first.torch_randn(4)
    first.reset()
    assert np.array_equal(first.randn(2, 3), drawn)
    assert torch.equal(first.torch_randn(4), tensor)
    assert not np.array_equal(SeededRandom(7).randn(2, 3), drawn)
    assert isinstance(first.rng, np.random.Generator)
    values = np.arange(20)
    first.shuffle(values)
    assert list(values) != sorted(values) == list(range(20))


@pytest.mark.parametrize(
    ("draw", "dtype", "shape", "low", "high"),
    [
        (lambda r: r.randn(), "float32", (), -9, 9),
        (lambda r: r.randn(2, 3, dtype="int32"), "int32", (2, 3), -9, 9),
        (lambda r: r.rand((4, 5), dtype=np.float64), "float64", (4, 5), 0, 1),
        (lambda r: r.uniform(low=5, high=6, size=(9,)), "float32", (9,), 5, 6),
        (lambda r: r.randint(3, 5, [40]), "int64", (40,), 3, 4),
        (lambda r: r.randint(5, size=40, dtype=np.float32), "float32", (40,), 0, 4),
        (lambda r: r.choice(10, 5), "int64", (5,), 0, 9),
        (lambda r: r.random_bool(2, 3), "bool", (2, 3), 0, 1),
        (lambda r: r.torch_rand(2, 3), "torch.float32", (2, 3), 0, 1),
        (lambda r: r.torch_randn(2, dtype=torch.float16), "torch.float16", (2,), -9, 9),
        (lambda r: r.torch_randint(2, 4, [30, 1], dtype=torch.int32), "torch.int32", (30, 1), 2, 3),
    ],
)
def test_seeded_random_draws(draw, dtype, shape, low, high):
    values = draw(SeededRandom())
    assert (str(values.dtype), tuple(values.shape)) == (dtype, shape)
    assert low <= values.min() <= values.max() <= high


@pytest.mark.parametrize(
    ("mode", "export", "fx"), [("", False, False), ("EXPORT", True, False), ("TORCHFX", False, True)]
)
def test_skips_follow_the_mode(monkeypatch, mode, export, fx):
    monkeypatch.setenv("PYTORCH_TRACING_MODE", mode)
    assert (PytorchLayerTest.use_torch_export(), PytorchLayerTest.use_torch_compile_backend()) == (export, fx)
    for skip, skipped in ((skip_if_export, export), (skip_if_fx, fx), (skip_check, export or fx)):
        parameter = skip(1, "two", reason="why")
        (mark,) = parameter.marks
        assert (parameter.values, mark.args, mark.kwargs) == ((1, "two"), (skipped,), {"reason": "why"})


def test_get_params(monkeypatch):
    assert get_params() == [("CPU", "FP32")]
    monkeypatch.setenv("TEST_DEVICE", "CPU;GPU")
    assert get_params(precision=["FP16"]) == [("CPU", "FP16"), ("GPU", "FP16")]


def test_flattenize():
    nested = (1, None, (2, {"a": 3, "b": None}), [4, (5,)])
    assert flattenize_outputs(nested) == [1, 2, 3, 4, 5]
    assert flattenize_inputs(nested) == [1, 2, 3, [4, (5,)]]
    assert flattenize(nested, [list]) == [1, (2, {"a": 3, "b": None}), 4, (5,)]
