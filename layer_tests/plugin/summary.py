"""The closing lines of a run: what each device did, and what was not tested."""

from collections import Counter, defaultdict
from typing import Any

import pytest

_NOTES_SHOWN = 30


def pytest_terminal_summary(terminalreporter: Any) -> None:
    statuses: defaultdict[str, Counter[str]] = defaultdict(Counter)
    launches: Counter[str] = Counter()
    notices: dict[str, None] = {}
    noted: list[tuple[str, str]] = []
    for reports in terminalreporter.stats.values():
        for report in reports:
            if not (isinstance(report, pytest.TestReport) and report.when == "call"):
                continue
            value: Any
            before = ""
            for name, value in report.user_properties:
                if name == "layer_notice":
                    notices[value] = None
                elif name == "layer_result":
                    status = f"known {value['status']}" if value.get("known") else value["status"]
                    statuses[f"{value['device']} ({value['precision']})"][status] += 1
                    launches.update(value["launches"])
                    # A suspect is reported just before its result, and has a section of its own with these notes.
                    noted += [(note, value["case"]) for note in value["notes"] if before != "layer_suspect"]
                before = name
    if not statuses and not notices:
        return
    terminalreporter.section("layer-tests")
    for device, counts in sorted(statuses.items()):
        terminalreporter.line(f"{device}: {_listing(counts)}")
    if launches:
        terminalreporter.line(f"Kernel launches: {_listing(launches)}")
    from layer_tests.reports.notes import note_lines

    limit = None if terminalreporter.verbosity > 0 else _NOTES_SHOWN
    for line in [*notices, *note_lines(sorted(noted), limit, "-v shows them all.")]:
        terminalreporter.line(line, yellow=not line.startswith(" "))


def _listing(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())
