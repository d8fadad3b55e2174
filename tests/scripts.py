"""Running a script that the product wrote."""

import runpy
import subprocess
import sys

from layer_tests.engine import worker


def _written(script, folder):
    (folder / "script.py").write_text(script, encoding="utf-8")
    return str(folder / "script.py")


def _run_as_main(path):
    runpy.run_path(path, run_name="__main__")


def run_in_worker(script, folder):
    """Its outcome, with no `failure` if it passes. The worker has its imports already, which saves seconds."""
    return worker.run(_run_as_main, _written(script, folder), timeout=300)


def run_alone(script, folder):
    """In a new Python, as a user would run it."""
    command = [sys.executable, _written(script, folder)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
