"""Reading and writing results files, and the commands report and diff."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from layer_tests.cli import main
from layer_tests.engine.backends.openvino_errors import diagnose
from layer_tests.results import results_file
from layer_tests.results.measures import InputResult
from layer_tests.results.result import Result, Stage, Status
from layer_tests.results.results_file import read
from layer_tests.results.results_writer import Writer, fields_of

FORMAT_1 = Path(__file__).with_name("format-1.jsonl")
BYTES = FORMAT_1.read_bytes()
LINES = BYTES.splitlines(keepends=True)
BOM = b"\xef\xbb\xbf"


@pytest.fixture
def save(tmp_path):
    def save(content, name="результаты 1.jsonl"):
        if not isinstance(content, bytes):
            records = ({"format": 1, "op": op, "case": op, "status": status} for op, status in content.items())
            content = "".join(f"{json.dumps(record)}\n" for record in records).encode()
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


def test_format_1_opens():
    found = read([FORMAT_1])
    assert [(record.op, record.status) for record in found.records.values()] == [
        *[("abs", "pass"), ("item", "skipped"), ("arange", "wrong_shape"), ("addr", "unsupported")],
        *[("cdist", "wrong_value"), ("expand", "pass"), ("expand", "crash"), ("flip", "error")],
    ]
    assert all("import openvino" in record.reproducer for record in found.records.values() if record.status.failed)
    assert not found.warnings


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(BYTES.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param(BOM + BYTES, id="bom"),
        pytest.param(b"\n" + BYTES.replace(b"\n", b"\n \n\n"), id="blank lines"),
        pytest.param(BYTES.rstrip(), id="no last newline"),
        pytest.param(BYTES.replace(b'"pass"', b'"PASS"').replace(b'"CPU"', b'"cpu"'), id="letter case"),
        pytest.param(BOM + LINES[0].rstrip() + LINES[1] + BOM + b"".join(LINES[2:]), id="concatenated"),
        pytest.param(BYTES.replace(b'"index": 0', b'"index": 0.0').replace(b'"abs"', b'" abs"'), id="edited"),
        pytest.param(BYTES + b"\0" * 100, id="zeros after a power cut"),
        pytest.param(BYTES.replace(b'"op":', b'"later": [1], "op":'), id="unknown field"),
    ],
)
def test_other_spellings_read_alike(content, save):
    assert read([save(content)]) == read([FORMAT_1])


@pytest.mark.parametrize("after", [b"", LINES[2], b"\n" + LINES[2]], ids=["last", "concatenated", "newline added"])
def test_a_cut_at_any_byte_loses_only_that_record(after, save):
    for length in range(1, len(LINES[0]) - 1):
        found = read([save(LINES[1] + LINES[0][:length] + after)])
        assert len(found.records) == 1 + bool(after), length
        assert "line 2: a record was cut off" in found.warnings[0]


def test_a_cut_inside_an_escape_loses_only_that_record(save):
    line = json.dumps({"format": 1, "op": "a", "status": "error", "message": 'é "b": \\ \n😀', "loss": -1e-9}).encode()
    for length in range(1, len(line)):
        found = read([save(LINES[1] + line[:length])])
        assert (len(found.records), len(found.warnings)) == (1, 1), length


def test_the_later_of_two_results_counts(save):
    found = read([save({"a": "crash", "b": "pass"}, "1"), save({"a": "pass"}, "2")])
    assert [record.status for record in found.records.values()] == ["pass", "pass"]
    assert "repeat an earlier case" in found.warnings[0]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "no results in"),
        (LINES[0] + b"oops\n" + LINES[1], "line 2"),
        (LINES[0].replace(b'"op":', b'"op"'), "line 1"),
        (b"\x89PNG\r\n", "line 1: this is not UTF-8"),
        (LINES[0].rstrip() + BOM + LINES[1], "line 1: this is no JSON Lines record"),
        (b"[1, 2]\n", "must be a JSON object"),
        (b'{"name": 1}\n', "has no 'op'"),
        (b'{\n  "op": "sin"\n}\n', "no JSON Lines record"),
        (b"[" * 100_000, "no JSON Lines record"),
        (BYTES.replace(b'"format": 1', b'"format": 2'), "upgrade layer-tests"),
        (BYTES.replace(b'"crash"', b'"crush"'), "Did you mean 'crash'"),
        (BYTES.replace(b'"message": ""', b'"message": 3'), "'message' must be"),
        (BYTES.decode().encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_and_harms_nothing(content, said, save, capsys):
    earlier = (Path(__file__).parents[1] / "released" / "b83ffc3" / "report.html").read_bytes()
    page, bad = save(earlier, "page.html"), save(content)
    for command in (["report", bad, "--html", page], ["diff", FORMAT_1, bad]):
        assert main(list(map(str, command))) == 2
        error = capsys.readouterr().err
        assert said in error
        assert bad.name in error
    assert page.read_bytes() == earlier


def test_an_endless_line_is_refused(save, monkeypatch):
    monkeypatch.setattr(results_file, "MAX_LINE", 1 << 20)
    with pytest.raises(ValueError, match="longer than 1 MiB"):
        read([save(b"x" * (2 << 20))])


def test_report_names_a_bad_path(tmp_path, save, capsys):
    results = save(BYTES)
    for source, page in [("absent", "a.html"), (results, "absent/a.html"), (results, "."), (results, results)]:
        assert main(["report", str(tmp_path / source), "--html", str(tmp_path / page)]) == 2
        assert str(tmp_path) in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [results]
    assert results.read_bytes() == BYTES


def test_a_full_disk_keeps_the_earlier_page(save, tmp_path):
    page = save(b"earlier", "page.html")
    done = subprocess.run(
        [sys.executable, "-B", "-m", "layer_tests", "report", FORMAT_1, "--html", page],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        cwd=Path(results_file.__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, page.read_bytes(), os.listdir(tmp_path)) == (2, b"earlier", ["page.html"])
    assert "page.html" in done.stderr


def test_report_says_what_was_cut_and_keeps_text_as_text(save, tmp_path, capsys):
    results = save(BYTES.replace(b'"addr"', b'"</script><b>[/red]\\u001b[2J"') + LINES[0][:30], "<b>.jsonl")
    assert main(["report", str(results), "--html", str(tmp_path / "page.html")]) == 0
    said, html = capsys.readouterr(), (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "was cut off" in said.err
    assert "was cut off" in html
    assert "<b>" not in html
    assert "[/red]" in said.out
    assert "\x1b[2J" not in said.out


def test_diff_tells_each_kind_of_change(save, capsys):
    old = save({"a": "pass", "b": "crash", "c": "error", "d": "pass", "e": "pass", "gone": "pass"}, "old")
    new = save({"a": "wrong_value", "b": "pass", "c": "hang", "d": "skipped", "e": "pass", "new": "crash"}, "new")
    assert main(["diff", str(old), str(new)]) == 1
    assert capsys.readouterr().out.splitlines() == [
        *("Regressions: 1", "  a: pass -> wrong_value", "Fixes: 1", "  b: crash -> pass"),
        *("Changed failures: 1", "  c: error -> hang", "Skipped in one run: 1", "  d: pass -> skipped"),
        "1 regressed, 1 fixed, 2 changed, 1 unchanged, 1 only in the old run, 1 only in the new run",
    ]


@pytest.mark.parametrize(("new", "code"), [({"a": "pass"}, 0), ({"a": "crash"}, 0), ({"b": "pass"}, 2)])
def test_diff_fails_only_on_a_regression_or_on_nothing(new, code, save):
    assert main(["diff", str(save({"a": "error"}, "old")), str(save(new, "new"))]) == code


def test_one_writer_at_a_time(save):
    path = save(BYTES)
    first = Writer(path, keep=False)
    with pytest.raises(OSError, match="Another run"):
        Writer(path, keep=True)
    first.close(ran=False)
    assert path.read_bytes() == BYTES


@pytest.mark.parametrize("end", [LINES[1][:-9], b"", LINES[1].rstrip()], ids=["cut", "whole", "no newline"])
def test_appending_mends_the_end(end, save):
    path = save(LINES[0] + end)
    writer = Writer(path, keep=True)
    writer.append([json.loads(LINES[2])])
    writer.close(ran=True)
    assert path.read_bytes() == LINES[0] + LINES[1] * end.endswith(b"}") + LINES[2]


def test_a_test_is_finished_only_with_its_last_result(save):
    path = save(b"")
    writer = Writer(path, keep=False)
    writer.append([{"op": "a", "case": "a", "status": "pass", "mode": "trace", "device": "CPU"}] * 2)
    writer.close(ran=True)
    assert (len(read([path]).records), read([path]).finished) == (2, {"a"})
    assert not read([save(path.read_bytes()[:-5])]).finished


def test_causes_differ_in_kind_not_in_size():
    frame = "RuntimeError: Exception from src/core.cpp:117:\nCheck 'a == b' failed at src/node.cpp:16:\n"
    one, same, other = (
        diagnose(frame + line).cause
        for line in ("Axis 3 is not in [2,5] of aten::flip/Slice_1", "Axis -1 is not in [7] of aten::roll/Roll", "No")
    )
    assert one == same == "Axis N is not in […] of …"
    assert other == "No"


def test_the_totals_give_each_kind_of_note_once(save, tmp_path, capsys):
    records = ({"op": f"op{n}", "status": "pass", "notes": [f"Output {n} was not judged."]} for n in range(5))
    results = save("".join(f"{json.dumps(record)}\n" for record in records).encode())
    assert main(["report", str(results), "--html", str(tmp_path / "page.html")]) == 0
    assert "Note: Output 0 was not judged.\n  5 results: op0, op1, op2 and 2 more\n" in capsys.readouterr().out


def test_every_field_of_a_result_is_plain_json_and_in_the_manual():
    rows = (InputResult("a", 0, Status.PASS, 0.0),)
    fields = fields_of(Result(Status.PASS, Stage.COMPARE, "ir", "CPU", "FP32", inputs=rows, loss=float("inf")))
    assert (type(fields["input_results"][0]["status"]), fields["loss"], "inputs" in fields) == (str, None, False)
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "results-format.md").read_text()
    assert [name for name in fields if f"`{name}`" not in manual] == []


def test_the_totals_count_random_programs_apart_from_operators(save, tmp_path, capsys):
    records = [
        {"op": "sin", "status": "pass"},
        {"op": "fuzz", "status": "pass"},
        *({"op": "fuzz", "status": "crash", "variant": kind} for kind in ("crash-a", "crash-a", "crash-b")),
    ]
    results = save("".join(f"{json.dumps(record)}\n" for record in records).encode())
    assert main(["report", str(results), "--html", str(tmp_path / "page.html")]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row for row in rows if row[:1] in (["crash"], ["pass"], ["all"])] == [
        *[["pass", "1", "1", "sin"], ["all", "1", "1"]],
        *[["crash", "3", "2"], ["pass", "1"], ["all", "4"]],
    ]
