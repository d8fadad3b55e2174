"""The closing lines of a run: what each device did, and what was not tested."""

from collections import Counter, defaultdict
from typing import Any

import pytest


def pytest_terminal_summary(terminalreporter: Any) -> None:
    statuses: defaultdict[str, Counter[str]] = defaultdict(Counter)
    launches: Counter[str] = Counter()
    notices: dict[str, None] = {}
    for reports in terminalreporter.stats.values():
        for report in reports:
            if not (isinstance(report, pytest.TestReport) and report.when == "call"):
                continue
            value: Any
            for name, value in report.user_properties:
                if name == "layer_notice":
                    notices[value] = None
                elif name == "layer_result":
                    status = f"known {value['status']}" if value.get("known") else value["status"]
                    statuses[f"{value['device']} ({value['precision']})"][status] += 1
                    launches.update(value["launches"])
    if not statuses and not notices:
        return
    terminalreporter.section("layer-tests")
    for device, counts in sorted(statuses.items()):
        terminalreporter.line(f"{device}: {_listing(counts)}")
    if launches:
        terminalreporter.line(f"Kernel launches: {_listing(launches)}")
    for notice in notices:
        terminalreporter.line(notice, yellow=True)


def _listing(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())
