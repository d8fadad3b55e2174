"""Writing the results file, so that a kill or a full disk loses no result that was finished."""

import contextlib
import errno
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from layer_tests.results import file_kinds, output_files
from layer_tests.results.result import Result, Status
from layer_tests.results.results_file import BEGINNING, FORMAT, MAX_LINE, read

_BEYOND_ANY_END = 1 << 40


def fields_of(result: Result) -> dict[str, Any]:
    """A result as it is written: plain JSON, which xdist can carry too."""
    fields: dict[str, Any] = json.loads(json.dumps(asdict(result), default=str), parse_constant=lambda _: None)
    # In the file, `inputs` is an axis of the sweep.
    fields["input_results"] = fields.pop("inputs")
    return fields | {"outputs": [row for row in fields["outputs"] if Status(row["status"]).failed]}


def _check_writable(path: Path, keep: bool) -> None:
    try:
        output_files.check(path, file_kinds.RESULTS, appending=keep)
    except FileExistsError:
        if keep and path.is_file():
            read([path])  # It names the line that is damaged, which the user may then mend.
        raise


class Writer:
    """The one writer of a file. What the file held stays until there is something to put in its place."""

    def __init__(self, path: Path, keep: bool) -> None:
        _check_writable(path, keep)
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
        unfinished = re.split(BEGINNING.encode(), end[end.rfind(b"\n") + 1 :])[-1]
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
