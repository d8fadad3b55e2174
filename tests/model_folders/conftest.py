import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

PACKAGES = Path(sys.prefix, "optimum")


@pytest.fixture(scope="session")
def with_optimum():
    """Runs Python with optimum-intel's own pins."""
    assert PACKAGES.is_dir(), "install optimum-intel as tests/saved_model/optimum.txt says"

    def run(*arguments):
        path = os.pathsep.join([str(PACKAGES), os.environ.get("PYTHONPATH", "")])
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)

    return run


@pytest.fixture(scope="session")
def exported(tmp_path_factory, with_optimum):
    """From a name in export.py to the model's folder and that of its export. The processes of a run share them."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "exports"
    folder.mkdir(exist_ok=True)

    def export(name):
        with FileLock(folder / f"{name}.lock"):
            if not (folder / f"{name}-ov").exists():
                done = with_optimum(Path(__file__).with_name("export.py"), folder, name)
                assert done.returncode == 0, done.stderr
        return folder / name, folder / f"{name}-ov"

    return export
