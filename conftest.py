"""Set-up for running pytest in a checkout, installed or not."""

import pytest

pytest_plugins = ["layer_tests.plugin", "pytester"]


def pytest_collection_modifyitems(config, items):
    def is_asked_for(item):
        # A slow test of a pretrained model counts as slow.
        name = next(filter(item.get_closest_marker, ("slow", "browser", "pretrained")), "")
        return name in config.option.markexpr

    left_out = {item for item in items if not is_asked_for(item)}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")
