"""`layer-tests sweep --models`."""

import json
import subprocess
import sys

import pytest

from layer_tests.cli import main


def sweep(path, *arguments):
    code = main(["sweep", "--results", str(path), *arguments])
    return code, {each["op"]: each for each in map(json.loads, path.read_bytes().splitlines())}


def test_models_share_a_file_with_operators_and_one_that_cannot_be_made_is_skipped(tmp_path):
    code, found = sweep(tmp_path / "r.jsonl", "--op=sin", "--max-samples=1", "--models", "GPT2", "resnet", "autoformer")
    statuses = {"transformers.gpt2": "pass", "transformers.resnet": "pass", "transformers.autoformer": "skipped"}
    assert (code, {op: each["status"] for op, each in found.items()}) == (0, {"sin": "pass", **statuses})
    assert "No tiny model could be made" in found["transformers.autoformer"]["message"]


@pytest.mark.pretrained
def test_a_model_that_is_wrong_at_another_length_comes_with_a_script_that_shows_it(tmp_path):
    code, found = sweep(tmp_path / "r.jsonl", "--models", "longformer")
    (record,) = found.values()
    assert (code, record["status"], record["capture_differs"]) == (1, "wrong_value", True)
    assert record["message"].startswith("With batch size 3 and length 37")
    (tmp_path / "script.py").write_text(record["reproducer"], encoding="utf-8")
    assert (
        "AssertionError"
        in subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True).stderr
    )


@pytest.mark.pretrained
def test_models_that_draw_random_numbers_are_traced_as_users_trace_them(tmp_path):
    code, found = sweep(tmp_path / "r.jsonl", "--models", "vit_mae", "big_bird")
    assert (code, found["transformers.vit_mae"]["plain_call"]) == (0, True), found


def test_a_misspelt_architecture_is_refused(tmp_path, capsys):
    assert main(["sweep", "--results", str(tmp_path / "r.jsonl"), "--models", "lama"]) == 2
    assert "'llama'" in capsys.readouterr().err
