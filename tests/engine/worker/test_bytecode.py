"""Where Python has no bytecode and may write none, the workers get some in a temporary folder."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux's supervisor is given the folder")

PROGRAM = """
import importlib, os, pathlib, sys, time, types
# Some modules name a file that does not exist, as torch.ops does.
sys.modules.update({f"made_up_{n}": types.SimpleNamespace(__file__="none.py") for n in range(16)})
import package, torch
from layer_tests.engine import worker

torch.__cached__ = "none.pyc"
cached = worker.run(lambda: package.__cached__, timeout=60).value
assert cached.startswith(os.environ["TMPDIR"])
while not os.path.exists(cached):
    time.sleep(0.05)

# An edit that keeps the size and the time.
source = pathlib.Path(package.__file__)
before = source.stat()
source.write_text("VERSION = 2")
os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
importlib.reload(package)
print(worker.run(lambda: package.VERSION, timeout=60).value)
"""


def test_no_edit_is_missed_and_nothing_is_left(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "__init__.py").write_text("VERSION = 1")
    environment = os.environ | {"TMPDIR": str(temporary), "LAYER_TESTS_START_METHOD": "fork"}
    command = [sys.executable, "-B", "-c", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stdout) == (0, "2\n"), done.stderr
    assert not [*temporary.glob("layer-tests-*"), *tmp_path.rglob("*.pyc")]
