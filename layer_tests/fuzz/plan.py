"""What a run is asked to do. The process that directs a run imports no torch."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from layer_tests.results.known_failures import Entry
from layer_tests.results.results_file import FUZZ_OP


@dataclass(frozen=True)
class Setting:
    mode: str
    device: str
    precision: str


@dataclass(frozen=True)
class Plan:
    seed: int = 0
    settings: tuple[Setting, ...] = (Setting("trace", "CPU", "FP32"),)
    """Each program is run in all of them."""
    shapes: tuple[str, ...] = ("dynamic", "static")
    """Each program is run with one of them."""
    timeout: float = 60
    known: tuple[Entry, ...] = ()
    programs: int | None = None
    shard: tuple[int, int] = (1, 1)

    def shapes_of(self, number: int) -> str:
        # In turn, but shifted now and then, so that every shard gets both.
        return self.shapes[number.bit_count() % len(self.shapes)]

    def case(self, number: int, setting: Setting) -> str:
        where = f"{setting.mode}-{self.shapes_of(number)}-{setting.device}-{setting.precision}"
        return f"{FUZZ_OP}[{self.seed}-{number}-{where}]"

    def due(self, finished: Collection[str] = ()) -> Iterator[tuple[int, Setting]]:
        part, parts = self.shard
        numbers = itertools.count(part - 1, parts) if self.programs is None else range(part - 1, self.programs, parts)
        for number in numbers:
            yield from ((number, each) for each in self.settings if self.case(number, each) not in finished)
