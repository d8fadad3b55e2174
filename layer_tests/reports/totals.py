"""A run in a few lines: results and operators by status, and the operators that are wrong."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from layer_tests.reports.notes import note_lines
from layer_tests.results.result import Status
from layer_tests.results.results_file import FUZZ_OP, Record

WORST_FIRST = (
    *(Status.CRASH, Status.HANG, Status.WRONG_VALUE, Status.WRONG_SHAPE, Status.WRONG_DTYPE, Status.WRONG_STRUCTURE),
    *(Status.ERROR, Status.UNSUPPORTED, Status.PASS, Status.SKIPPED),
)
"""An operator has the first of these that any of its results has."""
_TITLES = {"samples": "", "special": "With special values", "second-shape": "With a second shape"}
_PROGRAMS = "random programs"
_FEW = 30
_NOTES_SHOWN = 10


def worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=WORST_FIRST.index)


def plain(text: str) -> Text:
    """Text from a file, with no markup and no escape codes."""
    return Text("".join(c if c.isprintable() or c == "\n" else " " for c in text))


def print_totals(records: Collection[Record], console: Console) -> None:
    """Special values, second shapes and random programs are counted apart from PyTorch's samples."""
    # First, so that they do not push the totals off the screen.
    noted = ((note, _PROGRAMS if record.op == FUZZ_OP else record.op) for record in records for note in record.notes)
    for line in note_lines(noted, _NOTES_SHOWN, "The page of `layer-tests report` has them all."):
        console.print(plain(line), soft_wrap=True)
    parts: defaultdict[str, defaultdict[str, Counter[Status]]] = defaultdict(lambda: defaultdict(Counter))
    kinds: defaultdict[Status, Counter[str]] = defaultdict(Counter)
    for record in records:
        if record.op == FUZZ_OP:
            kinds[record.status][record.variant] += 1
        else:
            parts[record.inputs or "samples"][record.op][record.status] += 1
    for inputs, operators in sorted(parts.items()):
        if title := _TITLES.get(inputs, inputs):
            console.print(plain(title), style="bold")
        console.print(_table(operators))
    if kinds:
        console.print("Random programs, from `layer-tests fuzz`", style="bold", highlight=False)
        console.print(_programs_table(kinds))
    for versions in sorted({record.versions for record in records} - {""}):
        console.print(plain(versions))


def _table(operators: dict[str, Counter[Status]]) -> Table:
    table = _headed("results", "operators")
    table.add_column("whose worst result this is", overflow="fold")
    for status in WORST_FIRST:
        count = sum(statuses[status] for statuses in operators.values())
        names = sorted(name for name, statuses in operators.items() if worst(statuses) is status)
        if count:
            listed = plain(", ".join(names) if _is_alarming(status) or len(operators) <= _FEW else "")
            table.add_row(_status(status), f"{count:,}", f"{len(names):,}", listed)
    table.add_row("all", f"{sum(statuses.total() for statuses in operators.values()):,}", f"{len(operators):,}")
    return table


def _programs_table(kinds: dict[Status, Counter[str]]) -> Table:
    table = _headed("results", "kinds of finding")
    for status in sorted(kinds, key=WORST_FIRST.index):
        table.add_row(_status(status), f"{kinds[status].total():,}", f"{len(kinds[status]):,}" * status.failed)
    table.add_row("all", f"{sum(each.total() for each in kinds.values()):,}", "")
    return table


def _headed(*counts: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("status", no_wrap=True)
    for title in counts:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def _is_alarming(status: Status) -> bool:
    return WORST_FIRST.index(status) < WORST_FIRST.index(Status.ERROR)


def _status(status: Status) -> Text:
    return Text(status, "red" if _is_alarming(status) else "")
