"""Any number of inputs, and `min_agreement` over all of them."""

import json
import weakref
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import layer_tests
from layer_tests.check import checking
from layer_tests.cli import main
from layer_tests.engine import progress

ONLY_THESE = {"precision": "FP32", "other_inputs": False}


@pytest.fixture
def classifier():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 10)).eval()


@pytest.fixture
def in_threes(monkeypatch):
    monkeypatch.setattr(checking, "BATCH_BYTES", 3 * checking._BYTES_OF_A_CALL)


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.max() < 50 else x


def test_a_loader_of_labelled_data_is_a_data_set(classifier):
    loader, told = DataLoader(TensorDataset(torch.randn(10, 8), torch.arange(10)), batch_size=4), []
    (result,) = layer_tests.check(classifier, loader, progress=told.append, **ONLY_THESE).results
    assert (result.status, sorted(row.name for row in result.inputs)) == ("pass", [f"inputs[{n}]" for n in range(3)])
    assert (result.agreement, result.tasks[0].decisions, "the device: input 3 of 3" in told) == (1, 10, True)


def test_batches_give_the_result_of_one_run(classifier, monkeypatch):
    inputs = [(torch.randn(50, 8) * (1 + n),) for n in range(8)]
    (whole,) = layer_tests.check(classifier, iter(inputs), precision="BF16", other_inputs=False).results
    monkeypatch.setattr(checking, "BATCH_BYTES", 3 * checking._BYTES_OF_A_CALL)
    (parts,) = layer_tests.check(classifier, iter(inputs), precision="BF16", other_inputs=False).results
    assert (parts.inputs, parts.tasks, parts.message) == (whole.inputs, whole.tasks, whole.message)
    assert (len(parts.inputs), parts.tasks[0].decisions, parts.loss) == (8, 400, parts.inputs[0].error)


def test_inputs_are_read_as_their_turn_comes(classifier, in_threes, monkeypatch):
    seen, alive, original = [], [], checking.check_batch

    def watching(part, *rest):
        seen.extend(weakref.ref(call.tensors[0]) for call in part.workload.calls[1:])
        alive.append(sum(each() is not None for each in seen))
        return original(part, *rest)

    monkeypatch.setattr(checking, "check_batch", watching)
    assert layer_tests.check(classifier, ((torch.randn(1, 8),) for _ in range(22)), **ONLY_THESE).ok
    # The batch that is running, and the worst so far for each answer that is kept.
    assert (len(seen), max(alive) <= 9) == (21, True)


def test_a_wrong_input_in_a_later_batch_is_named_and_located(in_threes):
    def inputs():
        reused = torch.zeros(2)
        for number in range(12):
            yield reused.fill_(100 if number == 5 else number)

    findings = layer_tests.locate(Branching(), inputs(), **ONLY_THESE)
    (result,) = findings.report.results
    assert [(row.name, row.number) for row in result.inputs if row.status != "pass"] == [("inputs[5]", 5)]
    assert "With inputs[5]" in result.message and "The inputs after the first 7 were not run." in result.notes
    assert findings.first.kind == "capture" and "The search is on the worst input, inputs[5]." in findings.notes


def test_each_input_begins_a_stage_and_so_has_the_time_limit_to_itself(classifier):
    entered = []
    token = progress.watcher.set(lambda now: entered.append((now.stage, now.call)))
    layer_tests.check(classifier, torch.ones(1, 8), [torch.ones(1, 8)] * 2, **ONLY_THESE)
    progress.watcher.reset(token)
    assert {(stage, call) for stage in ("reference", "infer") for call in range(3)} <= set(entered)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        (lambda: iter([]), ValueError, "inputs is empty"),
        (
            lambda: iter([torch.ones(1, 8), torch.ones(1, 8).double()]),
            ValueError,
            r"inputs\[1\]\[0\] is a 2-d torch.fl",
        ),
        (lambda: iter(["a sentence"]), TypeError, "not str"),
    ],
)
def test_wrong_inputs_name_their_cause(classifier, inputs, error, message):
    with pytest.raises(error, match=message):
        layer_tests.check(classifier, inputs())


