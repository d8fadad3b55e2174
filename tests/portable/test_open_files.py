"""Windows cannot replace or remove a file that is open, and takes some names for devices."""

import os
import shutil
from pathlib import Path

import pytest
import torch

import layer_tests
from layer_tests.cli import main
from layer_tests.results.results_file import read
from layer_tests.results.results_writer import Writer
from tests.systems import needs_windows

RESULTS = Path(__file__).parents[1] / "released" / "b83ffc3" / "results.jsonl"
RECORD = {"op": "sin", "case": "new", "status": "pass", "mode": "trace", "device": "CPU"}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("keep", [False, True], ids=["anew", "resumed"])
def test_results_can_be_read_but_not_written_by_another_during_a_run(keep):
    path, before = Path(shutil.copyfile(RESULTS, "r.jsonl")), len(read([RESULTS]).records)
    with path.open("rb"):
        writer = Writer(path, keep)
        assert len(read([path]).records) == before
        writer.append([RECORD])
    assert len(read([path]).records) == before * keep + 1
    with pytest.raises(OSError, match="Another run is writing"):
        Writer(path, keep)
    writer.close(ran=True)
    assert path.read_bytes().endswith(b"}\n")
    Writer(path, keep).close(ran=False)
    assert os.listdir() == ["r.jsonl"]


def test_a_run_that_is_refused_leaves_no_results_file():
    Writer(Path("r.jsonl"), keep=False).close(ran=False)
    assert os.listdir() == []


def test_a_saved_model_can_be_replaced_and_removed_after_it_was_checked():
    module, inputs = torch.nn.Linear(64, 64), (torch.randn(2, 64),)
    fixed = layer_tests.fix(module, inputs)
    for _ in range(2):
        fixed.save("m.xml")
        assert layer_tests.check(module, inputs, ir="m.xml").ok
    os.remove("m.xml")
    os.remove("m.bin")
    assert os.listdir() == []


def test_the_null_device_takes_a_page(capfd):
    assert main(["report", str(RESULTS), "--html", os.devnull]) == 0
    assert os.listdir() == [] and "<html" not in capfd.readouterr().out


@needs_windows
def test_a_page_that_is_open_is_refused_and_stays(capsys):
    command = ["report", str(RESULTS), "--html", "page.html"]
    assert main(command) == 0
    with open("page.html", "rb") as page:
        assert main(command) == 2
        assert page.read(15) == b"<!doctype html>"
    assert "cannot write page.html: a program has it open" in capsys.readouterr().err
    assert (main(command), os.listdir()) == (0, ["page.html"])


@needs_windows
@pytest.mark.parametrize("name", ["at 12:30.html", "aux.html", "why?.html", "page."])
def test_a_forbidden_name_is_refused(name, capsys):
    assert main(["report", str(RESULTS), "--html", name]) == 2
    assert f"Windows does not allow the name {name!r}" in capsys.readouterr().err
    assert os.listdir() == []
