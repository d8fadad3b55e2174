"""The command fix, as it is typed."""

import json
import sys
from pathlib import Path

import numpy as np
import openvino
import pytest

from layer_tests.cli import main

pytestmark = pytest.mark.planted(softplus="ignores_arguments", atan="unsupported")

RELEASED = Path(__file__).parents[1] / "released" / "b83ffc3"
EARLIER = {f"old{suffix}": (RELEASED / f"fixed{suffix}").read_bytes() for suffix in (".xml", ".bin")}
MODEL = """
import torch

def wrong():
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Softplus(beta=3)).eval(), (torch.randn(2, 4),)

def hopeless():
    return (lambda x: x.atan()), (torch.randn(4),)

def misfit():
    return torch.nn.Linear(3, 3), (torch.randn(4),)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mendable.py").write_text(MODEL)
    for name, content in EARLIER.items():
        Path(name).write_bytes(content)
    yield lambda *arguments: (main(["fix", *arguments]), *capfd.readouterr())
    sys.modules.pop("mendable", None)


def test_a_mended_model_is_saved_and_exits_0(run):
    Path("inputs").mkdir()
    for rows in (2, 5):
        np.save(f"inputs/{rows}.npy", np.linspace(-2, 2, rows * 4, dtype=np.float32).reshape(rows, 4))
    code, out, _ = run("mendable.py:wrong", "--output", "old.xml", "--inputs", "inputs", "--json", "fix.json")
    assert code == 0
    assert "Rewrite 1: aten.softplus.default in 1" in out and "saved as old.xml" in out
    data = json.loads(Path("fix.json").read_text())
    assert (data["ok"], data["output"], data["rewrites"][0]["module_path"]) == (True, "old.xml", "1")
    assert openvino.Core().read_model("old.xml").input().any_name == "input"


def test_what_cannot_be_mended_exits_1_and_overwrites_nothing(run):
    code, out, _ = run("mendable.py:hopeless", "--output", "old.xml")
    assert code == 1
    assert "aten.atan" in out and "No model was written." in out
    assert {name: Path(name).read_bytes() for name in EARLIER} == EARLIER


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mendable.py:wrong --output model.onnx", "must end in .xml"),
        ("mendable.py:wrong --output nowhere/model.xml", "cannot write"),
        ("mendable.py:wrong --output old.xml --json old.bin", "already written"),
        ("mendable.py:wrong --output old.xml --mode trace --mode export", "one mode"),
        ("mendable.py:misfit --output old.xml", "does not run on its inputs"),
    ],
)
def test_a_wrong_call_exits_2(run, arguments, message):
    code, _, err = run(*arguments.split())
    assert code == 2 and message in err
    assert {name: Path(name).read_bytes() for name in EARLIER} == EARLIER
