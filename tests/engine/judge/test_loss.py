"""The loss is taken for each part of an output that has a scale of its own."""

import math

import pytest
import torch

from layer_tests.engine.judge.loss import loss_of
from layer_tests.inputs.outputs import Output, flatten
from layer_tests.saved_model.decoding import without_first_position


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def loss(eager, got):
    return loss_of(flatten(eager), flatten(got))


LAYOUTS = {
    "columns": lambda boxes, scores: torch.cat([boxes, scores], 1),
    "rows": lambda boxes, scores: torch.cat([boxes, scores], 1).T[None],
    "flat": lambda boxes, scores: torch.cat([boxes.flatten(), scores.flatten()]),
    "outputs": lambda boxes, scores: {"boxes": boxes, "scores": scores},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_wiped_scores_beside_boxes(layout):
    boxes, scores = torch.rand(100, 4) * 640, torch.rand(100, 1)
    assert loss(layout(boxes, scores), layout(boxes, scores * 0)).share == pytest.approx(1)
    assert loss(layout(boxes, scores), layout(boxes.bfloat16().float(), scores.bfloat16().float())).share < 0.003


def test_the_part_is_named():
    eager = torch.rand(4, 6) * torch.tensor([640, 640, 100, 100, 20, 0.1])
    assert loss(eager, eager * torch.tensor([1, 1, 1, 1, 1, 0])).place == "output 0, at index 5 of dimension 1"


@pytest.mark.parametrize("shape", [(8,), (1, 1000), (4, 8), (16, 8), (2, 3, 4, 5), (1, 64, 7, 7)])
def test_values_of_one_scale_are_one_part(shape):
    for _ in range(50):
        eager, noise = torch.randn(shape), torch.randn(shape) / 100
        for change in (torch.clone, torch.relu):
            whole = (change(eager + noise) - change(eager)).norm() / change(eager).norm()
            assert not loss(change(eager), change(eager + noise)).share > 2 * whole


def test_the_tail_of_probabilities_is_no_part():
    probabilities = (torch.randn(8, 100) + 40 * (torch.arange(100) == 3)).softmax(-1)
    assert loss(probabilities, probabilities.half().float()).share < 1e-3


def test_a_few_dead_channels_are_no_part():
    eager = torch.randn(16, 384) * torch.ones(384).index_put((torch.tensor([5, 90]),), torch.tensor([1e-33, 1e-8]))
    assert loss(eager, eager.half().float()).share < 1e-3


def test_masks_nan_and_shapes():
    eager = torch.randn(8, 8).masked_fill(torch.eye(8) > 0, torch.finfo(torch.float32).min)
    assert loss(eager, eager.clamp(min=-65504).half().float()).share < 1e-3
    assert loss(eager, eager.index_fill(0, torch.tensor(1), math.nan)).share == math.inf
    assert loss(eager, eager[1:]).reshaped


def test_only_the_first_real_position_of_a_longer_prompt_is_left_out():
    prompt = torch.ones(3, 3, 2)
    prompt[1, :1] = prompt[2, :2] = 0
    steps = (Output((0,), prompt), Output((1,), torch.ones(3, 1, 2)))
    wanted, got = without_first_position(steps, steps)
    assert got[0].tensor[..., 0].tolist() == [[0, 1, 1], [0, 0, 1], [0, 0, 1]]
    assert torch.equal(wanted[0].tensor, got[0].tensor) and got[1] is steps[1]
