"""The user's code reaches the worker as it is now, from wherever it was defined."""

import importlib
import linecache
import runpy
import sys

import pytest
import torch

from layer_tests import check
from layer_tests.engine.worker.payload import Payload
from tests.planted import Fault

X = torch.tensor([1, 2])
SOURCE = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x + {number}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    before = set(sys.modules)
    yield tmp_path
    for name in set(sys.modules) - before:
        if name.startswith("users_"):
            del sys.modules[name]


@pytest.mark.parametrize("mode", ["trace", "script"])
@pytest.mark.parametrize("file", ["users_file.py", "users_package/__init__.py"])
@pytest.mark.planted(add=Fault("wrong_value", above=100))
def test_an_edited_and_reloaded_module(file, mode, folder):
    path = folder / file
    path.parent.mkdir(exist_ok=True)
    path.write_text(SOURCE.format(number=1))
    module = importlib.import_module(file.partition("/")[0].removesuffix(".py"))
    assert check(module.Model(), (X,), modes=[mode]).ok
    path.write_text(SOURCE.format(number=1000))
    (result,) = check(importlib.reload(module).Model(), (X,), modes=[mode]).results
    assert "eager 1001" in result.message or "eager 1002" in result.message


def test_a_file_that_was_run_by_its_path(tmp_path):
    path = tmp_path / "модель 1.py"
    path.write_text(SOURCE.format(number=1))
    assert check(runpy.run_path(str(path))["Model"](), (X,), modes=["trace", "script", "export"]).ok


def test_a_notebook_cell(monkeypatch):
    source, name, cell = SOURCE.format(number=1), "<cell 1>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(keepends=True), name))
    exec(compile(source, name, "exec"), cell)
    assert check(cell["Model"](), (X,), modes=["script"]).ok


def test_script_sees_the_names_that_only_annotations_use(folder):
    (folder / "users_typed.py").write_text("""
import enum
from typing import List, NamedTuple, Optional
import torch
from torch import Tensor as T

class Halves(NamedTuple):
    low: T
    high: T

def halves(x: T) -> Halves:
    return Halves(x - 1, x + 1)

class Model(torch.nn.Module):
    def forward(self, x: T, y: Optional[T] = None) -> T:
        parts: List[T] = []
        parts.append(halves(x).low)
        return torch.cat(parts)
""")
    report = check(importlib.import_module("users_typed").Model(), (X,), modes=["script"])
    assert report.ok, str(report)


@pytest.mark.parametrize("call", ["torch.ops.users.op(x)", "users_op(x)"])
def test_an_operator_that_the_users_file_registers(call, folder):
    (folder / "users_ops.py").write_text(f"""
import torch

@torch.library.custom_op("users::op", mutates_args=())
def users_op(x: torch.Tensor) -> torch.Tensor:
    return x + 1

class Model(torch.nn.Module):
    def forward(self, x):
        return {call}
""")
    (result,) = check(importlib.import_module("users_ops").Model(), (X,)).results
    assert (result.status, result.stage) == ("unsupported", "convert"), str(result)


def test_a_parcel_keeps_strides_and_sharing_and_opens_as_a_copy():
    base = torch.arange(12.0).bfloat16().reshape(3, 4)
    payload = Payload.of((base, base.t()[1:], base[0].expand(5, 4)))
    whole, view, expanded = payload.open()
    assert (view.stride(), expanded.stride()) == ((1, 4), (0, 1))
    whole.zero_()
    assert not view.any()
    assert torch.equal(payload.open()[0], base) and base.any()