class TestMinAgreement:
    @pytest.fixture
    def rounded(self, classifier, tmp_path):
        """Its weights are stored in FP16, which moves them by more than the gap between two classes."""
        with torch.no_grad():
            classifier[2].weight[1] = classifier[2].weight[0] + 2e-5 * torch.randn(16)
            classifier[2].bias[:2] = 1
        inputs = [(torch.randn(40, 8),) for _ in range(5)]
        ov.save_model(ov.convert_model(classifier, example_input=inputs[0]), path := tmp_path / "m.xml")
        compiled = ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        share = np.mean([compiled(x)[0].argmax(1) == classifier(x).argmax(1).numpy() for (x,) in inputs])
        assert 0.3 < share < 0.99
        return lambda **options: layer_tests.check(classifier, iter(inputs), ir=path, **ONLY_THESE, **options), share

    def test_the_total_decides(self, rounded, in_threes):
        check, share = rounded
        (met,), (missed,) = (check(min_agreement=share + step).results for step in (-0.001, 0.02))
        assert (met.status, met.agreement) == ("pass", pytest.approx(share, abs=0.011))
        assert (missed.status, missed.cause, "min_agreement" in missed.message) == ("wrong_value", "Compression", True)

    def test_max_loss_holds_beside_it(self, rounded):
        assert not rounded[0](min_agreement=0.1, max_loss=1e-7).ok

    def test_it_takes_the_place_of_the_default_limit(self):
        def offset(x):
            return (x + 300) @ torch.eye(10).flip(0) - 300

        x = torch.eye(10) * 3.1 + torch.rand(10, 10) * 0.7
        assert not layer_tests.check(offset, x, precision="BF16", other_inputs=False).ok
        assert layer_tests.check(offset, x, precision="BF16", min_agreement=1, other_inputs=False).ok

    def test_it_excuses_no_overflow_in_one_row(self, classifier, in_threes):
        inputs = [torch.randn(50, 8) for _ in range(6)]
        inputs[5][0] = 5e4
        module = nn.Sequential(classifier[0], nn.ReLU(), classifier[2]).requires_grad_(False)
        module[0].weight *= 10
        report = layer_tests.check(module, iter(inputs), precision="FP16", min_agreement=0.9, other_inputs=False)
        (result,) = report.results
        assert (result.status, result.cause, result.agreement > 0.9) == ("wrong_value", "Precision", True)

    def test_it_excuses_no_defect(self):
        inputs = iter([torch.tensor([[1.0, 2.0]]), torch.tensor([[60.0, 70.0]])])
        assert not layer_tests.check(Branching(), inputs, min_agreement=0.5).ok

    def test_fix_meets_it(self, classifier):
        with torch.no_grad():
            classifier[2].weight[1] = classifier[2].weight[0] + 1e-3 * torch.randn(16)
            classifier[2].bias[:2] = 1
        x = torch.randn(200, 8)
        assert not layer_tests.check(classifier, x, precision="BF16", min_agreement=0.99, other_inputs=False).ok
        fixed = layer_tests.fix(classifier, x, precision="BF16", min_agreement=0.99)
        assert fixed.ok and fixed.rewrites and fixed.report.results[0].agreement >= 0.99


@pytest.mark.parametrize(
    ("example", "shape", "flags", "names"),
    [
        ((1, 8), (3, 8), [], ["x.npy[0]", "x.npy[1]", "x.npy[2]"]),
        ((2, 8), (2, 5, 8), [], ["x.npy[0]", "x.npy[1]"]),
        ((2, 8), (6, 8), [], []),
        ((2, 8), (5, 8), ["--batch", "3"], ["x.npy[0:3]", "x.npy[3:5]"]),
        ((1, 8), (3, 8), ["--batch", "3"], []),
    ],
)
def test_one_file_may_hold_many_inputs(example, shape, flags, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(f"import torch\ndef build(): return torch.nn.Linear(8, 4), torch.ones{example}")
    np.save("x.npy", np.random.default_rng(0).normal(size=shape).astype("f4"))
    assert main(["compare", "net.py", "--inputs", "x.npy", "--min-agreement", "60%", "--json", "o.json", *flags]) == 0
    (result,) = json.loads(Path("o.json").read_text())["results"]
    assert (sorted(row["name"] for row in result["inputs"]), result["tasks"][0]["decisions"]) == (
        names,
        np.prod(shape[:-1]),
    )
