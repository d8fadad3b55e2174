"""Windows' paths, names and quoting. These rules are plain text, so any system can test them."""

import io
import sys
from pathlib import Path, PureWindowsPath

import pytest

from layer_tests.cli import main
from layer_tests.cli.model_paths import ModelName
from layer_tests.support import shell
from layer_tests.support.names import forbidden_on_windows


@pytest.mark.parametrize(
    ("text", "place", "function"),
    [
        (r"C:\my models\m.py:make", r"C:\my models\m.py", "make"),
        (r"C:\models\m.py", r"C:\models\m.py", "build"),
        ("C:/models/m.pt2", "C:/models/m.pt2", "build"),
        (r"\\server\share\m.py:Net.make", r"\\server\share\m.py", "Net.make"),
        ("m:make", "m", "make"),
    ],
)
def test_a_drive_s_colon_names_no_function(text, place, function):
    assert ModelName.of(text) == ModelName(place, function)


def test_a_drive_is_no_module():
    with pytest.raises(ValueError, match=r"is no FILE\.py"):
        ModelName.of(r"C:\models\m.txt")


@pytest.mark.parametrize(
    ("path", "part"),
    [
        (r"C:\out\..\report 1.json", ""),
        (r"\\?\C:\out\auxiliary.json", ""),
        (r"out\12:30.json", "12:30.json"),
        (r"out\Aux.json", "Aux.json"),
        (r"why?\a.json", "why?"),
        (r"out.\a.json", "out."),
    ],
)
def test_names_that_windows_forbids(path, part):
    assert forbidden_on_windows(PureWindowsPath(path)) == part


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"--results=C:\runs\r.jsonl", r"--results=C:\runs\r.jsonl"),
        (r"C:\my runs\r.jsonl", r'"C:\my runs\r.jsonl"'),
        ("t.py::test[a-1]", '"t.py::test[a-1]"'),
        ("--op=sin,cos", '"--op=sin,cos"'),
        ("-kx.y", '"-kx.y"'),
        ("@list", '"@list"'),
        ("", '""'),
        ("$(calc); it's", "'$(calc); it''s'"),
        ("$a’b", "'$a’’b'"),
        ("a”;b", "'a”;b'"),
    ],
)
def test_a_word_stays_text_in_powershell(word, quoted):
    assert shell.for_powershell(["pytest", word], {}) == f"pytest {quoted}"


def test_variables_come_before_the_command():
    assert shell.for_powershell(["pytest"], {"MODE": "a b"}) == "$env:MODE='a b'; pytest"
    assert shell.for_sh(["pytest"], {"MODE": "a b"}) == "MODE='a b' pytest"


def test_an_output_that_is_not_utf_8(tmp_path, monkeypatch):
    results = Path(tmp_path, "r.jsonl")
    results.write_text('{"op": "sin", "status": "pass", "notes": ["модель µ"]}', encoding="utf-8")
    # As Python sets up a pipe on a Windows in western Europe.
    pipe = io.TextIOWrapper(printed := io.BytesIO(), "cp1252", "surrogateescape", write_through=True)
    monkeypatch.setattr(sys, "stdout", pipe)
    assert main(["report", str(results), "--html", str(tmp_path / "page.html")]) == 0
    assert rb"\u043c\u043e" in printed.getvalue() and "µ".encode("cp1252") in printed.getvalue()
