"""The kinds of file that we write, told by their content. Those of earlier releases count too."""

import codecs
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from layer_tests.results.result import Result, Status

SCRIPT_HEADING = "# Exits with an error for as long as this is so:\n#\n"
_HEAD_BYTES, _LINE_BYTES = 1 << 20, 64 << 20
_PAGE = re.compile(
    r'<!doctype html>\s*<html[^>]*>\s*<head>\s*(<meta [^>]*>\s*)*<meta name="generator" content="layer-tests">'
)
_PAGE_WITHOUT_GENERATOR = re.compile(
    r'<!doctype html>\n<html lang="en">\n<head>\n(<meta [^>]*>\n){2,3}'
    r'(<link rel="icon" href="data:,">\n<title>[^<]* · |<title>Operator support: )layer-tests</title>\n<style>'
)
_JSON_REPORT = re.compile(r'\s*\{\s*"version":\s*"[^"]*",\s*"(model|kernel)":')
_RECORD_START = b'{"format": 1, "op": "'
_RECORD_FIELDS = {each.name for each in fields(Result)} | {"op", "case", "variant", "dtype", "shapes", "call", "index"}
_STATUSES = {status.value for status in Status}


@dataclass(frozen=True)
class FileKind:
    name: str
    matches: Callable[[Path], bool]


def _is_script(path: Path) -> bool:
    return _head(path).startswith(SCRIPT_HEADING)


def _is_report(path: Path) -> bool:
    head = _head(path)
    if _PAGE.match(head) or _PAGE_WITHOUT_GENERATOR.match(head):
        return True
    # Another's JSON may be huge, and is not read to its end.
    match _parsed(path.read_bytes()) if _JSON_REPORT.match(head) else None:
        case {"ok": bool(), "pairs": list(), "results": list()}:
            return True
    return False


def _is_results(path: Path) -> bool:
    """Each line is a record, or the beginning of one that was cut off."""
    begun = False
    with path.open("rb") as file:
        for raw in iter(lambda: file.readline(_LINE_BYTES), b""):
            line = raw.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n\0" if begun else None)
            # Parsing every line of a whole sweep would take seconds.
            if not line or (begun and line.startswith(_RECORD_START)):
                continue
            if isinstance(value := _parsed(line), dict):
                if not _is_record({key.lower(): each for key, each in value.items()}):
                    return False
            elif not _RECORD_START.startswith(line.partition(_RECORD_START)[0]):
                return False
            begun = True
    return True


def _is_record(record: dict[str, Any]) -> bool:
    if not (isinstance(record.get("op"), str) and isinstance(record.get("status"), str)):
        return False
    if record["status"].strip().lower() not in _STATUSES:
        return {"format", "case", "stage"} <= record.keys()
    # The format asks for no more than `op` and `status`, but another program's log may have those too.
    return {"format", "case"} <= record.keys() or record.keys() <= _RECORD_FIELDS | {"format"}


def weights_size(path: Path) -> int | None:
    """The size of the .bin that belongs to an IR's .xml. None for any other file."""
    try:
        with path.open("rb") as file:
            elements = (element for _, element in ElementTree.iterparse(file, ["start"]))
            if (root := next(elements)).tag != "net" or not root.get("version", "").isdecimal():
                return None
            spans = [(each.get("offset", ""), each.get("size", "")) for each in elements]
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    ends = (int(offset) + int(size) for offset, size in spans if offset.isdecimal() and size.isdecimal())
    return None if root.find("layers") is None else max(ends, default=0)


def _head(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_HEAD_BYTES)


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


REPORT = FileKind("report of layer-tests", _is_report)
RESULTS = FileKind("results file of layer-tests", _is_results)
SCRIPT = FileKind("reproducer of layer-tests", _is_script)
IR = FileKind("OpenVINO IR", lambda path: weights_size(path) is not None)
