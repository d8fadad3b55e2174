"""Which fixtures and tests are this plugin's. Other projects have a `precision` and an `ie_device` of their own."""

import contextlib
import inspect
import sys
from typing import Any

import pytest
from _pytest.fixtures import getfixturemarker


def is_ours(fixtures: Any, name: str) -> bool:
    """Whether `name` means this plugin's fixture, given the definitions by name."""
    definitions = fixtures.get(name)
    return bool(definitions) and _module(definitions[-1]).startswith("layer_tests.plugin")


def fixtures_of_plugins(plugins: pytest.PytestPluginManager) -> set[str]:
    """Without those of a conftest, which win anyway and may build on ours."""
    names = set()
    for title, plugin in plugins.list_name_plugin():
        # pytest has no public way to ask.
        for name, member in () if title.endswith("conftest.py") else inspect.getmembers_static(plugin):
            with contextlib.suppress(Exception):  # A proxy may raise at the mere look.
                if marker := getfixturemarker(member):
                    names.add(marker.name or name)
    return names


def is_layer_test(item: pytest.Item) -> bool:
    fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    base = sys.modules.get("layer_tests.upstream.base")
    upstream = base is not None and issubclass(getattr(item, "cls", None) or object, base.PytorchLayerTest)
    return upstream or is_ours(fixtures, "assert_matches_eager") or is_ours(fixtures, "ie_device")


def _module(definition: Any) -> str:
    """A function that `exec` made has none."""
    return getattr(definition.func, "__module__", None) or ""
