"""What a test file sees. A conftest imports this before the worker can start, so torch is imported only on use."""

import functools
import itertools
import os
from collections.abc import Sequence
from typing import Any

import pytest

from layer_tests.upstream import reporting
from layer_tests.upstream.seeding import SeededRandom


class PytorchLayerTest:
    skip_framework = False
    """Convert and infer, but compare nothing."""

    @functools.cached_property
    def random(self) -> SeededRandom:
        return SeededRandom()

    @staticmethod
    def use_torch_export() -> bool:
        return os.environ.get(reporting.MODE_VARIABLE, "").strip().upper() == "EXPORT"

    @staticmethod
    def use_torch_compile_backend() -> bool:
        return os.environ.get(reporting.MODE_VARIABLE, "").strip().upper() == "TORCHFX"

    def _prepare_input(self, *args: Any, **kwargs: Any) -> Sequence[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define _prepare_input, which returns the model's inputs")

    def _test(self, *args: Any, **kwargs: Any) -> None:
        """`_test(model, [ref_net,] kind, ie_device, precision, ir_version, infer_timeout=60, dynamic_shapes=True, …)`

        docs/reference/upstream.md lists the options.
        """
        __tracebackhide__ = True
        from layer_tests.engine import worker

        worker.shared.start()
        from layer_tests.upstream import arguments, runner

        # The test travels to the worker only if it has to: its class holds every parameter of every test.
        own = all(getattr(getattr(self, name), "__func__", None) is method for name, method in _CONVERSIONS.items())
        runner.run(self, arguments.read(self, PytorchLayerTest() if own else self, args, kwargs))

    def convert_directly_via_frontend(
        self,
        model: Any,
        example_input: Sequence[Any],
        trace_model: bool,
        dynamic_shapes: bool,
        ov_inputs: list[Any],
        freeze_model: bool,
    ) -> tuple[Any, Any]:
        """The TorchScript module and the OpenVINO model."""
        from layer_tests.upstream import conversion

        scripted, converted = conversion.by_frontend(model, example_input, trace_model, freeze_model)
        self._resolve_input_shape_dtype(converted, ov_inputs, dynamic_shapes)
        return scripted, converted

    def convert_via_mo(
        self,
        model: Any,
        example_input: Sequence[Any],
        trace_model: bool,
        dynamic_shapes: bool,
        ov_inputs: list[Any],
        freeze_model: bool,
    ) -> tuple[Any, Any]:
        """The same, by `openvino.convert_model`."""
        from layer_tests.upstream import conversion

        shapes = None if dynamic_shapes else [conversion.as_array(each).shape for each in ov_inputs]
        scripted, converted = conversion.by_convert_model(model, example_input, trace_model, freeze_model, shapes)
        self._resolve_input_shape_dtype(converted, ov_inputs, dynamic_shapes)
        return scripted, converted

    def _resolve_input_shape_dtype(self, om: Any, ov_inputs: list[Any], dynamic_shapes: Any) -> Any:
        """Gives the model's inputs the types and the ranks or shapes of `ov_inputs`, which become arrays."""
        from layer_tests.upstream import conversion

        ov_inputs[:] = map(conversion.as_array, ov_inputs)
        conversion.describe_inputs(om, ov_inputs, bool(dynamic_shapes))
        return om

    @staticmethod
    def _check_kind_exist(graph: Any, kind: str) -> bool:
        from layer_tests.engine.capture.trace import script_ops

        return kind in script_ops(graph)


_CONVERSIONS = {
    name: getattr(PytorchLayerTest, name)
    for name in ("convert_directly_via_frontend", "convert_via_mo", "_resolve_input_shape_dtype")
}


def get_params(ie_device: Sequence[str] | None = None, precision: Sequence[str] | None = None) -> list[tuple[str, str]]:
    """Each pair of device and precision. Upstream's conftest takes these arguments' names for the fixtures'."""
    return list(
        itertools.product(ie_device or reporting.current.devices(), precision or reporting.current.precisions())
    )


def skip_if_export(*values: Any, reason: str = "not for torch.export") -> Any:
    return _skipped(values, PytorchLayerTest.use_torch_export(), reason)


def skip_if_fx(*values: Any, reason: str = "not for torch.compile") -> Any:
    return _skipped(values, PytorchLayerTest.use_torch_compile_backend(), reason)


def skip_check(*values: Any, reason: str = "only for TorchScript") -> Any:
    return _skipped(values, PytorchLayerTest.use_torch_export() or PytorchLayerTest.use_torch_compile_backend(), reason)


def _skipped(values: tuple[Any, ...], condition: bool, reason: str) -> Any:
    return pytest.param(*values, marks=pytest.mark.skipif(condition, reason=reason))
