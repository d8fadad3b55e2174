"""Which cases a run takes: those of its shard that are not finished."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from layer_tests.results.results_file import without_folder

WHOLE = (1, 1)


def shard_of(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise ValueError(f"a shard is I/N, from 1/N to N/N, not {text!r}")
    return int(found[1]), int(found[2])


@dataclass(frozen=True)
class Selection:
    """It is sent to each process, since one on another machine cannot read the results file."""

    shard: tuple[int, int] = WHOLE
    finished: frozenset[str] = frozenset()
    folderless: frozenset[str] = frozenset()
    """Those of the finished cases that the first release wrote, which named a test's file without its folder."""

    def is_due(self, name: str, number: int | None = None) -> bool:
        """By the case alone, so that shards agree whatever else each of them lists."""
        return self._in_shard(name, number) and name not in self.finished

    def due_among(self, tests: Sequence[str]) -> list[bool]:
        """For pytest's ids. A record that names no folder can stand only for the one test of that name."""
        namesakes = Counter(map(without_folder, tests))
        return [
            self._in_shard(name) and namesakes[short] > 1
            if (short := without_folder(name)) in self.folderless
            else self.is_due(name)
            for name in tests
        ]

    def _in_shard(self, name: str, number: int | None = None) -> bool:
        part, parts = self.shard
        return (zlib.crc32(without_folder(name).encode()) if number is None else number) % parts == part - 1
