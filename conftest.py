"""Set-up for running pytest in a checkout, installed or not."""

import pytest

pytest_plugins = ["layer_tests.plugin", "pytester"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")
