import os
from pathlib import Path

import pytest
from filelock import FileLock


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
