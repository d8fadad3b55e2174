"""What changed between two runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.console import Console

from layer_tests.reports.totals import plain
from layer_tests.results.result import Status
from layer_tests.results.results_file import Record, Results, first_release_key

Change = tuple[Record, Record]


@dataclass
class Diff:
    regressions: list[Change] = field(default_factory=list)
    """It passed, and fails."""
    fixes: list[Change] = field(default_factory=list)
    """It failed, and passes."""
    changed: list[Change] = field(default_factory=list)
    """It fails with another status."""
    coverage: list[Change] = field(default_factory=list)
    """It was compared in only one of the runs."""
    unchanged: int = 0
    only_old: int = 0
    only_new: int = 0


def diff(old: Results, new: Results) -> Diff:
    shared = list(_pairs(old, new))
    if not shared:
        raise ValueError("the two runs have no case in common, so nothing can be compared")
    found = Diff(only_old=len(old.records) - len(shared), only_new=len(new.records) - len(shared))
    for change in shared:
        before, after = change
        if before.status is after.status:
            found.unchanged += 1
        elif Status.SKIPPED in (before.status, after.status):
            found.coverage.append(change)
        elif before.status is Status.PASS:
            found.regressions.append(change)
        else:
            (found.fixes if after.status is Status.PASS else found.changed).append(change)
    return found


def _pairs(old: Results, new: Results) -> Iterator[Change]:
    """A record of the first release names no folder, so it stands for the only test of its name."""
    namesakes = Counter(map(first_release_key, new.records))
    for key, after in new.records.items():
        if key in old.records:
            yield old.records[key], after
        elif (
            namesakes[short := first_release_key(key)] == 1 and short in old.records and not old.records[short].outcome
        ):
            yield old.records[short], after


def print_diff(found: Diff, console: Console) -> None:
    for title, style, changes in (
        ("Regressions", "bold red", found.regressions),
        ("Fixes", "bold green", found.fixes),
        ("Changed failures", "bold yellow", found.changed),
        ("Skipped in one run", "bold", found.coverage),
    ):
        if changes:
            console.print(f"{title}: {len(changes):,}", style=style, highlight=False)
            console.print(plain("\n".join(_lines(changes))), soft_wrap=True)
    counts = {
        "regressed": len(found.regressions),
        "fixed": len(found.fixes),
        "changed": len(found.changed) + len(found.coverage),
        "unchanged": found.unchanged,
    }
    absent = {"only in the old run": found.only_old, "only in the new run": found.only_new}
    counts |= {name: count for name, count in absent.items() if count}
    console.print(plain(", ".join(f"{count:,} {name}" for name, count in counts.items())), soft_wrap=True)


def _lines(changes: list[Change]) -> list[str]:
    """One for each operator, setting and change."""
    groups: defaultdict[tuple[str, str, Status, Status], list[Record]] = defaultdict(list)
    for before, after in changes:
        groups[after.name, after.setting, before.status, after.status].append(after)
    lines = []
    for (name, setting, was, now), records in sorted(groups.items()):
        why = f": {records[0].cause}" if now.failed and not now.wrong and records[0].message else ""
        count = f" in {len(records):,} cases" if len(records) > 1 else ""
        lines.append(f"  {name}{f' ({setting})' if setting else ''}: {was} -> {now}{count}{why}".replace("\n", " "))
    return lines
