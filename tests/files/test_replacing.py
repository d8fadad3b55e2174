"""What an output may replace, and where it lands."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import openvino
import pytest

pytestmark = pytest.mark.planted(softplus="ignores_arguments")

RELEASED = Path(__file__).parents[1] / "released" / "b83ffc3"
RESULTS = RELEASED / "results.jsonl"


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("compare m.py:build --json out --html page", 1),
        ("locate m.py:build --json out --html page --reproducer .", 1),
        ("fix m.py:build --output model.xml --json out", 0),
        ("kernel m.py:kernel --json out --reproducer .", 1),
        (f"report {RESULTS} --html out", 0),
    ],
    ids=["compare", "locate", "fix", "kernel", "report"],
)
def test_a_command_replaces_an_empty_file_and_then_its_own(command, code, run):
    Path("out").touch()
    Path("out").chmod(0o640)
    assert run(command)[0] == code
    first = {path: path.stat().st_ino for path in Path().iterdir() if path.name != "m.py"}
    assert run(command)[0] == code
    assert {*Path().iterdir()} == {*first, Path("m.py")}
    assert all(path.stat().st_ino != inode for path, inode in first.items())
    assert Path("out").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("weights", [None, "store/real.bin", "link.bin"], ids=["new", "earlier", "split"])
def test_an_ir_behind_a_link_loads_by_both_names(weights, run):
    Path("store").mkdir()
    Path("link.xml").symlink_to("store/real.xml")
    if weights:
        shutil.copyfile(RELEASED / "fixed.xml", "store/real.xml")
        shutil.copyfile(RELEASED / "fixed.bin", weights)
    for _ in range(2):
        assert run("fix m.py:build --output link.xml")[0] == 0
        assert sorted(os.listdir("store")) == ["real.bin", "real.xml"]
        assert Path("link.xml").is_symlink() and Path("link.bin").samefile("store/real.bin")
        for name in ("link.xml", "store/real.xml"):
            assert "MatMul" in {node.get_type_name() for node in openvino.Core().read_model(name).get_ops()}


def test_a_report_behind_a_link(run):
    shutil.copyfile(RELEASED / "fix.json", "real.json")
    Path("link.json").symlink_to("real.json")
    assert run("compare m.py:build --json link.json --html /dev/null")[0] == 1
    assert Path("link.json").is_symlink() and json.loads(Path("real.json").read_text())["ok"] is False


@pytest.mark.parametrize("to_file", [False, True], ids=["pipe", "file"])
def test_a_page_goes_to_standard_output_after_what_is_there(to_file):
    command = [sys.executable, "-m", "layer_tests", "report", RESULTS, "--html", "/dev/stdout"]
    with Path("log").open("w") as log:
        print("earlier", file=log, flush=True)
        done = subprocess.run(command, stdout=log if to_file else subprocess.PIPE, text=True, check=True)
    before, _, rest = (Path("log").read_text() + (done.stdout or "")).partition("<!doctype html>")
    assert before == "earlier\n" and "wrong_value" in rest.rpartition("</html>")[2]


@pytest.mark.parametrize("cut", [0, 5, -40], ids=["whole", "in the first record", "in the last record"])
def test_earlier_results_are_replaced(cut, run):
    Path("r.jsonl").write_bytes(RESULTS.read_bytes()[: cut or None])
    assert run("sweep --op cos --max-samples 1 --results r.jsonl")[0] == 0
    assert json.loads(Path("r.jsonl").read_text())["op"] == "cos"
