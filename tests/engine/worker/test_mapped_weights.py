"""A large model's weights reach the worker in files, which must be as good as copies."""

import gc

import pytest
import torch
from torch import nn

from layer_tests import check
from layer_tests.engine.reference import eager
from layer_tests.engine.reference.rounding import InFloat64
from layer_tests.engine.references import EagerReference, pack
from layer_tests.engine.worker import mapped
from layer_tests.inputs.workload import Workload


@pytest.fixture(autouse=True)
def _every_model_is_large(monkeypatch):
    monkeypatch.setattr(mapped, "LARGE_MODEL", 0)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(512, 256), nn.Linear(256, 512)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        return self.head(self.embedding(ids))


@pytest.fixture
def workload():
    torch.manual_seed(0)
    return Workload.of(Tied().eval(), (torch.tensor([[3, 70]]),))


def test_each_copy_is_its_own_and_tied_weights_stay_tied(workload):
    payload = pack(workload)
    first, second = payload.open().module, payload.open().module
    assert payload.size < 16 << 10 and first.head.weight is first.embedding.weight
    first.head.weight.zero_()
    assert torch.equal(second.head.weight, workload.module.head.weight)
    assert torch.equal(payload.open().module.head.weight, workload.module.head.weight)
    assert check(workload.module, workload.calls[0]).ok


def test_weights_that_the_user_has_changed_are_written_anew(workload):
    earlier = EagerReference(workload, 60, "later")
    workload.module.head.weight.data[3, 5] += 1
    ((later,),) = EagerReference(workload, 60, "later").outputs
    torch.testing.assert_close(later.tensor, workload.calls[0](workload.module).detach())
    assert not torch.equal(later.tensor, earlier.outputs[0][0].tensor)


def test_the_files_are_shared_and_go_with_the_last_payload(workload):
    first, second = pack(workload), pack(workload)
    (path,) = {file.path for payload in (first, second) for file in payload._files.values()}
    del first
    assert path.exists()
    del second
    gc.collect()
    assert not path.parent.exists()


def test_on_a_full_disk_the_weights_are_sent(workload, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(mapped, "MappedFile", full)
    assert torch.equal(pack(workload).open().module.head.weight, workload.module.head.weight)


def test_the_float64_run_is_the_same_if_each_matrix_is_widened_in_its_turn(workload, monkeypatch):
    payload = pack(workload)
    ((at_once,),) = eager.in_float64(payload.open, InFloat64())
    monkeypatch.setattr(eager, "_WIDENED_AT_ONCE", 0)
    ((in_turn,),) = eager.in_float64(payload.open, InFloat64())
    assert in_turn.tensor.dtype == torch.float64 and torch.equal(in_turn.tensor, at_once.tensor)
