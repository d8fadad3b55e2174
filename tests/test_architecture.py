"""Imports point down, and private torch APIs are reached from one place in each package."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = sorted(path for package in ("layer_tests", "custom_ops") for path in (ROOT / package).rglob("*.py"))
LAYERS = [
    {"__main__", "__init__"},
    {"cli", "plugin"},
    {"suites", "upstream", "sweep"},
    {"locate"},
    {"reproducer"},
    {"reports"},
    {"pipeline", "known_failures"},
    {"reference"},
    {"devices"},
    {"capture", "judge"},
    {"subject"},
    {"worker", "outputs", "options"},
    {"result", "names", "torch_private"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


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
def test_imports_point_down(path):
    package, part = name(path).removesuffix(".py").split("/")[:2]
    for target in imported(path):
        top, other = [*target.split("."), ""][:2]
        if top == "custom_ops" and package == "layer_tests":
            assert name(path) == "layer_tests/devices/cuda.py"
        elif top == "layer_tests":
            assert package == "layer_tests"
            # A module of layer tests stands on the plugin, as a user's does.
            is_client = path.name.startswith("test_") and other == "plugin"
            assert other in (part, "", "__version__") or is_client or DEPTH[other] > DEPTH[part], f"it imports {target}"


@pytest.mark.parametrize("path", SOURCES, ids=name)
def test_private_torch_apis_are_in_one_place(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    used = [*imported(path), *(ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute))]
    private = {dotted for dotted in used if re.match(r"torch(\.\w+)*\._(?!_)", dotted)}
    assert not private or name(path).startswith(("layer_tests/torch_private/", "custom_ops/_native.py"))
