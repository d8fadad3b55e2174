import sys
from pathlib import Path

import pytest

from layer_tests.cli import main

MODEL = """
import torch

def build():
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Softplus(beta=3)).eval(), (torch.randn(2, 4),)

def kernel():
    return (lambda x: torch.where(x > 0, x, 0)), torch.relu, (torch.randn(8),)

def never():
    raise AssertionError("the work has begun")
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("m.py").write_text(MODEL)
    yield
    sys.modules.pop("m", None)


@pytest.fixture
def run(capfd):
    return lambda command: (main(command.split()), *capfd.readouterr())
