"""Values and sizes that a capture bakes in, which the example cannot show."""

import math
import os

import openvino as ov
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

from layer_tests import check, locate
from tests.check.misjudged_more import Of

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def truncated(x):
    return (x[:, :32] if x.shape[1] > 32 else x).mean(1)


def padded(x):
    return F.pad(x, (0, 0, 0, 64 - x.shape[1] % 64)) if x.shape[1] % 64 else x


def after_a_stride(x):
    y = F.avg_pool1d(x.transpose(1, 2), 4)
    return y.mean(2) if y.shape[2] <= 25 else y.amax(2)


# The example's length, and the nearest length at which the trace is wrong.
BAKED_SIZES = {
    "truncated": (20, 33, truncated),
    "truncated in the example": (50, 31, lambda x: x[:, :32].sum(1) * (32 if x.shape[1] > 32 else x.shape[1])),
    "a far limit": (10, 513, lambda x: (x[:, :512] if x.shape[1] > 512 else x).mean(1)),
    "a limit on an int": (10, 101, lambda x: (x[:, :100] if int(x.shape[1]) > 100 else x).mean(1)),
    "padded in the example": (40, 64, padded),
    "large chunks": (5, 65, lambda x: sum(x[:, i : i + 64].amax(1) for i in range(0, x.shape[1], 64))),
    "split": (5, 65, lambda x: sum(part.amax(1) for part in x.split(64, 1))),
    "one step is special": (6, 1, lambda x: x.mean(1) if x.shape[1] > 1 else x[:, 0] * 2),
    "one length is special": (6, 77, lambda x: x.mean(1) * (2 if x.shape[1] == 77 else 1)),
    "after a stride": (16, 104, after_a_stride),
    "a root": (9, 10, lambda x: x.sum(1) * math.sqrt(x.shape[1])),
    "iteration": (3, 4, lambda x: torch.stack([row * 2 for row in x.transpose(0, 1)])),
}


def asserting(x):
    assert x.shape[1] <= 10**7 and len(x) > 0
    if x.shape[-1] != 8:
        raise ValueError
    return x.mean(1)


SOUND_SIZES = {
    "assertions": asserting,
    "a slice": lambda x: x[:, :32].mean(1),
    "sizes as tensors": lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % 8)).view(x.shape[0], -1, 8, 8).amax(2) / x.shape[1],
    "two ways to one result": lambda x: x.sum(1) if x.shape[1] > 32 else x.flip(1).sum(1),
    "parts of a fixed width": lambda x: torch.mul(*(x @ torch.ones(8, 16)).split(8, -1)),
    "eager dies at other sizes": lambda x: os.abort() if x.shape[1] > 20 else x.tanh(),
}


def only(report):
    (result,) = report.results
    return result


@pytest.mark.parametrize("name", BAKED_SIZES)
def test_a_note_names_the_line_and_the_size(name):
    length, wrong, function = BAKED_SIZES[name]
    result = only(check(Of(function), (randn(2, length, 8),)))
    (note,) = [note for note in result.notes if "other sizes" in note]
    assert result.status == "pass" and f"at size {wrong} in dimension 1 of x" in note and f"{__file__}:" in note


@pytest.mark.parametrize("name", SOUND_SIZES)
def test_sound_uses_of_sizes_get_no_note(name):
    result = only(check(Of(SOUND_SIZES[name]), (randn(2, 20, 8),)))
    assert result.status == "pass" and not result.notes, str(result)


@pytest.mark.parametrize("mode", ["trace", "export", "onnx"])
def test_it_fails_where_the_users_inputs_differ_in_that_dimension(mode):
    first = (randn(2, 20, 8),)
    longer = only(check(Of(truncated), first, [(randn(2, 24, 8),)], modes=[mode]))
    assert longer.status == "wrong_value" and "at size 33 in dimension 1 of x" in longer.message
    more_rows = only(check(Of(truncated), first, [(randn(5, 20, 8),)], modes=[mode]))
    assert more_rows.status == "pass" and "at size 33" in more_rows.notes[-1]


@pytest.mark.parametrize("options", [{"shapes": "static"}, {"other_inputs": False}])
def test_no_other_sizes_are_tried(options):
    result = only(check(Of(truncated), (randn(2, 20, 8),), **options))
    assert result.status == "pass" and not result.notes


def test_a_limit_that_is_too_far_to_try_is_named():
    result = only(check(Of(lambda x: x.sum(1) if x.shape[1] < 10**7 else x.mean(1)), (randn(2, 20, 8),)))
    assert "from about size 10,000,000 in dimension 1 of x" in result.notes[0]


def test_export_of_a_batch_of_one():
    module = Of(lambda x: x.view(x.shape[0], -1).softmax(-1))
    assert "at size 2 in dimension 0 of x" in only(check(module, (randn(1, 4, 3),), modes=["export"])).notes[0]
    assert not only(check(module, (randn(2, 4, 3),), modes=["export"])).notes


def test_axes_of_different_sizes_that_change_together():
    def forward(x, mask):
        y = x * mask[:, 4:]
        return y[:, :16].sum(1) if x.shape[1] > 16 else y.sum(1)

    assert "at size 17 in dimension 1 of x" in only(check(forward, (randn(2, 6), torch.ones(2, 10)))).notes[0]


