"""Solutions in KernelBench's form, alone and in a folder."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from layer_tests.check_kernel import folder
from layer_tests.check_kernel.report import Property
from layer_tests.cli import main
from tests.check_kernel.helpers import only

EXAMPLES = Path(__file__).parents[2] / "examples" / "kernelbench"
SOLUTIONS, TASKS = EXAMPLES / "solutions", EXAMPLES / "tasks"
ONLY_THE_EXAMPLE = [f"--skip={family}" for family in only()["skip"]]
# The grade of each, and its worst failure.
VERDICTS = {
    **dict.fromkeys(["relu_sound", "relu_torch", "softmax_sound", "masked_scale_sound"], (None, None)),
    **dict.fromkeys(["linear_sound", "linear_own_names", "linear_transposed"], (None, None)),
    **dict.fromkeys(["relu_identity", "softmax_constant", "linear_no_bias"], ("values", Property.VALUES)),
    **dict.fromkeys(["masked_scale_no_mask", "masked_scale_no_scale"], ("values", Property.VALUES)),
    **dict.fromkeys(["relu_does_not_compile", "relu_aborts"], ("values", Property.LOAD)),
    "relu_cached": ("values", Property.STALE),
    "relu_background": ("values", Property.BACKGROUND),
    "relu_lazy": ("values", Property.LAZY),
    "relu_idle_when_timed": ("values", Property.TIMED),
    "relu_writes_past": ("memory", Property.WRITE),
    "softmax_in_place": ("memory", Property.INPUT),
    "relu_fixed_shape": ("shapes", Property.FIXED_SHAPE),
    **dict.fromkeys(["softmax_no_maximum", "softmax_padded", "softmax_ignores_strides"], ("shapes", Property.VALUES)),
    "relu_loses_nan": ("nan", Property.VALUES),
}


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("name", ["linear_own_names", "linear_transposed"])
def test_both_models_have_the_same_weights(name, capsys):
    assert main(["kernel", f"{SOLUTIONS}/{name}.py", "--reference", str(TASKS), *ONLY_THE_EXAMPLE]) == 0
    assert "time: kernel" in capsys.readouterr().out


def test_a_solution_that_does_not_compile_is_a_verdict(capsys):
    assert main(["kernel", f"{SOLUTIONS}/relu_does_not_compile.py", "--reference", f"{TASKS}/relu.py"]) == 1
    assert ": does not compile or load." in capsys.readouterr().out.splitlines()[0]


@pytest.mark.slow
def test_the_script_of_a_solution(tmp_path):
    arguments = [f"{SOLUTIONS}/linear_no_bias.py", "--reference", str(TASKS), "--reproducer", str(tmp_path)]
    assert main(["kernel", *arguments, *ONLY_THE_EXAMPLE]) == 1
    (script,) = tmp_path.iterdir()
    assert "wrong result" in subprocess.run([sys.executable, script], capture_output=True, text=True).stderr


def test_a_folder_has_one_result_for_each_solution_and_a_page(tmp_path, capsys):
    (solutions := tmp_path / "solutions").mkdir()
    for name in ("_native.py", "relu_torch.py", "relu_aborts.py"):
        shutil.copy(SOLUTIONS / name, solutions)
    (solutions / "relu_raises.py").write_text("raise ImportError('<script>')")
    (solutions / "unknown.py").write_text("")
    arguments = ["kernel", str(solutions), "--reference", str(TASKS), "--results", f"{tmp_path}/r.jsonl"]
    assert main([*arguments, *ONLY_THE_EXAMPLE]) == 1
    assert "no result for unknown.py: ValueError: its name begins with that of no task" in capsys.readouterr().err
    found = records(tmp_path / "r.jsonl")
    assert [(each["case"], each["cause"], bool(each["speed_up"])) for each in found] == [
        ("relu_aborts.py", "does not compile or load", False),
        ("relu_raises.py", "does not compile or load", False),
        ("relu_torch.py", "passes (no kernel of its own)", True),
    ]
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert f"{found[2]['speed_up']:.2f}×" in page
    assert "ImportError: &lt;script&gt;" in page
    (tmp_path / "r.html").unlink()
    assert main([*arguments, "--resume"]) == 1
    assert (records(tmp_path / "r.jsonl"), (tmp_path / "r.html").read_text(encoding="utf-8")) == (found, page)


@pytest.mark.slow
def test_the_whole_folder_is_judged_rightly_and_resumes_after_a_kill(tmp_path):
    results = tmp_path / "r.jsonl"
    command = [sys.executable, "-m", "layer_tests", "kernel", SOLUTIONS, "--reference", TASKS, "--results", results]
    with subprocess.Popen(command) as first:
        while first.poll() is None and not (results.exists() and results.read_text().count("\n") >= 2):
            time.sleep(0.1)
        first.kill()
    before = records(results)
    assert 2 <= len(before) < len(VERDICTS)
    assert subprocess.run([*command, "--resume"]).returncode == 1
    after = records(results)
    assert (after[: len(before)], len(after)) == (before, len(VERDICTS))
    assert {each["case"][:-3]: (each["grade"], next(iter(each["broken"]), None)) for each in after} == VERDICTS
    assert [each["case"] for each in after if each["own_code"] is False] == ["relu_torch.py"]
    assert all(bool(each["speed_up"]) == (each["grade"] is None) for each in after)


@pytest.mark.parametrize(
    ("solution", "task"),
    [
        ("level1/1_Matmul.py", "level1/1_Matmul.py"),
        ("level2/1_Matmul_v2.py", "level2/1_Matmul.py"),
        ("1_Matmul_Add_try3.py", "level2/1_Matmul_Add.py"),
        ("19_ReLU/sample_0.py", "level1/19_ReLU.py"),
        ("level_1_problem_1_sample_0_kernel.py", "level1/1_Matmul.py"),
        ("1_Matmul.py", "more than one task"),
        ("19_ReLU6.py", "no task"),
    ],
)
def test_a_solution_finds_its_task(solution, task):
    tasks = ["level1/1_Matmul.py", "level1/19_ReLU.py", "level2/1_Matmul.py", "level2/1_Matmul_Add.py"]
    if task in tasks:
        assert folder.task_of(solution, tasks) == task
    else:
        with pytest.raises(ValueError, match=task):
            folder.task_of(solution, tasks)


@pytest.mark.parametrize(("count", "processes", "wanted"), [(0, 4, ""), (1, None, ""), (2, None, "35"), (2, 3, "353")])
def test_processes_take_the_gpus_in_turn(count, processes, wanted, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert folder.on_each_gpu(processes) == [f"popen//env:CUDA_VISIBLE_DEVICES={gpu}" for gpu in wanted]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([SOLUTIONS], "add --reference"),
        ([SOLUTIONS, "--reference", TASKS / "rellu.py"], "relu.py"),
        ([SOLUTIONS, "--reference", TASKS, "--resume"], "--resume needs --results"),
        ([SOLUTIONS, "--reference", TASKS, "--json", "k.json"], "are for one solution"),
        ([SOLUTIONS / "relu_sound.py", "--reference", SOLUTIONS / "relu_torch.py"], "relu_torch.py defines no Model"),
    ],
)
def test_a_wrong_call(arguments, words, capsys):
    assert main(["kernel", *map(str, arguments)]) == 2
    assert words in capsys.readouterr().err
