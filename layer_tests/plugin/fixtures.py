"""The fixtures of a layer test, and their parameters."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from layer_tests.plugin import ownership, settings

if TYPE_CHECKING:
    from layer_tests.results.result import Report

_CUDA = "CUDA"


def ie_device(request: pytest.FixtureRequest) -> str:
    """Each device of --layer-device."""
    return str(getattr(request, "param", None) or settings.devices(request.config)[0])


def precision(request: pytest.FixtureRequest) -> str:
    """Each precision of --layer-precision."""
    return str(getattr(request, "param", None) or settings.precisions(request.config)[0])


def layer_mode(request: pytest.FixtureRequest) -> str:
    """Each capture mode of the layer_modes marker and --layer-mode."""
    return str(getattr(request, "param", "trace"))


def ir_version() -> int:
    """The version of OpenVINO's model format."""
    return 11


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """Runs as this plugin loads. These names are common, and a fixture hides that of any plugin loaded before."""
    offered, taken = ModuleType(f"{__name__}.offered"), ownership.fixtures_of_plugins(pluginmanager)
    for function in (ie_device, precision, layer_mode, ir_version):
        if function.__name__ not in taken:
            setattr(offered, function.__name__, pytest.fixture(function))
    pluginmanager.register(offered)


@pytest.fixture
def _layer_shapes(request: pytest.FixtureRequest) -> str:
    return str(getattr(request, "param", "dynamic"))


@pytest.fixture
def assert_matches_eager(
    request: pytest.FixtureRequest, ie_device: str, precision: str, layer_mode: str, _layer_shapes: str
) -> "Callable[..., Report]":
    """`assert_matches_eager(module, *inputs, op=None, kernel=None, **options_of_check)`.

    `op`, such as "aten::celu", must be in the captured graph. `kernel`, such as "celu", must have run on CUDA.
    """
    from layer_tests.plugin.verdict import require, settle

    def assert_matches_eager(
        module: Any, *inputs: Any, op: str | list[str] | None = None, kernel: str | None = None, **options: Any
    ) -> "Report":
        __tracebackhide__ = True
        # One tuple or dict is the inputs of `check`.
        given = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], tuple | Mapping) else inputs
        defaults = {
            "modes": [layer_mode],
            "devices": [ie_device, *_riding_along(request)],
            "precision": _meant(precision, request.config),
            "timeout": request.config.option.layer_timeout,
        }
        run = _check_each_shape if _layer_shapes == "static" and "shapes" not in options else _check
        report = require(run(module, given, **defaults | options), op, kernel)
        settle(request.node, report)
        return report

    return assert_matches_eager


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # pytest has no public way to ask whose fixture a name means, or whether a conftest has parametrised it.
    taken = metafunc._calls[0].params if metafunc._calls else {}
    ours = {name for name in metafunc.fixturenames if ownership.is_ours(metafunc._arg2fixturedefs, name)}
    for name, values in (("ie_device", _devices), ("precision", _precisions), ("layer_mode", _modes)):
        if name in ours and name not in taken:
            try:
                metafunc.parametrize(name, values(metafunc), indirect=True)
            except ValueError as error:
                settings.refuse(metafunc.config, str(error))
    if "_layer_shapes" in ours and (shapes := settings.shapes(metafunc.config)) != ["dynamic"]:
        metafunc.parametrize("_layer_shapes", shapes, indirect=True)


def _meant(precision: object, config: pytest.Config) -> str:
    """A project's own `precision` may be anything, such as a tolerance."""
    if isinstance(precision, str) and (precision == "DEFAULT" or precision.strip().upper().startswith(("FP", "BF"))):
        return precision
    first, *others = settings.precisions(config)
    if others:
        raise ValueError("the fixture `precision` is this project's own, so run one --layer-precision at a time")
    return first


def _check(module: Any, inputs: Any, more_inputs: Any = (), other_inputs: bool = False, **options: Any) -> "Report":
    """`check`, but a layer test asks only about defects, and judges the run at its own precision."""
    from layer_tests.check.arguments import request_of
    from layer_tests.check.batch import Questions
    from layer_tests.check.checking import checked

    request = request_of(module, inputs, more_inputs, other_inputs=other_inputs, **options)
    return checked(request.data, request.options, Questions(other_inputs, loss=False)).report


def _check_each_shape(module: Any, inputs: Any, more_inputs: Any = (), **options: Any) -> "Report":
    """A static model takes one shape, so inputs of another get a model of their own."""
    from layer_tests.inputs.workload import Workload
    from layer_tests.results.result import Report

    groups: dict[object, list[Any]] = {}
    for given, call in zip([inputs, *more_inputs], Workload.of(module, inputs, more_inputs).calls, strict=True):
        groups.setdefault(tuple(tensor.shape for tensor in call.tensors), []).append(given)
    reports = [_check(module, first, more, shapes="static", **options) for first, *more in groups.values()]
    return Report(sum((each.results for each in reports), ()), sum((each.pairs for each in reports), ()))


def _devices(metafunc: pytest.Metafunc) -> list[str]:
    names = settings.devices(metafunc.config)
    others = [name for name in names if name != _CUDA]
    # CUDA joins the test of each OpenVINO device, so that the two are compared.
    return others if others and "assert_matches_eager" in metafunc.fixturenames else names


def _precisions(metafunc: pytest.Metafunc) -> list[str]:
    return settings.precisions(metafunc.config)


def _modes(metafunc: pytest.Metafunc) -> list[Any]:
    from layer_tests.options import MODES
    from layer_tests.support.names import choose

    asked, marker = settings.modes(metafunc.config), metafunc.definition.get_closest_marker("layer_modes")
    if marker is None:
        return asked or ["trace"]
    own = [choose(mode, MODES, "mode") for mode in marker.args]
    reason = f"this test runs only in: {', '.join(own)}"
    chosen = [mode for mode in own if mode in (asked or own)]
    return chosen or [pytest.param(asked[0] if asked else "trace", marks=pytest.mark.skip(reason=reason))]


def _riding_along(request: pytest.FixtureRequest) -> list[str]:
    if _CUDA in settings.devices(request.config):
        return [_CUDA]
    if not request.node.get_closest_marker("layer_cuda") or request.config.option.layer_no_cuda:
        return []
    from layer_tests.engine.devices import cuda_obstacle

    if obstacle := cuda_obstacle():
        request.node.user_properties.append(("layer_notice", f"CUDA was not tested: {obstacle}"))
        return []
    return [_CUDA]
