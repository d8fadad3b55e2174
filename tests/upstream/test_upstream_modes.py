"""PYTORCH_TRACING_MODE=EXPORT and TORCHFX."""

import numpy as np
import pytest
import torch
from torch import nn

from layer_tests import CheckFailed
from pytorch_layer_test_class import PytorchLayerTest

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)


class Sine(nn.Module):
    def forward(self, x):
        return torch.sin(x) + 1


class OtherWhenCompiled(nn.Module):
    def __init__(self, by):
        super().__init__()
        self.by = by

    def forward(self, x):
        return x * 1e-5 + (self.by if torch.compiler.is_compiling() else 0)


@pytest.fixture
def export(monkeypatch):
    monkeypatch.setenv("PYTORCH_TRACING_MODE", "EXPORT")


@pytest.fixture
def torchfx(monkeypatch):
    monkeypatch.setenv("PYTORCH_TRACING_MODE", "TORCHFX")


@pytest.mark.usefixtures("export")
class TestExport:
    @pytest.mark.parametrize(
        "options", [{"kind": "aten::sin"}, {"kind": "aten::tanh", "fx_kind": ["aten.sin", "aten.add.Tensor"]}]
    )
    def test_kinds(self, layer_test, options):
        assert layer_test(Sine(), X, **options).mode == "export"

    @pytest.mark.parametrize("options", [{"kind": "aten::si"}, {"kind": "aten::sin", "fx_kind": "aten.si"}])
    def test_a_missing_kind_fails(self, layer_test, options):
        with pytest.raises(CheckFailed, match=r"aten\.si is not in the captured graph, which has: aten\.sin\.default"):
            layer_test(Sine(), X, **options)

    def test_an_old_file_may_name_torchscripts_operations(self, seen):
        class Rows(nn.Module):
            def forward(self, x):
                return x * len(x)

        harness = PytorchLayerTest()
        harness._prepare_input = lambda: (X,)
        harness._test(Rows(), None, ["aten::len", "prim::Constant"], "CPU", "FP32", 11)
        with pytest.raises(CheckFailed, match=r"aten\.tanh is not in"):
            harness._test(Rows(), None, "aten::tanh", "CPU", "FP32", 11)

    def test_an_input_that_the_graph_does_not_read(self, layer_test):
        class Second(nn.Module):
            def forward(self, x, y):
                return y + x.shape[0]

        assert layer_test(Second(), X, X * X).status == "pass"

    def test_dynamic_shapes_for_export(self, layer_test):
        class Rows(nn.Module):
            def forward(self, x):
                return x * x.shape[0]

        free = {"x": {0: torch.export.Dim("rows")}}
        assert "aten.sym_size.int" not in layer_test(Rows(), X).ops
        assert "aten.sym_size.int" in layer_test(Rows(), X, dynamic_shapes_for_export=free).ops


@pytest.mark.parametrize("mode", ["export", "torchfx"])
def test_both_judges_look(request, layer_test, seen, mode):
    request.getfixturevalue(mode)
    assert layer_test(OtherWhenCompiled(2e-5), X).status == "pass"
    assert "wrong_value" in seen.suspects[0]
    with pytest.raises(CheckFailed, match="wrong_value"):
        layer_test(OtherWhenCompiled(1e-3), X)


@pytest.mark.usefixtures("torchfx")
class TestCompile:
    @pytest.mark.parametrize("options", [{}, {"aot_autograd": True}, {"dynamic": True}])
    def test_openvino_runs(self, layer_test, seen, options):
        result = layer_test(Sine(), X, **options)
        assert (result.mode, "infer" in result.times, seen.suspects) == ("compile", True, [])

    def test_an_input_changed_in_place(self, layer_test, seen):
        class InPlace(nn.Module):
            def forward(self, x):
                return x.add_(1) * 2

        assert layer_test(InPlace(), X).status == "pass"

    @pytest.mark.planted(atan="unsupported")
    def test_an_operation_left_to_pytorch_is_reported(self, layer_test, seen):
        class Partly(nn.Module):
            def forward(self, x):
                return x.atan() + 1

        layer_test(Partly(), X)
        assert "fell back to eager PyTorch: OpenVINO's back end does not take aten.atan" in seen.suspects[0]
        seen.full_judge = True
        with pytest.raises(CheckFailed, match="fell back to eager"):
            layer_test(Partly(), X)

    def test_a_failed_compilation_is_reported(self, layer_test, seen):
        layer_test(Sine(), X, dynamic_quantization_group_size="many")
        assert "fell back to eager PyTorch: RuntimeError" in seen.suspects[0]

    def test_a_graph_that_was_never_captured_is_reported(self, layer_test, seen):
        class Opaque(nn.Module):
            def forward(self, x):
                return torch.compiler.disable(torch.sin)(x)

        layer_test(Opaque(), X)
        assert "no part of the graph reached OpenVINO" in seen.suspects[0]
