"""What a release offered still works. Each folder here is named after a release's commit, and was made by it."""

import base64
import json
import re
import runpy
import shutil
import zlib
from collections import Counter
from pathlib import Path

import pytest

from layer_tests.cli import main
from layer_tests.results import file_kinds, output_files
from layer_tests.results.results_file import read

HERE = Path(__file__).parent
INTERFACE = runpy.run_path(str(HERE / "interface.py"))
RELEASES = {path.parent.name: path.parent for path in HERE.glob("*/interface.json")}
each_release = pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
# CHANGELOG.md has the upgrade step for each.
CHANGED_DEFAULTS = {"precision POSITIONAL_OR_KEYWORD 'FP32'": "precision POSITIONAL_OR_KEYWORD None"}


def still_takes(before, now):
    """Positional parameters keep their places, and new ones are optional."""
    before = [CHANGED_DEFAULTS.get(each, each) if CHANGED_DEFAULTS.get(each) in now else each for each in before]
    freed = [each.replace("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD") for each in before if "KEYWORD_ONLY" in each]
    now = [each.replace("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY") if each in freed else each for each in now]
    positional = [each for each in before if "POSITIONAL" in each]
    added = [each for each in now if each not in before]
    optional = all(not each.endswith(" required") or " VAR_" in each for each in added)
    return now[: len(positional)] == positional and set(before) <= set(now) and optional


@each_release
def test_names_arguments_and_flags(release):
    before = json.loads((release / "interface.json").read_text())
    now = INTERFACE["names"]() | dict.fromkeys(INTERFACE["flags"]())
    assert [name for name in before if name not in now] == []
    assert {name: now[name] for name, each in before.items() if each and not still_takes(each, now[name])} == {}


@each_release
def test_a_results_file_opens_whole(release, tmp_path):
    lines = [json.loads(line) for line in (release / "results.jsonl").read_text().splitlines()]
    results = read([release / "results.jsonl"])
    assert results.warnings == []
    for line, record in zip(lines, results.records.values(), strict=True):
        kept = ("op", "case", "status", "stage", "mode", "device", "precision", "message", "call", "reproducer")
        assert {key: getattr(record, key) for key in kept} == {key: line[key] for key in kept}
    assert main(["report", str(release / "results.jsonl"), "--html", str(tmp_path / "page.html")]) == 0
    packed = re.search(r'"cases":"([^"]*)"', (tmp_path / "page.html").read_text())[1]
    texts = json.loads(zlib.decompress(base64.b64decode(packed)))[0]
    assert [line["case"] for line in lines if line["status"] != "pass" and line["message"] not in texts] == []


@each_release
def test_a_sweep_resumes_from_old_results_and_obeys_old_known_failures(release, tmp_path, capsys):
    old, new = release / "results.jsonl", tmp_path / "results.jsonl"
    new.write_text("".join(line for line in old.read_text().splitlines(True) if '"op": "sin"' in line))
    axes = ["--op", "sin,nn.functional.softplus,special.airy_ai", "--max-samples", "3"]
    known = ["--known-failures", str(release / "known_failures.toml")]
    assert main(["sweep", *axes, *known, "--results", str(new), "--resume"]) == 0
    ran = Counter(json.loads(line)["op"] for line in new.read_text().splitlines())
    assert ran == {"sin": 1, "nn.functional.softplus": 3, "special.airy_ai": 3}
    assert main(["diff", str(old), str(new)]) == 0
    assert "0 changed, 7 unchanged" in capsys.readouterr().out


KINDS = {
    ".json": file_kinds.REPORT,
    ".html": file_kinds.REPORT,
    ".jsonl": file_kinds.RESULTS,
    ".txt": file_kinds.SCRIPT,
}
WRITTEN = sorted(path for path in HERE.glob("*/*") if path.suffix in KINDS and path.name != "interface.json")


@pytest.mark.parametrize("old", WRITTEN, ids=lambda path: str(path.relative_to(HERE)))
def test_what_a_release_wrote_is_replaced_only_by_its_own_kind(old, tmp_path):
    path = shutil.copyfile(old, tmp_path / "any name")
    for other in set(KINDS.values()) - {KINDS[old.suffix]}:
        with pytest.raises(FileExistsError):
            output_files.write(path, "new", other)
    assert path.read_bytes() == old.read_bytes()
    output_files.write(path, "new", KINDS[old.suffix])
    assert path.read_text() == "new"
