"""The cache saves the work of an identical graph, and of no other."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from layer_tests import CheckFailed, worker
from layer_tests.upstream import cache, job
from layer_tests.upstream.case import Setup
from pytorch_layer_test_class import PytorchLayerTest

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)
SETUP = Setup("script", "CPU", "FP32")


def scaling(factor=2.0, alpha=1.0):
    class Scaling(nn.Module):
        def __init__(self):
            super().__init__()
            self.factor, self.alpha = torch.full((3,), factor), alpha

        def forward(self, x):
            return nn.functional.elu(x * self.factor, self.alpha)

    return Scaling()


def graph_key(module=None, x=X, dynamic=True, **changes):
    _, model = PytorchLayerTest().convert_directly_via_frontend(module or scaling(), [], False, dynamic, [x], True)
    return cache.graph_key(model, [x], replace(SETUP, **changes))


def stages(result):
    return {str(stage) for stage in result.times} & {"convert", "compile"}


@pytest.fixture
def empty_cache():
    worker.shared.restart()


def test_a_graphs_key_covers_what_can_change_its_result():
    assert graph_key() == graph_key(x=X + 1)
    keys = [
        graph_key(),
        graph_key(scaling(factor=np.nextafter(np.float32(2), np.float32(3)).item())),
        graph_key(scaling(alpha=1.0000002)),
        graph_key(x=X.astype(np.float64)),
        graph_key(x=X[:1]),
        graph_key(dynamic=False),
        graph_key(device="GPU"),
        graph_key(precision="FP16"),
        graph_key(config={"DYNAMIC_QUANTIZATION_GROUP_SIZE": "32"}),
    ]
    assert len({key.digest for key in keys}) == len(keys)


def test_a_random_or_huge_graph_has_no_key(monkeypatch):
    class Noisy(nn.Module):
        def forward(self, x):
            return torch.rand_like(x)

    assert graph_key(Noisy()) is None
    monkeypatch.setattr(cache, "MAX_BYTES", 8)
    assert graph_key() is None


@pytest.mark.usefixtures("empty_cache")
def test_only_identical_work_is_saved(layer_test, seen):
    both = {"convert", "compile"}
    assert stages(layer_test(scaling(), X)) == both
    assert stages(layer_test(scaling(), X + 1)) == set()
    assert stages(layer_test(scaling(), X, use_convert_model=True)) >= {"convert"}
    assert stages(layer_test(scaling(), X, freeze_model=False)) >= {"convert"}
    assert stages(layer_test(scaling(3.0), X)) == both
    assert stages(layer_test(scaling(alpha=2.0), X)) == both
    assert stages(layer_test(scaling(), X[:1])) == both
    assert stages(layer_test(scaling(), X.astype(np.float64))) == both
    assert stages(layer_test(scaling(), X, dynamic_shapes=False)) == both
    assert stages(layer_test(scaling(), X, dynamic_quantization_group_size=32)) == both
    assert stages(layer_test(scaling(5.0), X, trace_model=True)) >= {"convert"}
    assert stages(layer_test(scaling(5.0), X + 1, trace_model=True)) == {"convert"}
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


def spoil_the_kept_models():
    """In the worker: every kept compiled model becomes that of another graph."""
    entries = job._kept._entries
    compiled = [key for key, (value, _) in entries.items() if hasattr(value, "create_infer_request")]
    for key in compiled:
        entries[key] = entries[compiled[0]]


@pytest.mark.usefixtures("empty_cache")
def test_a_failure_on_a_kept_model_is_decided_without_it(layer_test, seen):
    layer_test(scaling(7.0), X)
    layer_test(scaling(), X)
    assert not worker.run(spoil_the_kept_models, timeout=60).failure
    assert stages(layer_test(scaling(), X)) == {"convert", "compile"}
    assert "The verdict is a new model's" in seen.notices[0]


@pytest.mark.parametrize(("sizes", "kept"), [([1] * 5, [2, 3, 4]), ([60, 30, 30], [1, 2]), ([10, 101], [0])])
def test_memory_is_bounded(sizes, kept):
    entries = cache.Cache(max_entries=3, max_bytes=100)
    keys = [cache.Key(bytes([number]), size) for number, size in enumerate(sizes)]
    for number, key in enumerate(keys):
        entries.put(key, number)
    assert len(entries) == len(kept)
    assert [number for number in map(entries.take, keys) if number is not None] == kept
