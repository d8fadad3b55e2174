"""Agreement in the terms of each task."""

import math

import pytest
import torch

from layer_tests.engine.judge.agreement import Agreement, agreement_of
from layer_tests.engine.judge.loss import loss_of
from layer_tests.inputs.outputs import flatten


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def task(wanted, got):
    return agreement_of(flatten(wanted), flatten(got)).tasks[0]


def test_classes_are_counted_over_all_inputs_by_their_rows():
    small, large = torch.randn(1, 10), torch.randn(9, 10)
    second = small.scatter(1, small.argmax(1, keepdim=True), float(small.topk(2).values[0, 1]) - 1e-3)
    total = agreement_of(flatten(small), flatten(second)) + agreement_of(flatten(large), flatten(large * 3))
    (found,) = total.tasks
    assert (found.task, found.decisions, total.share, found.measures) == ("classes", 10, 0.9, {"top1": 0.9, "top5": 1})


@pytest.mark.parametrize("ruin", [lambda x: x * math.nan, torch.zeros_like, lambda x: x[:, :-1]])
def test_a_ruined_output_agrees_nowhere(ruin):
    scores = torch.rand(8, 4) + torch.tensor([5.0, 0, 0, 0])
    assert task(scores, ruin(scores)).agreement == 0


def test_either_of_two_equal_scores_is_right():
    assert task(torch.tensor([[1.0, 1.0, 0.0]]), torch.tensor([[0.99, 1.0, 0.0]])).agreement == 1


def test_tokens_have_a_divergence_and_the_cache_decides_nothing():
    logits, cache = torch.randn(2, 7, 50), torch.randn(2, 3, 7, 8)
    got = logits + 0.3 * torch.randn_like(logits)
    (found,) = agreement_of(
        flatten({"logits": logits, "past_key_values": [cache]}), flatten({"logits": got, "past_key_values": [-cache]})
    ).tasks
    divergence = torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=x) for x in (logits, got)))
    assert (found.task, found.agreement) == (
        "tokens",
        pytest.approx((logits.argmax(2) == got.argmax(2)).double().mean()),
    )
    assert found.measures["kl"] == pytest.approx(float(divergence.mean()), rel=1e-4)


def test_the_worse_of_two_heads_counts():
    one, other = torch.randn(2, 20, 6)
    assert (task((one, other), (one, -other)).output, task((one, other), (one, -other)).agreement) == ("output 1", 0)


def test_embeddings_that_are_near_can_still_lose_their_neighbours():
    vectors = 10 + torch.randn(60, 32)
    noisy = vectors + 2 * torch.randn_like(vectors)
    pairs = zip(vectors.split(1), noisy.split(1), strict=True)
    (found,) = sum((agreement_of(*(flatten({"embedding": x}) for x in pair)) for pair in pairs), Agreement()).tasks
    assert found.measures["cosine"] == pytest.approx(float(torch.cosine_similarity(vectors, noisy).mean()), rel=1e-5)
    assert found.agreement == found.measures["neighbours"] < 0.5 < 0.95 < found.measures["cosine"]
    unit = torch.nn.functional.normalize(vectors - 10)
    assert (task(unit, unit).task, task(unit, unit).agreement) == ("embeddings", pytest.approx(1))


def test_a_mask_is_judged_by_iou_so_that_its_background_cannot_hide_a_lost_object():
    mask = torch.full((1, 1, 20, 20), -1.0)
    mask[..., :2, :4] = 1
    half = mask.clone()
    half[..., :2, :2] = -1
    assert task(mask, half).measures == {"iou": pytest.approx((4 / 8 + 392 / 396) / 2)}


def detections(count=300):
    corner = torch.rand(count, 2) * 600
    boxes = torch.cat([corner, corner + 10 + torch.rand(count, 2) * 30], 1)
    return boxes, 0.5 + torch.rand(count) / 2, torch.randint(80, (count,))


FORMS = {
    "tuple": lambda boxes, scores, labels: (labels[None], boxes[None], scores[None]),
    "dict of each image": lambda boxes, scores, labels: [{"boxes": boxes, "labels": labels, "scores": scores}],
    "one tensor": lambda boxes, scores, labels: torch.cat([boxes, scores[:, None], labels[:, None]], 1)[None],
    "centres and logits": lambda boxes, scores, labels: {
        "logits": (torch.nn.functional.one_hot(labels, 80) * 8 * scores[:, None] - 4)[None],
        "pred_boxes": torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], 1)[None] / 640,
    },
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
class TestBoxes:
    def test_their_order_means_nothing(self, form):
        wanted, order = detections(), torch.randperm(300)
        got = [torch.cat([kept[:291], new])[order] for kept, new in zip(wanted, detections(9), strict=True)]
        found = task(form(*wanted), form(*got))
        assert (found.task, found.decisions, found.agreement) == ("boxes", 300, 0.97)
        assert loss_of(flatten(form(*wanted)), flatten(form(*got))).share == pytest.approx(0.03)

    def test_wiped_scores_other_labels_and_missing_boxes_do_not_match(self, form):
        boxes, scores, labels = wanted = detections()
        assert task(form(*wanted), form(boxes, scores * 0, labels)).agreement == 0
        assert loss_of(flatten(form(*wanted)), flatten(form(boxes, scores * 0, labels))).share > 0.1
        assert task(form(*wanted), form(boxes, scores, (labels + 1) % 80)).agreement < 0.01
        assert task(form(*wanted), form(*(each[:150] for each in wanted))).agreement == 0.5

    def test_invented_boxes_count(self, form):
        wanted = detections(10)
        boxes, scores, labels = detections(10)
        got = [torch.cat(pair) for pair in zip(wanted, (boxes, scores * 0 + 1, labels), strict=True)]
        assert task(form(*wanted), form(*got)).agreement == 0.5


def test_four_classes_are_no_boxes():
    scores = torch.rand(6, 4)
    assert task((scores, scores), (scores, scores)).task == "classes"
