"""Which fixtures and tests are this plugin's. Other projects have a `precision` and an `ie_device` of their own."""

import sys
from typing import Any

import pytest


def is_ours(fixtures: Any, name: str) -> bool:
    """Whether `name` means this plugin's fixture, given the definitions by name."""
    definitions = fixtures.get(name)
    return bool(definitions) and _module(definitions[-1]).startswith("layer_tests.plugin")


def is_taken(session: pytest.Session, name: str) -> bool:
    """Whether another plugin has this fixture. A conftest's wins anyway, and may build on ours."""
    # pytest has no public way to ask.
    definitions = session._fixturemanager.getfixturedefs(name, session) or ()
    return any(not _module(each).endswith("conftest") for each in definitions)


def is_layer_test(item: pytest.Item) -> bool:
    fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    base = sys.modules.get("layer_tests.upstream.base")
    upstream = base is not None and issubclass(getattr(item, "cls", None) or object, base.PytorchLayerTest)
    return upstream or is_ours(fixtures, "assert_matches_eager") or is_ours(fixtures, "ie_device")


def _module(definition: Any) -> str:
    """A function that `exec` made has none."""
    return getattr(definition.func, "__module__", None) or ""
