"""The options and markers, and the usage errors that come of them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from layer_tests.campaign.axes import chosen, device_names
from layer_tests.plugin.ownership import is_layer_test
from layer_tests.support.errors import WorkerUnavailable

if TYPE_CHECKING:
    from layer_tests.results.known_failures import Entry

KNOWN_FAILURES_NAME = "known_failures.toml"
_TIMEOUT = 60
_MARKERS = (
    "precommit: a quick layer test, for every commit",
    "nightly: a layer test of the nightly run",
    "layer_modes(*modes): the capture modes that this layer test runs in",
    "layer_cuda: also run this layer test on the kernels of custom_ops, where there is a GPU",
)
_ENTRIES = pytest.StashKey[dict[Path, "tuple[Entry, ...]"]]()
_USAGE_ERROR = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("layer-tests", "PyTorch modules against OpenVINO and CUDA kernels")
    for name, value, text in (
        ("device", "NAME", "an OpenVINO device, CUDA or ORT (default: $TEST_DEVICE, or CPU)"),
        ("precision", "NAME", "FP32, FP16 or BF16 (default: $TEST_PRECISION, or FP32)"),
        ("mode", "NAME", "trace, script, export or onnx (default: each test's layer_modes marker, or trace)"),
        ("known-failures", "FILE", f"what is known to be broken, beside any {KNOWN_FAILURES_NAME} next to a test"),
    ):
        group.addoption(f"--layer-{name}", action="append", default=[], metavar=value, help=f"{text}; repeatable")
    group.addoption(
        "--layer-timeout", type=float, default=_TIMEOUT, metavar="SECONDS", help=f"for each stage (default: {_TIMEOUT})"
    )
    group.addoption("--layer-no-cuda", action="store_true", help="do not add CUDA to tests that are marked layer_cuda")


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    if hasattr(config, "workerinput"):
        return
    try:
        if not config.option.layer_timeout > 0:
            raise ValueError(f"--layer-timeout must be positive, not {config.option.layer_timeout:g}")
        if config.option.layer_precision:
            precisions(config)
        if config.option.layer_mode:
            modes(config)
        if config.option.layer_shapes:
            shapes(config)
        if config.option.layer_known_failures:
            known_failures(config, None)
        if config.option.layer_device:
            _require_devices(config)
    except (ValueError, WorkerUnavailable) as error:
        raise pytest.UsageError(str(error)) from None


def devices(config: pytest.Config) -> list[str]:
    return device_names(config.option.layer_device or [os.environ.get("TEST_DEVICE", "")])


def precisions(config: pytest.Config) -> list[str]:
    from layer_tests.options import PRECISIONS

    texts = config.option.layer_precision or [os.environ.get("TEST_PRECISION", "")]
    return chosen(texts, PRECISIONS, "precision") or ["FP32"]


def modes(config: pytest.Config) -> list[str]:
    """Those that were asked for, if any."""
    from layer_tests.options import MODES

    return chosen(config.option.layer_mode, MODES, "mode")


def shapes(config: pytest.Config) -> list[str]:
    from layer_tests.options import SHAPES

    return chosen(config.option.layer_shapes, SHAPES, "value of shapes") or ["dynamic"]


def known_failures(config: pytest.Config, folder: Path | None) -> "list[Entry]":
    """The entries of the command line's files, and of the one in a test's folder."""
    from layer_tests.results.known_failures import load

    loaded = config.stash.setdefault(_ENTRIES, {})
    given = [config.invocation_params.dir / name for name in config.option.layer_known_failures]
    beside = [folder / KNOWN_FAILURES_NAME] if folder else []
    for path in given + beside:
        if path not in loaded:
            loaded[path] = load(path) if path in given or path.exists() else ()
    return [entry for path in given + beside for entry in loaded[path]]


def rerun_options(config: pytest.Config) -> list[str]:
    """What a command needs in order to have the same test ids and verdicts."""
    named = {
        "device": devices(config) if devices(config) != ["CPU"] else [],
        "precision": precisions(config) if precisions(config) != ["FP32"] else [],
        "mode": modes(config),
        **{name: getattr(config.option, f"layer_{name}") for name in ("op", "dtype", "shapes", "inputs")},
        "known-failures": config.option.layer_known_failures,
        "judge": ["full"] if config.option.layer_judge == "full" else [],
        "seed": [config.option.layer_seed] if config.option.layer_seed else [],
        "timeout": [f"{config.option.layer_timeout:g}"] if config.option.layer_timeout != _TIMEOUT else [],
    }
    flags = ["--layer-no-cuda"] if config.option.layer_no_cuda else []
    return [*(f"--layer-{name}={value}" for name, values in named.items() for value in values), *flags]


def refuse(config: pytest.Config, message: str) -> None:
    """A usage error that is found while collecting. It ends the run before any test, under xdist too."""
    config.stash.setdefault(_USAGE_ERROR, message)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # TEST_DEVICE is a common name, so it is checked only once there are layer tests.
    if ours := list(filter(is_layer_test, items)):
        try:
            for folder in sorted({item.path.parent for item in ours}):
                known_failures(config, folder)
            if not config.option.layer_device and any(map(_takes_our_device, ours)):
                _require_devices(config)
        except (ValueError, WorkerUnavailable) as error:
            refuse(config, str(error))
    if message := config.stash.get(_USAGE_ERROR, ""):
        if not hasattr(config, "workeroutput"):
            raise pytest.UsageError(message)
        config.workeroutput["layer_usage_error"] = message
        items.clear()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    if message := getattr(node, "workeroutput", {}).get("layer_usage_error"):
        refuse(node.config, message)


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Any:
    try:
        return (yield)
    finally:
        if not hasattr(session.config, "workerinput") and (message := session.config.stash.get(_USAGE_ERROR, "")):
            raise pytest.UsageError(message)


def pytest_exception_interact(node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any]) -> None:
    """Without a worker no test can run, and exit 1 would say that outputs differ."""
    if call.excinfo and isinstance(call.excinfo.value, WorkerUnavailable):
        refuse(node.config, message := str(call.excinfo.value))
        getattr(node.config, "workeroutput", {})["layer_usage_error"] = message
        node.session.shouldstop = message


def _takes_our_device(item: pytest.Item) -> bool:
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    return str(parameters.get("ie_device", "CPU")).upper() in devices(item.config) and "ie_device" in parameters


def _require_devices(config: pytest.Config) -> None:
    if devices(config) != ["CPU"]:
        from layer_tests.engine.devices import resolve

        resolve(devices(config))
