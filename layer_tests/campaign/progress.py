"""What the user sees of a run: a bar on a terminal, a line a minute in a log, and a summary."""

import time
from collections import Counter
from dataclasses import replace

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

from layer_tests.reports.totals import print_totals
from layer_tests.results.result import Status
from layer_tests.results.results_file import Record

_LOG_SECONDS = 60


class Audience:
    """Follows a run in the controlling process, and ends with the table of totals. A feature may replace any part."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._statuses: Counter[Status] = Counter()

    def resumed(self, record: Record) -> None:
        """A record that the file already has."""
        self.records.append(replace(record, reproducer=""))

    def add(self, record: Record) -> None:
        """A new record, once it is in the file. An `OSError` stops the run."""
        self.resumed(record)
        self._statuses[record.status] += 1

    def line(self) -> str:
        failed = sum(count for status, count in self._statuses.items() if status.failed)
        return f"{self._statuses[Status.PASS]:,} pass, {failed:,} fail"

    def conclude(self, console: Console) -> None:
        """Also after Ctrl-C."""
        print_totals(self.records, console)


class ProgressBar(Progress):
    def __init__(self, audience: Audience, console: Console) -> None:
        columns = (
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[line]}", markup=False),
        )
        super().__init__(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._audience, self._logged = audience, time.monotonic()
        self._task = self.add_task("Checking", total=None, line="")

    def expect(self, cases: int) -> None:
        self.update(self._task, total=cases)

    def case_ended(self) -> None:
        self.update(self._task, advance=1, line=(line := self._audience.line()))
        if self.disable and time.monotonic() > self._logged + _LOG_SECONDS:
            self._logged, (task,) = time.monotonic(), self.tasks
            share = f"{task.completed:,.0f} of {task.total:,.0f}: " if task.total else ""
            print(share + line, file=self.console.file, flush=True)