@pytest.mark.parametrize("batch", [1, 2])
def test_a_mask_keeps_the_size_of_its_ids(batch):
    def forward(ids, mask):
        missing = ids.shape[1] - mask.shape[1]
        mask = F.pad(mask, (0, missing)) if missing > 0 else mask
        return ids.float() * mask[: ids.shape[0], : ids.shape[1]]

    ids = torch.randint(9, (batch, 6))
    assert not only(check(forward, (ids, torch.ones_like(ids)))).notes


BAKED_VALUES = {
    "a scale": (lambda x: x / x.abs().max().item(), lambda: randn(4, 8)),
    "a sign": (lambda x: x * 2 if x.sum() > 0 else x, lambda: randn(4, 8)),
    "a mean": (lambda x: x * 2 if x.mean() > 0.5 else x, lambda: torch.rand(4, 8)),
    "the largest id": (lambda x: x / int(x.max()), lambda: torch.tensor([[3, 9, 1, 4]])),
    "a full mask": (lambda x: x.cumsum(1) * (1 if x.all() else 2), lambda: torch.ones(2, 5, dtype=torch.long)),
    "a count": (lambda x: x.float() / int(x.sum()), lambda: torch.tensor([[True, True, False]])),
}


@pytest.mark.parametrize("name", BAKED_VALUES)
def test_a_baked_value_fails(name):
    function, example = BAKED_VALUES[name]
    result = only(check(Of(function), (example(),)))
    assert result.status == "wrong_value" and result.capture_differs and f"{__file__}:" in result.message


def test_a_branch_that_only_unlike_values_take_is_a_note():
    result = only(check(Of(lambda x: x / 255 if x.max() > 100 else x * 2), (torch.rand(4, 8),)))
    assert result.status == "pass" and "wrong for very different" in result.notes[0]


def test_a_value_of_a_weight_may_be_read():
    result = only(check(Of(lambda x, layer: layer(x) / layer.weight.max().item(), nn.Linear(8, 8)), (randn(4, 8),)))
    assert result.status == "pass" and not result.notes


def test_locate_names_the_line():
    (culprit,) = locate(Of(BAKED_VALUES["a scale"][0]), (randn(4, 8),)).culprits
    assert culprit.op == "python.constant" and __file__ in str(culprit.source)


def test_a_layer_test_judges_only_its_inputs(assert_matches_eager):
    assert not only(assert_matches_eager(Of(BAKED_VALUES["a scale"][0]), randn(4, 8))).notes


def saved(module, inputs, path, fp16):
    ov.save_model(ov.convert_model(module.eval(), example_input=inputs), path / "model.xml", compress_to_fp16=fp16)
    return path / "model.xml"


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.experts = nn.Embedding(100, 8), nn.ModuleList(nn.Linear(8, 8) for _ in range(2))
        self.register_buffer("table", torch.randperm(100))

    def forward(self, ids, unused=None):
        x = self.words(self.table[ids])
        return torch.where(ids[..., None] < 50, self.experts[0](x), self.experts[1](x))


@pytest.mark.parametrize("fp16", [False, True])
class TestSavedModel:
    def test_a_baked_value_fails(self, fp16, tmp_path):
        module, inputs = Of(lambda x, layer: layer(x) / x.abs().max().item(), nn.Linear(8, 8)), (randn(4, 8),)
        result = only(check(module, inputs, ir=saved(module, inputs, tmp_path, fp16)))
        assert result.status == "wrong_value" and "into constants" in result.message

    def test_a_baked_size_is_noted_unless_the_file_refuses_it(self, fp16, tmp_path):
        module, inputs = Of(lambda x, layer: truncated(layer(x)), nn.Linear(8, 8)), (randn(2, 20, 8),)
        path = saved(module, inputs, tmp_path, fp16)
        assert "at size 33" in only(check(module, inputs, ir=path)).notes[0]
        model = ov.Core().read_model(path)
        model.reshape([-1, ov.Dimension(1, 32), 8])
        assert not only(check(module, inputs, ir=model)).notes

    @pytest.mark.parametrize("name", ["words.weight", "experts.1.weight", "table"])
    def test_a_constant_that_the_inputs_do_not_reach(self, name, fp16, tmp_path):
        module, inputs = Experts(), (torch.arange(10),)
        path = saved(module, inputs, tmp_path, fp16)
        changed = module.state_dict()[name]
        if name == "table":
            changed[50:] = changed[50:].flip(0)
        else:
            changed[module.table[90] if name == "words.weight" else slice(None)] += 1
        findings = locate(module, inputs, ir=path)
        assert only(findings.report).status == "wrong_value" and name in findings.culprits[0].message

    def test_an_input_that_the_module_ignores_may_be_missing(self, fp16, tmp_path):
        module, ids = Experts(), torch.arange(10)
        result = only(check(module, {"ids": ids, "unused": randn(3)}, ir=saved(module, (ids,), tmp_path, fp16)))
        assert result.status == "pass" and not result.notes, str(result)

    def test_folded_weights_are_no_defect(self, fp16, tmp_path):
        module, inputs = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()), (randn(2, 3, 8, 8),)
        module(*inputs)
        result = only(check(module, inputs, ir=saved(module, inputs, tmp_path, fp16)))
        assert result.status == "pass" and not result.notes, str(result)


def test_a_saved_embedding_with_too_few_rows(tmp_path):
    module, fewer, inputs = nn.Embedding(120, 8), nn.Embedding(100, 8), (torch.arange(10),)
    fewer.weight.data = module.weight.data[:100].clone()
    assert "It has 100 rows" in only(check(module, inputs, ir=saved(fewer, inputs, tmp_path, False))).message
