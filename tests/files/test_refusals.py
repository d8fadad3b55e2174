"""No output replaces a file of the user's."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import openvino
import pytest
import torch

import layer_tests

RELEASED = Path(__file__).parents[1] / "released" / "b83ffc3"
RECORD = (RELEASED / "results.jsonl").read_text().splitlines(keepends=True)[0]
FOREIGN = {
    "source": "import torch\n",
    "known failures": (RELEASED / "known_failures.toml").read_text(),
    "indented JSON": json.dumps({"version": "1", "model": "bert", "ok": True, "results": []}, indent=2),
    "another program's log": '{"op": "upload", "status": "error", "user": "kim"}\n',
    "a record, then notes": f"{RECORD}Ask Kim about this one.\n",
    "a page about us": "<!doctype html>\n<html><head><title>Notes · layer-tests</title></head></html>",
    "zeros": "\0" * 64,
}
OUTPUTS = [
    "compare m.py:never --json mine",
    "compare m.py:never --html mine",
    "locate m.py:never --json mine",
    "fix m.py:never --output new.xml --json mine",
    "kernel m.py:never --json mine",
    "fuzz --programs 1 --results mine",
    "sweep --op sin --results mine",
    f"report {RELEASED / 'results.jsonl'} --html mine",
]


def contents():
    return {path: path.read_bytes() if path.is_file() else None for path in Path().rglob("*")}


@pytest.fixture
def refused(run):
    def refused(command):
        before = contents()
        code, out, err = run(command)
        assert (code, out, contents()) == (2, "", before), err
        assert "the work has begun" not in err
        return err

    return refused


@pytest.mark.parametrize("content", FOREIGN.values(), ids=FOREIGN)
@pytest.mark.parametrize("command", OUTPUTS, ids=lambda command: command.split()[0])
def test_a_file_of_the_users_is_refused(command, content, refused):
    Path("mine").write_text(content)
    assert "cannot write mine: it exists, and is no" in refused(command)


def test_a_link_is_no_way_round(refused):
    Path("layers.py").write_text(FOREIGN["source"])
    Path("mine").symlink_to("layers.py")
    assert "cannot write mine" in refused(OUTPUTS[0])


@pytest.mark.parametrize("command", ["fuzz --programs 1", "sweep --op sin"])
def test_resuming_names_the_line_that_is_no_record(command, refused):
    Path("mine").write_text(FOREIGN["a record, then notes"])
    assert "mine, line 2" in refused(f"{command} --results mine --resume")


@pytest.mark.parametrize(
    "xml", [None, "", "<config/>", (RELEASED / "fixed.xml").read_text()], ids=lambda x: f"{x!s:.8}"
)
def test_a_checkpoint_is_not_taken_for_weights(xml, refused):
    torch.save(torch.nn.Linear(4, 4).state_dict(), "pytorch_model.bin")
    if xml is not None:
        Path("pytorch_model.xml").write_text(xml)
    assert "cannot write pytorch_model." in refused("fix m.py:never --output pytorch_model.xml")


@pytest.mark.parametrize("checkpoint", ["link.bin", "store/real.bin"])
def test_a_checkpoint_is_safe_at_both_ends_of_a_link(checkpoint, refused):
    Path("store").mkdir()
    Path("link.xml").symlink_to("store/real.xml")
    Path(checkpoint).write_text("weights")
    assert checkpoint in refused("fix m.py:never --output link.xml")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("compare m.py:never --json empty --html same", "already written"),
        ("compare m.py:never --json new --html ./new", "already written"),
        ("fix m.py:never --output link.xml --json real.bin", "already written"),
        ("fuzz --programs 1 --results empty --known-failures same", "is read by this command"),
        ("sweep --op sin --results empty --known-failures same", "is read by this command"),
        ("locate m.py:never --json bugs --reproducer bugs/new", "both a file and a folder"),
        ("locate m.py:never --json culprit_1_softplus.py --reproducer .", "a reproducer would replace"),
        ("fuzz --programs 1 --results bugs --reproducer bugs", "both a file and a folder"),
    ],
)
def test_one_file_has_one_use(command, said, refused):
    Path("empty").touch()
    os.link("empty", "same")
    Path("link.xml").symlink_to("real.xml")
    assert said in refused(command)


def test_a_reproducer_that_has_become_the_model_is_not_replaced(refused):
    Path("culprit_1_softplus.py").write_text((RELEASED / "reproducer.txt").read_text())
    assert "a reproducer would replace" in refused("locate culprit_1_softplus.py:calls --reproducer .")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("locate m.py:never", "culprit_1_softplus.py"),
        ("kernel m.py:never", "failure_1_error.py"),
        ("fuzz --programs 1 --results new", "alone/wrong_value-softplus-alone.py"),
    ],
)
def test_a_file_of_the_users_among_the_reproducers(command, name, refused):
    Path("bugs/alone").mkdir(parents=True)
    Path("bugs", name).write_text(FOREIGN["source"])
    assert f"cannot write bugs/{name}" in refused(f"{command} --reproducer bugs")


@pytest.mark.planted(softplus="ignores_arguments")
def test_a_file_that_appears_during_the_work_stays_and_the_answer_is_printed(run):
    Path("m.py").write_text(Path("m.py").read_text() + "\nopen('late.json', 'w').write('mine')")
    code, out, err = run("compare m.py:build --json late.json")
    assert (code, Path("late.json").read_text()) == (2, "mine")
    assert "wrong_value" in out and "cannot write late.json" in err


def test_save_follows_the_rule():
    fixed = layer_tests.fix(torch.nn.Linear(4, 4), (torch.randn(2, 4),))
    Path("model.bin").write_text("mine")
    before = contents()
    with pytest.raises(FileExistsError, match=r"model\.bin"):
        fixed.save("model.xml")
    assert contents() == before
    openvino.save_model(fixed.model, "model.xml", compress_to_fp16=True)
    size = Path("model.bin").stat().st_size
    fixed.save("model.xml")
    assert Path("model.bin").stat().st_size > size


@pytest.mark.parametrize(
    ("arguments", "said"),
    [("--layer-results=m.py", "is no results file"), ("--layer-results=new --junitxml=new", "already written")],
)
def test_the_plugin_follows_the_rule(arguments, said):
    Path("test_nothing.py").write_text("def test_nothing():\n    open('ran', 'w').close()\n")
    before = contents()
    command = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, contents()) == (pytest.ExitCode.USAGE_ERROR, before)
    assert said in done.stderr


def test_results_are_not_replaced_by_a_page(refused):
    shutil.copyfile(RELEASED / "results.jsonl", "mine")
    assert "is no report" in refused(OUTPUTS[-1])
