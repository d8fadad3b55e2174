"""The verdicts on a folder of solutions, as a table in the terminal and as a page."""

from pathlib import Path

import jinja2
from rich.console import Console
from rich.table import Table

from layer_tests.campaign.progress import Audience
from layer_tests.reports.totals import plain
from layer_tests.results import file_kinds, output_files
from layer_tests.results.results_file import Record


class Scoreboard(Audience):
    def __init__(self, page: Path | None) -> None:
        super().__init__()
        self._page = page

    def resumed(self, record: Record) -> None:
        self.records.append(record)

    def conclude(self, console: Console) -> None:
        records = sorted(self.records, key=lambda record: record.case)
        failed = sum(record.status.failed for record in records)
        summary = f"Solutions: {len(records) - failed} pass, {failed} fail."
        table = Table(box=None, pad_edge=False)
        for title in ("solution", "speed-up", "verdict"):
            table.add_column(title, overflow="fold")
        for record in records:
            table.add_row(*(plain(cell) for cell in (record.case, "".join(record.notes[:1]), record.cause)))
        console.print(table)
        console.print(summary, highlight=False)
        if self._page:
            environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
            text = environment.get_template("solutions.html").render(records=records, summary=summary)
            output_files.write(self._page, text, file_kinds.REPORT)
            console.print(plain(f"page: {self._page}"), soft_wrap=True)
