"""`layer-tests sweep`: a pytest session of its own, with a progress bar in place of pytest's output."""

import contextlib
import io
import os
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pytest
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

from layer_tests.engine.worker.memory import LIMIT_VARIABLE
from layer_tests.results.result import Status

# With the process that drives it, a worker then stays under 4 GiB.
_WORKER_GIB = "3"
_LOG_SECONDS = 60
_PROBLEMS_SHOWN = 10
# None of the user's configuration, and nothing that keeps each test's report or output.
_ARGUMENTS = (
    *("--pyargs", "layer_tests.sweep.test_operators", "-p", "layer_tests.plugin", "-p", "no:cacheprovider"),
    *(f"--config-file={os.devnull}", "--noconftest", "--import-mode=importlib", "--assert=plain", "--tb=no"),
    *("-p", "no:logging", "-p", "no:faulthandler", "-p", "no:warnings", "-p", "layer_tests.cli.sweep_session", "-s"),
    # With that plugin, xdist makes a temporary folder that nothing removes.
    *("-p", "no:tmpdir"),
)


def run(arguments: Sequence[str], console: Console) -> tuple[bool, list[str]]:
    """Whether all went as expected, and what went wrong beside the results. A wrong call raises `ValueError`."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[tally]}"))
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    watcher, said = _Watcher(progress), io.StringIO()
    with progress, _environment(), contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
        code = pytest.main([*_ARGUMENTS, *arguments], plugins=[watcher])
    if watcher.interrupted:
        raise KeyboardInterrupt
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        cause = watcher.problems or [said.getvalue().rpartition("ERROR: ")[2].strip() or "there is nothing to run"]
        raise ValueError("\n".join(cause))
    return code == pytest.ExitCode.OK, watcher.problems


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """In every process: pytest's own reporter would keep each report to the end."""
    session.config.pluginmanager.unregister(name="terminalreporter")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Any:
    """In every worker: torch's warnings about a sample stay off the screen, and a test that is over keeps nothing."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return (yield)
    finally:
        item.user_properties.clear()


@contextlib.contextmanager
def _environment() -> Iterator[None]:
    before = dict(os.environ)
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(name, None)
    os.environ.setdefault(LIMIT_VARIABLE, _WORKER_GIB)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


class _Watcher:
    def __init__(self, progress: Progress) -> None:
        self.problems: list[str] = []
        self.interrupted = False
        self._progress = progress
        self._task = progress.add_task("Sweeping", total=None, tally="")
        self._statuses: Counter[Status] = Counter()
        self._logged = time.monotonic()
        self._log = sys.stderr

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._progress.update(self._task, total=len(session.items))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._progress.update(self._task, total=len(ids))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._problem(report.longreprtext)

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
        self._problem(excinfo.exconly())
        return True

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = excinfo.type is KeyboardInterrupt
        self._problem(str(excinfo.value))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        results: list[Any] = [value for name, value in report.user_properties if name == "layer_result"]
        statuses = [Status(result["status"]) for result in results]
        if report.failed and not any(status.failed for status in statuses):
            crash = getattr(report.longrepr, "reprcrash", None)
            self._problem(f"{report.nodeid.partition('::')[2]}: {crash.message if crash else report.longreprtext}")
        if report.when != "call":
            return
        self._statuses.update(statuses)
        tally = f"{self._statuses[Status.PASS]:,} pass, {sum(n for s, n in self._statuses.items() if s.failed):,} fail"
        self._progress.update(self._task, advance=1, tally=tally)
        if self._progress.disable and time.monotonic() > self._logged + _LOG_SECONDS:
            self._logged, task = time.monotonic(), self._progress.tasks[0]
            print(f"{task.completed:,.0f} of {task.total:,.0f}: {tally}", file=self._log, flush=True)

    def _problem(self, text: str) -> None:
        if len(self.problems) <= _PROBLEMS_SHOWN:
            self.problems.append(text[:2000] if len(self.problems) < _PROBLEMS_SHOWN else "… and more")
