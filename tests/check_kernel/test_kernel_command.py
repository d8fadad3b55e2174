"""`layer-tests kernel`, the fixture, and the example."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from layer_tests.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "triton_softmax.py"
SOURCE = """\
import torch

def kernel(x):
    return torch.where(x > 0, x, 0)

def build():
    return kernel, torch.relu, (torch.randn(64),)

def two_values():
    return build()[:2]
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (path := tmp_path / "my kernel.py").write_text(SOURCE)
    return path


def test_a_script_fails_until_the_kernel_is_mended(file, tmp_path, capsys):
    assert main(["kernel", f"{file}:build", "--reproducer", f"{tmp_path}/out", "--json", f"{tmp_path}/k.json"]) == 1
    assert "wrong result, on (float32[1] with NaN)" in capsys.readouterr().out
    assert not json.loads((tmp_path / "k.json").read_text())["ok"]
    (script,) = (tmp_path / "out").iterdir()
    assert "CheckFailed" in subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    file.write_text(SOURCE.replace("x > 0, x, 0", "x < 0, 0, x"))
    assert subprocess.run([sys.executable, script]).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([":two_values"], "must return (kernel, reference, inputs), but returned 2 values"),
        ([":biuld"], "build"),
        ([":build", "--writes", "y"], "Choose from: 0, x"),
        ([":build", "--device", "CUP"], "CPU"),
    ],
)
def test_a_wrong_call(arguments, words, file, capsys):
    assert main(["kernel", f"{file}{arguments[0]}", *arguments[1:]]) == 2
    assert words in capsys.readouterr().err


def test_the_fixture(pytester):
    pytester.makepyfile(
        """
        import pytest, torch

        @pytest.mark.parametrize("kernel", [torch.relu, torch.abs])
        def test_relu(kernel, assert_kernel_matches):
            assert_kernel_matches(kernel, torch.relu, torch.linspace(-1, 1, 8), vary=False)
        """
    )
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*wrong result, on the example*", "*script: *failure_1_values.py"])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("function", "code", "words"), [("build", 1, "wrong result, on (float32[1, 3])"), ("build_mended", 0, "passes")]
)
def test_the_example(function, code, words, capsys):
    assert main(["kernel", f"{EXAMPLE}:{function}"]) == code
    assert words in capsys.readouterr().out
