"""What a run has found so far: counts, and the shortest example of each kind."""

import math
import re
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from layer_tests.campaign.progress import Audience
from layer_tests.reports.totals import WORST_FIRST, plain
from layer_tests.results import output_files
from layer_tests.results.result import Status
from layer_tests.results.results_file import FUZZ_OP, Record

ALONE = "-alone"
"""Ends the name of a kind that one operator shows by itself."""
_ALONE_FOLDER = "alone"
_SCRIPT_NAMES = rf"({'|'.join(Status)})-[\w-]*\.py"


def check_folder(scripts: Path, others: list[Path]) -> None:
    """Whether a `Tally` may write its scripts there. `others` are the command's other files."""
    for folder in (scripts, scripts / _ALONE_FOLDER):
        output_files.check_scripts(folder, _SCRIPT_NAMES, others)


@dataclass
class FindingKind:
    example: Record
    count: int = 0
    unknown: int = 0
    """How many of them no known failure covers."""

    @property
    def name(self) -> str:
        return self.example.variant

    @property
    def alone(self) -> bool:
        return self.name.endswith(ALONE)


class Tally(Audience):
    """It keeps no record but the examples, so its memory does not grow with the run."""

    def __init__(self, scripts: Path | None = None, targets: int = 1) -> None:
        super().__init__()
        self.statuses: Counter[Status] = Counter()
        self.kinds: dict[str, FindingKind] = {}
        self._scripts, self._targets = scripts, targets
        self._ran, self._began = 0, 0.0

    @property
    def new(self) -> list[FindingKind]:
        """The kinds that need several operations, and are not known."""
        return [kind for kind in self.kinds.values() if kind.unknown and not kind.alone]

    def resumed(self, record: Record) -> None:
        if record.op == FUZZ_OP:
            self._count(record)

    def add(self, record: Record) -> None:
        self._began = self._began or time.monotonic()
        self._ran += 1
        self._count(record)

    def line(self) -> str:
        programs = math.ceil(self._ran / self._targets)
        rate = max(self._ran - 1, 0) / self._targets / max(time.monotonic() - self._began, 1e-3)
        return f"{programs:,} programs, {rate:.1f} a second; kinds in combination: {len(self.new)}"

    def _count(self, record: Record) -> None:
        """A kind's script is written as soon as it is found, so that a kill loses none."""
        self.statuses[record.status] += 1
        if not record.status.failed:
            return
        kind = self.kinds.setdefault(record.variant, FindingKind(record))
        kind.count, kind.unknown = kind.count + 1, kind.unknown + (not record.known)
        kind.example = min(kind.example, record, key=_rank)
        if self._scripts and kind.example is record and record.reproducer:
            folder = self._scripts / _ALONE_FOLDER if kind.alone else self._scripts
            # The name may come from a file, and must not lead out of the folder.
            name = re.sub(r"[^A-Za-z0-9_-]", "_", kind.name)[:120]
            output_files.write_script(folder / f"{name}.py", record.reproducer)

    def conclude(self, console: Console) -> None:
        if self._ran:
            print(self.line(), file=sys.stderr)
        parts = {
            "Only in combination": self.new,
            "One operator is enough": [kind for kind in self.kinds.values() if kind.unknown and kind.alone],
            "Known": [kind for kind in self.kinds.values() if not kind.unknown],
        }
        for title, kinds in parts.items():
            if kinds:
                console.print(plain(f"{title}: {len(kinds)} kind{'s' * (len(kinds) > 1)}"), style="bold")
            for kind in sorted(kinds, key=lambda kind: (WORST_FIRST.index(kind.example.status), kind.name)):
                example = kind.example
                console.print(plain(f"  {kind.name} ({kind.count:,}×), {example.setting}"), soft_wrap=True)
                console.print(plain(f"      {example.known or example.call}"), soft_wrap=True)
        counts = [f"{self.statuses[status]:,} {status}" for status in WORST_FIRST if self.statuses[status]]
        console.print(plain(f"{self.statuses.total():,} results: {', '.join(counts) or 'none'}"), soft_wrap=True)


def _rank(record: Record) -> tuple[bool, bool, int, str]:
    return bool(record.known), not record.reproducer, len(record.call), record.case
