"""Reading the results file: JSON Lines, one record a result. docs/reference/results-format.md describes it."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from layer_tests.results.causes import cause_of
from layer_tests.results.result import SIGNALS_FROM_OUTSIDE, Status
from layer_tests.support.names import choose

FORMAT = 1
MAX_LINE = 64 << 20
FUZZ_OP = "fuzz"
"""The `op` of every random program. It cannot tell of the outcome, or `diff` would not find the case in another run."""
BEGINNING = r'(?=\{"format")'
"""Within a string a quote is escaped, so this can only be where a record begins."""
# The parser stops at the start of an unfinished string, or of an unfinished number, word or escape.
_UNFINISHED = re.compile(r'"(?:[^"\\]|\\.)*+\\?|[^",:}]*')
_PADDING = " \t\r\n\0"
_STATUSES = {status.value: status for status in Status}
_NAMES = ("op", "case", "variant", "dtype", "inputs", "mode", "shapes", "device", "precision", "stage", "outcome")
_PROSE = ("message", "call", "reproducer", "known", "cause")
_SPELLING = dict.fromkeys(("dtype", "inputs", "mode", "shapes", "stage", "outcome"), str.lower)
_SPELLING |= dict.fromkeys(("device", "precision"), str.upper)


@dataclass(frozen=True, slots=True)
class Record:
    """What the reports read of a line."""

    status: Status
    op: str = ""
    case: str = ""
    variant: str = ""
    dtype: str = ""
    inputs: str = ""
    mode: str = ""
    shapes: str = ""
    device: str = ""
    precision: str = ""
    stage: str = ""
    message: str = ""
    call: str = ""
    reproducer: str = ""
    known: str = ""
    cause: str = ""
    notes: tuple[str, ...] = ()
    versions: str = ""
    remaining: int = 0
    """How many more results its test had."""
    outcome: str = ""
    """Of its pytest test. The first release wrote none, and no folder in `case` either."""
    killed: bool = False
    ops: str = ""
    """The operations of its graph, with spaces between them."""

    @property
    def failed_its_run(self) -> bool:
        return self.outcome == "failed" if self.outcome else self.status.failed and not self.known

    @property
    def name(self) -> str:
        return f"{self.op}.{self.variant}" if self.variant else self.op

    @property
    def setting(self) -> str:
        apart = self.inputs if self.inputs != "samples" else ""
        return " ".join(filter(None, [self.mode, self.shapes, self.device, self.precision, self.dtype, apart]))


Key = tuple[str, str, str, str, int]


def without_folder(case: str) -> str:
    """As the first release named it."""
    file, separator, test = case.partition("::")
    return f"{file.rpartition('/')[2]}{separator}{test}" if separator else case


def first_release_key(key: Key) -> Key:
    return (key[0], without_folder(key[1]), *key[2:])


@dataclass
class Results:
    records: dict[Key, Record] = field(default_factory=dict)
    """Of a case that is there twice, the later."""
    warnings: list[str] = field(default_factory=list)

    @property
    def finished(self) -> set[str]:
        """The cases whose last result is there, unless a worker of theirs was killed from outside."""
        records = self.records.values()
        return {each.case for each in records if not each.remaining} - {each.case for each in records if each.killed}


def read(paths: Sequence[Path]) -> Results:
    """A `ValueError` names the file, the line and the cause."""
    results, repeated = Results(), 0
    unnamed: Counter[str] = Counter()
    for path in paths:
        for number, fields in _objects(path, results.warnings):
            try:
                record, index = _record(fields)
            except ValueError as error:
                raise ValueError(f"{path}, line {number}: {error}") from None
            if not record.case:
                index = unnamed[record.op] = unnamed[record.op] + 1
            key = (record.op, record.case, record.mode, record.device, index)
            if record.outcome and (old := results.records.get(first_release_key(key))) and not old.outcome:
                results.records[key] = results.records.pop(first_release_key(key))
            repeated += key in results.records and not results.records[key].killed
            results.records[key] = record
    if repeated:
        results.warnings.append(f"{repeated:,} results repeat an earlier case. The later one counts.")
    return results


def read_some(paths: Sequence[Path]) -> Results:
    results = read(paths)
    if not results.records:
        raise ValueError(" ".join([f"there are no results in {', '.join(map(str, paths))}.", *results.warnings]))
    return results


def _objects(path: Path, warnings: list[str]) -> Iterator[tuple[int, Any]]:
    for number, line in _lines(path):
        try:
            yield number, json.loads(line)
            continue
        except (ValueError, RecursionError):
            pass
        # A file that was cut, or lacks its last newline, runs into the one that was appended to it.
        for text in filter(None, (part.strip(_PADDING) for part in re.split(BEGINNING, line))):
            try:
                yield number, json.loads(text)
            except (ValueError, RecursionError) as error:
                if not _is_cut(text):
                    raise ValueError(f"{path}, line {number}: this is no JSON Lines record ({error})") from None
                warnings.append(f"{path}, line {number}: a record was cut off, and is left out.")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), b""), 1):
            if len(line) > MAX_LINE:
                raise ValueError(f"{path}, line {number}: it is longer than {MAX_LINE >> 20} MiB")
            try:
                yield number, line.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise ValueError(f"{path}, line {number}: this is not UTF-8, which JSON Lines requires") from None


def _is_cut(text: str) -> bool:
    """Whether `text` is only the beginning of a record. We write ASCII, so no cut splits a character."""
    try:
        json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError as error:
        return '{"'.startswith(text[:2]) and bool(_UNFINISHED.fullmatch(text, error.pos))
    except (ValueError, RecursionError):
        pass
    return False


def record_of(fields: dict[str, Any]) -> Record:
    """What `read` makes of a result once it is written."""
    return _record(json.loads(json.dumps(fields, default=str)))[0]


def _record(fields: Any) -> tuple[Record, int]:
    if not isinstance(fields, dict):
        raise ValueError("a record must be a JSON object, on one line")
    if "op" not in fields:
        fields = {key.lower(): value for key, value in fields.items()}
    if (version := fields.get("format", FORMAT)) not in (FORMAT, str(FORMAT)):
        advice = "; upgrade layer-tests to read a newer one" if isinstance(version, int) and version > FORMAT else ""
        raise ValueError(f"its format is {version!r}, and this release reads format version {FORMAT}{advice}")
    for name in ("op", "status"):
        if not isinstance(fields.get(name), str) or not fields[name]:
            raise ValueError(f"the record has no {name!r}, so this is no results file")
    texts: dict[str, Any] = {}
    for name in _NAMES + _PROSE:
        if text := _typed(fields, name, str):
            texts[name] = sys.intern(text if name in _PROSE else _SPELLING.get(name, str)(text.strip()))
    versions = _typed(fields, "versions", dict)
    status = _STATUSES.get(fields["status"]) or Status(choose(fields["status"], _STATUSES, "status"))
    # The first release wrote neither `cause` nor `killed`.
    if status is not Status.PASS and "cause" not in texts:
        texts["cause"] = cause_of(texts.get("message", "")) or status
    is_unsaid = fields.get("killed") is None
    record = Record(
        status,
        notes=tuple(sys.intern(str(note)) for note in _typed(fields, "notes", list)),
        killed=fields.get("signal") in SIGNALS_FROM_OUTSIDE if is_unsaid else _typed(fields, "killed", bool),
        versions=sys.intern(_versions(versions)),
        ops=sys.intern(" ".join(map(str, ops)) if isinstance(ops := fields.get("ops"), list) else ""),
        remaining=_typed(fields, "remaining", int),
        **texts,
    )
    return record, _typed(fields, "index", int)


def _typed(fields: Mapping[str, Any], name: str, kind: type) -> Any:
    value = fields.get(name)
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # As a data frame writes it back.
    if value and not isinstance(value, kind):
        raise ValueError(f"{name!r} must be of type {kind.__name__}, not {type(value).__name__}")
    return value or kind()


def _versions(versions: Mapping[str, Any]) -> str:
    titles = {"openvino": "OpenVINO ", "torch": "torch ", "device": ""}
    found = [f"{title}{versions[name]}" for name, title in titles.items() if name in versions]
    return ", ".join(found) if len(found) > 1 else ""
