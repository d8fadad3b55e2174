"""A worker's successor can import slow modules while the worker is at work."""

import importlib
import os
import sys

import psutil
import pytest

from layer_tests.engine.worker import Worker


@pytest.fixture
def worker(tmp_path, monkeypatch):
    (tmp_path / "slow_package").mkdir()
    (tmp_path / "slow_package" / "__init__.py").write_text("import time\ntime.sleep(1.5)\nVERSION = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield (worker := Worker())
    worker.close()
    sys.modules.pop("slow_package", None)


def has_it():
    return "slow_package" in sys.modules


def test_each_successor_has_the_imports_and_their_time_is_no_hang(worker):
    assert not worker.run(has_it, timeout=60).value
    with worker.standing_by(["slow_package"]):
        assert worker.run(os.abort, timeout=60, confirm_crash=False).failure
        assert worker.run(has_it, timeout=1).value
    found = []
    for _ in range(2):
        worker.restart()
        found.append(worker.run(has_it, timeout=60).value)
    assert found == [True, False]


def test_a_successor_with_an_outdated_package_is_not_used(worker, tmp_path):
    package = importlib.import_module("slow_package")
    with worker.standing_by(["slow_package"]):
        assert worker.run(lambda: package.VERSION, timeout=60).value == 1
    (tmp_path / "slow_package" / "__init__.py").write_text("VERSION = 2\n")
    importlib.reload(package)
    worker.restart()
    assert worker.run(lambda: package.VERSION, timeout=60).value == 2


def test_closing_ends_the_successor_too(worker):
    before = set(psutil.Process().children(recursive=True))
    with worker.standing_by(["json"]):
        worker.run(int, timeout=60)
    worker.close()
    assert set(psutil.Process().children(recursive=True)) <= before
