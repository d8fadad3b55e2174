"""A run in a few lines: results and operators by status, and the operators that are wrong."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from layer_tests.core.result import Status
from layer_tests.reports.notes import note_lines
from layer_tests.reports.results_file import Record

WORST_FIRST = (
    *(Status.CRASH, Status.HANG, Status.WRONG_VALUE, Status.WRONG_SHAPE, Status.WRONG_DTYPE, Status.WRONG_STRUCTURE),
    *(Status.ERROR, Status.UNSUPPORTED, Status.PASS, Status.SKIPPED),
)
"""An operator has the first of these that any of its results has."""
_TITLES = {"samples": "", "special": "With special values", "second-shape": "With a second shape"}
_FEW = 30
_NOTES_SHOWN = 10


def worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=WORST_FIRST.index)


def plain(text: str) -> Text:
    """Text from a file, with no markup and no escape codes."""
    return Text("".join(c if c.isprintable() or c == "\n" else " " for c in text))


def print_totals(records: Collection[Record], console: Console) -> None:
    """Special values and second shapes are counted apart from PyTorch's samples."""
    # First, so that they do not push the totals off the screen.
    noted = ((note, record.op) for record in records for note in record.notes)
    for line in note_lines(noted, _NOTES_SHOWN, "The page of `layer-tests report` has them all."):
        console.print(plain(line), soft_wrap=True)
    parts: defaultdict[str, defaultdict[str, Counter[Status]]] = defaultdict(lambda: defaultdict(Counter))
    for record in records:
        parts[record.inputs or "samples"][record.op][record.status] += 1
    for inputs, operators in sorted(parts.items()):
        if title := _TITLES.get(inputs, inputs):
            console.print(plain(title), style="bold")
        console.print(_table(operators))
    for versions in sorted({record.versions for record in records} - {""}):
        console.print(plain(versions))


def _table(operators: dict[str, Counter[Status]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title, justify in (("status", "left"), ("results", "right"), ("operators", "right")):
        table.add_column(title, justify=justify, no_wrap=True)  # type: ignore[arg-type]
    table.add_column(overflow="fold")
    for status in WORST_FIRST:
        count = sum(statuses[status] for statuses in operators.values())
        names = sorted(name for name, statuses in operators.items() if worst(statuses) is status)
        alarming = WORST_FIRST.index(status) < WORST_FIRST.index(Status.ERROR)
        if count:
            listed = plain(", ".join(names) if alarming or len(operators) <= _FEW else "")
            table.add_row(Text(status, "red" if alarming else ""), f"{count:,}", f"{len(names):,}", listed)
    table.add_row("all", f"{sum(statuses.total() for statuses in operators.values()):,}", f"{len(operators):,}")
    return table
