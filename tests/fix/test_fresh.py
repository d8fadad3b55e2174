"""The inputs that `fix` makes up."""

import os

import torch
from torch import nn

from layer_tests.fix.fresh import fresh_calls
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options


def fresh(module, *inputs):
    return fresh_calls(Workload.of(module, inputs), Options())


def shapes(call):
    return [tuple(x.shape) for x in call.tensors]


def test_free_sizes_change_and_channels_stay():
    x = torch.randn(1, 3, 32, 32)
    made = fresh(nn.Conv2d(3, 4, 8, stride=8), x)
    assert shapes(made.values) == [x.shape] and not torch.equal(made.values.tensors[0], x)
    assert shapes(made.sizes) == [(2, 3, 41, 41)]


def test_indices_stay_valid_and_a_length_at_its_limit_shrinks():
    words, places = nn.Embedding(10, 4), torch.randn(16, 4)
    ids = torch.arange(16)[None] * 7 % 10
    made = fresh(lambda ids, mask: (words(ids) + places[: ids.size(1)]) * mask[..., None], ids, torch.ones(1, 16))
    assert not torch.equal(made.values.tensors[0], ids)
    assert shapes(made.sizes) == [(2, 8), (2, 8)]


def test_values_stay_in_the_domain():
    made = fresh(torch.log, torch.ones(50))
    assert (made.values.tensors[0] > 0).all() and (made.values.tensors[0] != 1).all()


def test_a_size_on_which_eager_dies_is_passed_over():
    made = fresh(lambda x: os.abort() if len(x) % 2 else x + 1, torch.randn(4))
    assert shapes(made.values) == [(4,)]
    assert shapes(made.sizes) == [(6,)]


def test_a_search_that_dies_is_not_taken_for_one_that_found_nothing():
    made = fresh(lambda x: os.abort(), torch.randn(4))
    assert (made.values, made.sizes) == (None, None)
    assert "SIGABRT" in made.obstacle
