"""Private torch APIs are reached from one place in each package."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = sorted(path for package in ("layer_tests", "custom_ops") for path in (ROOT / package).rglob("*.py"))


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def name(path):
    return path.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("path", SOURCES, ids=name)
def test_private_torch_apis_are_in_one_place(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    used = [*imported(path), *(ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute))]
    private = {dotted for dotted in used if re.match(r"torch(\.\w+)*\._(?!_)", dotted)}
    assert not private or name(path).startswith(("layer_tests/support/torch_private/", "custom_ops/_native.py"))
