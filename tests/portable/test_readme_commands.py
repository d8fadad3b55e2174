"""The README's examples as they are written, in a folder whose name has a space and is not in Latin letters."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.planted(softplus="ignores_arguments")]
ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")
COMMANDS = [line.split() for line in re.findall(r"^layer-tests (.*?) *(?:#.*)?$", README, re.MULTILINE)]


@pytest.fixture
def python(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    shutil.copytree(ROOT / "examples", (folder := tmp_path / "мои модели") / "examples", copy_function=shutil.copyfile)

    def run(*arguments, code):
        done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True)
        print(said := (done.stdout + done.stderr).decode(errors="replace"))
        assert done.returncode in code
        return said

    run.folder = folder
    return run


def commands(*names):
    return [["-m", "layer_tests", *words] for words in COMMANDS if words[0] in names]


def test_in_python(python):
    said = python("-c", re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], code=[0])
    assert "wrong_value: trace on CPU" in said and "aten.softplus.default in 1" in said
    assert (python.folder / "model.bin").stat().st_size


def test_a_model_is_compared_located_and_fixed(python):
    compare, locate, fix, compare_fixed, *_ = commands("compare", "locate", "fix")
    assert "wrong_value" in python(*compare, code=[1])
    # With its whole path, and so on Windows with its drive.
    locate[3] = str(python.folder / locate[3])
    said = python(*locate, "--html=page.html", "--json=found.json", "--reproducer=my bugs", code=[1])
    assert re.search(r"keyword_spotter\.py:\d+", said)
    assert "keyword_spotter.py" in (python.folder / "page.html").read_text(encoding="utf-8")
    assert json.loads((python.folder / "found.json").read_bytes())["ok"] is False
    assert "AssertionError" in python(min((python.folder / "my bugs").iterdir()), code=[1])
    python(*fix, code=[0])
    python(*compare_fixed, code=[0])


def test_a_sweep_and_random_programs_make_a_report(python):
    sweep, fuzz, report = commands("sweep", "fuzz", "report")
    python(*sweep, code=[1])
    python(*fuzz, code=[0, 1])
    for name in ("few.jsonl", "fuzz.jsonl"):
        assert "pass" in {json.loads(line)["status"] for line in (python.folder / name).read_bytes().splitlines()}
    python(*report, code=[0])
    assert (python.folder / "report.html").read_bytes().startswith(b"<!doctype html>")
