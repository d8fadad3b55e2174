"""Each of PyTorch's samples as a nightly test: pytest --pyargs layer_tests.sweep. The plugin lists the cases."""

from typing import Any

import pytest


@pytest.mark.nightly
def test_sample(case: Any, _layer_sweep: Any) -> None:
    _layer_sweep(case)
