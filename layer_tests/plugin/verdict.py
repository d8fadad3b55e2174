"""From a report to the outcome of a test, by way of the known failures."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from layer_tests.options import MODES
from layer_tests.plugin import settings
from layer_tests.results.known_failures import Standing, standing
from layer_tests.results.result import CheckFailed, Report, Result, Stage, Status
from layer_tests.results.results_writer import fields_of
from layer_tests.support import shell
from layer_tests.upstream.reporting import MODE_VARIABLE

_PACKAGE = Path(__file__).parents[1]


def record(item: pytest.Item, result: Result, **more: Any) -> None:
    """Hands a result to the summary and the results file."""
    item.user_properties.append(("layer_result", fields_of(result) | {"case": case_name(item)} | more))


def settle(item: pytest.Item, report: Report, **more: Any) -> None:
    """Records each result, with `more`. Then the test fails, xfails, skips or goes on."""
    __tracebackhide__ = True
    entries = settings.known_failures(item.config, item.path.parent)
    problems, known = [], []
    for result in report.results:
        kind, entry = standing(entries, _spellings(item), result)
        record(item, result, known=entry.reason if entry and kind is Standing.KNOWN else None, **more)
        if entry is None:
            problems += [str(result)] if result.status.failed else []
        elif kind is Standing.KNOWN:
            known.append(f"{result.status} on {result.device}: {entry.reason}")
        elif kind is Standing.FIXED:
            notice = f"Fixed in OpenVINO {result.versions['openvino']} ({entry.where}): {entry.reason}"
            item.user_properties.append(("layer_notice", notice))
        elif kind is Standing.STALE:
            problems.append(f"{result}\n  This passes, so the known failure is stale: {entry.where}")
        else:
            problems.append(f"{result}\n  The known failure is {entry.expectation}, not this: {entry.where}")
    if problems:
        agreeing = dict.fromkeys(result.device for result in report.results if result.status is Status.PASS)
        failing = {result.device for result in report.results if result.status.failed}
        lines = [f"  {device} agrees with eager." for device in agreeing if failing and device not in failing]
        lines += [f"  {pair.message.splitlines()[-1]}" for pair in report.pairs if pair.further]
        raise CheckFailed("\n".join([*problems, *dict.fromkeys(lines), f"  rerun: {rerun_command(item)}"]))
    if known:
        pytest.xfail("; ".join(known))
    if not any(result.status is Status.PASS for result in report.results):
        pytest.skip("; ".join(dict.fromkeys(result.message for result in report.results)))


def require(report: Report, op: str | list[str] | None, kernel: str | None) -> Report:
    """A test that never reached its operation, or its kernel, has failed."""

    def checked(result: Result) -> Result:
        if result.stage in (Stage.REFERENCE, Stage.CAPTURE):
            return result
        if result.mode in MODES:
            return result.lacking(
                [name for name in ([op] if isinstance(op, str) else op or []) if name not in result.ops]
            )
        if result.backend == "cuda" and kernel and not result.status.failed and not result.launches.get(kernel):
            message = f"The kernel {kernel} did not run. Launches: {dict(result.launches)}"
            return result.ending(Status.ERROR, Stage.INFER, message)
        return result

    return replace(report, results=tuple(map(checked, report.results)))


def case_name(item: pytest.Item) -> str:
    """The test's id from pytest's root folder. The tests of this package have one id wherever it is installed."""
    start = item.config.rootpath
    if item.path.is_relative_to(_PACKAGE):
        start = _PACKAGE.parent if item.path.parent.name == "suites" else item.path.parent
    path = item.path
    # No relative path leads to another drive.
    with contextlib.suppress(ValueError):
        path = Path(os.path.relpath(path, start))
    return f"{path.as_posix()}::{item.nodeid.partition('::')[2]}"


def rerun_command(item: pytest.Item) -> str:
    start = item.config.invocation_params.dir
    path = item.path.relative_to(start) if item.path.is_relative_to(start) else item.path
    mode = {MODE_VARIABLE: os.environ[MODE_VARIABLE]} if os.environ.get(MODE_VARIABLE) else {}
    test = f"{path.as_posix()}::{item.nodeid.partition('::')[2]}"
    return shell.command(["pytest", test, *settings.rerun_options(item.config)], mode)


def _spellings(item: pytest.Item) -> list[str]:
    test = item.nodeid.partition("::")[2]
    whole = [item.nodeid, case_name(item), f"{item.path.name}::{test}", test, item.name]
    return [*whole, *(name.partition("[")[0] for name in whole)]
