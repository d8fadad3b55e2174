import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def _checkout_in_subprocesses(monkeypatch):
    """A pytest or a Python that a test starts finds the package and its plugin, installed or not."""
    monkeypatch.setenv("PYTEST_PLUGINS", "layer_tests.plugin")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep if os.environ.get("PYTHONPATH") else None)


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
