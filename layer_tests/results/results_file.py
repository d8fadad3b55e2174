"""The results file: JSON Lines, one record a result. docs/reference/results-format.md describes it."""

import codecs
import contextlib
import errno
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from layer_tests.results import file_kinds, output_files
from layer_tests.results.causes import cause_of
from layer_tests.results.result import Result, Status
from layer_tests.support.names import choose

FORMAT = 1
MAX_LINE = 64 << 20
FUZZ_OP = "fuzz"
"""The `op` of every random program. It cannot tell of the outcome, or `diff` would not find the case in another run."""
# Within a string a quote is escaped, so this can only be where a record begins.
_BEGINNING = re.compile(rb'(?=\{"format")')
_BEYOND_ANY_END = 1 << 40
_PADDING = b" \t\r\n\0"
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGQUIT")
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
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), b""), 1):
            if len(line) > MAX_LINE:
                raise ValueError(f"{path}, line {number}: it is longer than {MAX_LINE >> 20} MiB")
            if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise ValueError(f"{path}: save it as UTF-8, as JSON Lines requires")
            try:
                yield number, json.loads(line.decode("utf-8-sig"))
                continue
            except (ValueError, RecursionError):
                pass
            # A file that was cut, or lacks its last newline, runs into the one that was appended to it.
            for part in _BEGINNING.split(line):
                if not (text := part.removesuffix(codecs.BOM_UTF8).removeprefix(codecs.BOM_UTF8).strip(_PADDING)):
                    continue
                try:
                    yield number, json.loads(text.decode())
                except (ValueError, RecursionError) as error:
                    if not _is_cut(text, error):
                        raise ValueError(f"{path}, line {number}: this is no JSON Lines record ({error})") from None
                    warnings.append(f"{path}, line {number}: a record was cut off, and is left out.")


def _is_cut(text: bytes, error: Exception) -> bool:
    """Whether `text` is only the beginning of a record."""
    if not (text.startswith(b'{"') or text == b"{"):
        return False
    if isinstance(error, UnicodeDecodeError):
        return error.end == len(text)
    # The parser stops at the start of an unfinished number, word or escape.
    return isinstance(error, json.JSONDecodeError) and (
        error.msg.startswith("Unterminated string") or not re.search(r'[",:}]', error.doc[error.pos :])
    )


def fields_of(result: Result) -> dict[str, Any]:
    """A result as it is written: plain JSON, which xdist can carry too."""
    fields: dict[str, Any] = json.loads(json.dumps(asdict(result), default=str), parse_constant=lambda _: None)
    # In the file, `inputs` is an axis of the sweep.
    fields["input_results"] = fields.pop("inputs")
    return fields | {"outputs": [row for row in fields["outputs"] if Status(row["status"]).failed]}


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
        killed=fields.get("signal") in _FROM_OUTSIDE if is_unsaid else _typed(fields, "killed", bool),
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


def check_writable(path: Path, keep: bool) -> None:
    try:
        output_files.check(path, file_kinds.RESULTS, appending=keep)
    except FileExistsError:
        if keep and path.is_file():
            read([path])  # It names the line that is damaged, which the user may then mend.
        raise


class Writer:
    """The one writer of a file. What the file held stays until there is something to put in its place."""

    def __init__(self, path: Path, keep: bool) -> None:
        check_writable(path, keep)
        self.path, self._keep, self._begun = path, keep, False
        self._created, self._stream = not path.exists(), output_files.is_stream(path)
        with output_files.naming(path), contextlib.ExitStack() as self._opened:
            self._file = self._open(path)
            self._opened = self._opened.pop_all()

    def append(self, results: Iterable[Mapping[str, Any]]) -> None:
        """The results of one test, at once and unbuffered, so that a kill loses none that was finished."""
        listed, seen = list(results), Counter[tuple[str, str]]()
        lines = []
        for position, result in enumerate(listed, 1):
            where = (result["mode"], result["device"])
            place = {"index": seen[where], "remaining": len(listed) - position}
            seen[where] += 1
            fields = {"format": FORMAT, "op": result["op"], **result, **place}
            lines.append(json.dumps(fields, allow_nan=False, default=str) + "\n")
        self._write("".join(lines).encode())

    def close(self, ran: bool) -> None:
        """A run that was refused leaves the file as it found it."""
        with self._opened:
            if ran:
                self._write(b"")
            elif self._created and self._is_in_place() and not os.fstat(self._file).st_size:
                if sys.platform == "win32":
                    self._opened.close()
                self.path.resolve().unlink()

    def _open(self, path: Path) -> int:
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | output_files.BINARY
        file = output_files.open_stream(path) if self._stream else os.open(path, flags, 0o666)
        self._opened.callback(os.close, file)
        if not (self._stream or _lock(file)):
            raise OSError(errno.EBUSY, "Another run is writing to it")
        return file

    def _is_in_place(self) -> bool:
        return self.path.exists() and os.path.samestat(self.path.stat(), os.fstat(self._file))

    def _write(self, data: bytes) -> None:
        with output_files.naming(self.path):
            if self._begun or self._stream:
                _write_all(self._file, data)
            elif self._keep or (self._is_in_place() and not os.fstat(self._file).st_size):
                output_files.check(self.path, file_kinds.RESULTS, appending=True)
                self._mend_end()
                _write_all(self._file, data)
            elif sys.platform == "win32":
                # An open file cannot be replaced, and closing it would give up the lock.
                output_files.check(self.path, file_kinds.RESULTS, appending=True)
                os.ftruncate(self._file, 0)
                _write_all(self._file, data)
            else:
                # The earlier file stays locked, for a run that has opened it already.
                with output_files.replacing(self.path, file_kinds.RESULTS) as draft:
                    self._file = self._open(draft)
                    _write_all(self._file, data)
        self._begun = True

    def _mend_end(self) -> None:
        size = os.fstat(self._file).st_size
        end = _last_bytes(self._file, min(size, MAX_LINE))
        unfinished = _BEGINNING.split(end[end.rfind(b"\n") + 1 :])[-1]
        try:
            json.loads(unfinished.decode("utf-8-sig"))
        except ValueError:
            size -= len(unfinished)
        os.ftruncate(self._file, size)
        if size and _last_bytes(self._file, 1) != b"\n":
            os.write(self._file, b"\n")


def _lock(file: int) -> bool:
    """Until it is closed. Not filelock's, which on Windows would keep readers from the first byte."""
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(file, _BEYOND_ANY_END, os.SEEK_SET)
            msvcrt.locking(file, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _last_bytes(file: int, count: int) -> bytes:
    os.lseek(file, -count, os.SEEK_END)
    return os.read(file, count)


def _write_all(file: int, data: bytes) -> None:
    while data:
        data = data[os.write(file, data) :]
