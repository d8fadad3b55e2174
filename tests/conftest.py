import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import planted
from tests.defects.mended import CHANGED, MENDED

ROOT = Path(__file__).parents[1]
# Now, because the worker's supervisor starts only once. Any Python that a test starts finds the package too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), planted.FOLDER, os.environ.get("PYTHONPATH")]))


def pytest_configure(config):
    config.addinivalue_line("markers", "planted(**faults): OpenVINO has these faults; see tests/planted")


def _plant_for(item):
    marks = reversed(list(item.iter_markers("planted"))) if item else ()
    planted.plant(**{name: fault for mark in marks for name, fault in mark.kwargs.items()})


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    _plant_for(item)


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(nextitem):
    """The next test may lie outside this folder. If it has the same faults, the worker stays warm."""
    _plant_for(nextitem)


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("skipped", ()):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason.startswith((MENDED, CHANGED)):
            terminalreporter.line(f"{reason} in {report.nodeid}")


@pytest.fixture(autouse=True)
def _checkout_in_subprocesses(monkeypatch):
    """A pytest that a test starts finds the plugin, installed or not."""
    monkeypatch.setenv("PYTEST_PLUGINS", "layer_tests.plugin")


@pytest.fixture(scope="session")
def _imported():
    """pytester forgets what is imported during a test, and torch cannot be imported twice."""
    import layer_tests.check.checking
    import layer_tests.plugin.verdict
    import layer_tests.results.results_file  # noqa: F401


@pytest.fixture
def run_pytest(_imported, pytester, monkeypatch):
    """In this process, whose torch and worker are warm."""
    for name in ("TEST_DEVICE", "TEST_PRECISION"):
        monkeypatch.delenv(name, raising=False)
    pytester.syspathinsert()
    # That plugin ends each run with several collections of garbage, which take seconds once torch is loaded.
    fixed = ("-p", "layer_tests.plugin", "-p", "no:unraisableexception", "--import-mode=importlib")
    return lambda *arguments: pytester.runpytest(*arguments, *fixed)


@pytest.fixture(scope="session")
def _spoiled_package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spoiled")
    shutil.copytree(ROOT / "custom_ops", folder / "custom_ops", ignore=shutil.ignore_patterns("__pycache__"))
    functors = folder / "custom_ops" / "csrc" / "functors.h"
    right = "return x < 0 ? negative : x;"
    assert functors.read_text().count(right) == 1
    functors.write_text(functors.read_text().replace(right, "return x < 0 ? 1.01f * negative : x;"))
    return folder


@pytest.fixture
def spoiled_kernels(_spoiled_package, _checkout_in_subprocesses):
    """The CUDA device uses a copy of custom_ops whose float32 celu is 1% off below zero."""
    from layer_tests.engine import worker

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(_spoiled_package)
        patch.setenv("PYTHONPATH", str(_spoiled_package), prepend=os.pathsep)
        worker.shared.restart()
        yield
    worker.shared.restart()


@pytest.fixture(scope="session")
def with_optimum():
    """Runs Python with optimum-intel's own pins."""
    packages = Path(sys.prefix, "optimum")
    assert packages.is_dir(), "install optimum-intel as tests/saved_model/optimum.txt says"

    def run(*arguments):
        path = os.pathsep.join([str(packages), os.environ.get("PYTHONPATH", "")])
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)

    return run
