"""Tests of an identical module share its scripting and conversion."""

from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from layer_tests import CheckFailed
from layer_tests.engine import worker

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)


def scaling(factor=2.0, alpha=1.0):
    class Scaling(nn.Module):
        def __init__(self):
            super().__init__()
            self.factor, self.alpha = torch.full((3,), factor), alpha

        def forward(self, x):
            return nn.functional.elu(x * self.factor, self.alpha)

    return Scaling()


def stages(result):
    """Those whose work was done anew."""
    return {"capture", "compile"} - set(result.reused)


@pytest.fixture
def empty_cache():
    worker.shared.restart()


@pytest.mark.usefixtures("empty_cache")
def test_only_identical_work_is_saved(layer_test, seen):
    both = {"capture", "compile"}
    assert stages(layer_test(scaling(), X)) == both
    assert stages(layer_test(scaling(), X + 1)) == set()
    assert stages(layer_test(scaling(), X, use_convert_model=True)) >= {"capture"}
    assert stages(layer_test(scaling(), X, freeze_model=False)) >= {"capture"}
    assert stages(layer_test(scaling(3.0), X)) == both
    assert stages(layer_test(scaling(alpha=2.0), X)) == both
    assert stages(layer_test(scaling(), X[:1])) == both
    assert stages(layer_test(scaling(), X.astype(np.float64))) == both
    assert stages(layer_test(scaling(), X, dynamic_shapes=False)) == both
    assert stages(layer_test(scaling(), X, dynamic_quantization_group_size=32)) == {"compile"}
    assert stages(layer_test(scaling(5.0), X, trace_model=True)) >= {"capture"}
    assert stages(layer_test(scaling(5.0), X + 1, trace_model=True)) == {"capture"}
    assert (seen.suspects, seen.notices) == ([], [])


def test_a_kept_conversion_still_has_its_kind_checked(layer_test):
    layer_test(scaling(), X, kind="aten::elu")
    with pytest.raises(CheckFailed, match="aten::tanh is not in"):
        layer_test(scaling(), X, kind="aten::tanh")


def test_a_module_that_changes_its_buffers_starts_anew(layer_test, seen):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(3))

        def forward(self, x):
            y = x + self.calls
            self.calls.add_(1)
            return y

    assert [layer_test(Counting(), X, freeze_model=False).max_error for _ in range(3)] == [0, 0, 0]
    assert (seen.suspects, seen.notices) == ([], [])


def test_a_passing_test_goes_to_the_worker_once(layer_test):
    with mock.patch.object(worker, "run", wraps=worker.run) as run:
        assert layer_test(nn.Tanh(), np.ones(3, np.float32)).status == "pass"
    assert run.call_count == 1
