"""A run's results file, and what an earlier run left in it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from layer_tests.campaign.selection import WHOLE, Selection
from layer_tests.results.results_file import Record, read, without_folder
from layer_tests.results.results_writer import Writer


class Ledger:
    """`resumed` is given each record of a case that is finished already. With `read_only`, the file is not opened."""

    def __init__(
        self,
        path: Path,
        resume: bool,
        shard: tuple[int, int] = WHOLE,
        resumed: Callable[[Record], object] = lambda record: None,
        read_only: bool = False,
    ) -> None:
        # First, so that no other run adds to the file once it is read.
        self._writer = None if read_only else Writer(path, keep=resume)
        try:
            earlier = read([path] if resume and path.is_file() else [])
            finished = frozenset(earlier.finished)
            records = [record for record in earlier.records.values() if record.case in finished]
            for record in records:
                resumed(record)
        except BaseException:
            self.close(ran=False)
            raise
        self.selection = Selection(shard, finished, frozenset(each.case for each in records if not each.outcome))
        self.failed_before = {record.case for record in records if record.failed_its_run}
        self.warnings = earlier.warnings
        self.written = False

    def write(self, results: Sequence[Mapping[str, Any]]) -> None:
        """All results of one case."""
        if (short := without_folder(results[0]["case"])) in self.selection.folderless:
            self.failed_before.discard(short)  # This takes the place of that record.
        if self._writer:
            self._writer.append(results)
            self.written = True

    def close(self, ran: bool) -> None:
        if self._writer:
            self._writer.close(ran)
