"""The results file, resuming from it, and shards."""

import re
import zlib
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from layer_tests.reports.results_file import Writer

_FINISHED = pytest.StashKey[set[str]]()
_SHARD = pytest.StashKey[tuple[int, int]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("layer-tests")
    group.addoption("--layer-results", metavar="FILE", help="write each layer test's results to this JSON Lines file")
    group.addoption("--layer-resume", action="store_true", help="run only the tests that --layer-results lacks")
    group.addoption("--layer-shard", metavar="I/N", help="run only the I-th of N parts of the tests, from 1/N to N/N")


def pytest_configure(config: pytest.Config) -> None:
    if text := config.option.layer_shard:
        found = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
        if not (found and 1 <= int(found[1]) <= int(found[2])):
            raise pytest.UsageError(f"a shard is I/N, from 1/N to N/N, not {text!r}")
        config.stash[_SHARD] = int(found[1]), int(found[2])
    if config.option.layer_resume and not config.option.layer_results:
        raise pytest.UsageError("--layer-resume needs --layer-results")
    if hasattr(config, "workerinput"):
        config.stash[_FINISHED] = set(config.workerinput.get("layer_finished", ()))
    elif config.option.layer_results is not None and not config.option.help:
        config.pluginmanager.register(_Recorder(config), "layer-results")


def is_due(config: pytest.Config, case: str) -> bool:
    """By the name alone, so that shards agree whatever else each of them collects."""
    part, parts = config.stash.get(_SHARD, (1, 1))
    return zlib.crc32(case.encode()) % parts == part - 1 and case not in config.stash.get(_FINISHED, ())


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.option.layer_shard or config.option.layer_resume:
        from layer_tests.plugin.verdict import case_name

        due = {item for item in items if is_due(config, case_name(item))}
        config.hook.pytest_deselected(items=[item for item in items if item not in due])
        items[:] = [item for item in items if item in due]


class _Recorder:
    """Lives in the controlling process only, where the reports of all xdist workers arrive."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._writer: Writer | None = None
        self._failure = ""
        self._failed_before = False
        self._warnings: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        from layer_tests.reports.results_file import Writer, read

        self._session, option = session, self._config.option
        path = self._config.invocation_params.dir / option.layer_results
        try:
            if option.layer_resume and path.is_file():
                earlier = read([path])
                self._config.stash[_FINISHED] = earlier.finished
                self._failed_before = any(r.status.failed and not r.known for r in earlier.records.values())
                self._warnings = earlier.warnings
            if not option.collectonly:
                self._writer = Writer(path, keep=option.layer_resume)
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
        except OSError as error:
            raise pytest.UsageError(f"cannot write the results to {path}: {error.strerror}") from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # A worker on another machine cannot read the file.
        node.workerinput["layer_finished"] = list(self._config.stash.get(_FINISHED, ()))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        results: list[Any] = [value for name, value in report.user_properties if name == "layer_result"]
        if report.when != "call" or not results or self._writer is None or self._failure:
            return
        test = report.nodeid.partition("[")[0].rpartition("::")[2]
        try:
            self._writer.append({"op": test} | result for result in results)
        except OSError as error:
            self._failure = f"cannot write the results to {self._writer.path}: {error.strerror}"
            self._session.shouldstop = self._failure
            if controller := self._config.pluginmanager.get_plugin("dsession"):
                controller.shouldstop = self._failure

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Any:
        try:
            return (yield)
        finally:
            if self._failure:
                raise pytest.UsageError(self._failure)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        codes, option = pytest.ExitCode, self._config.option
        if session.exitstatus == codes.NO_TESTS_COLLECTED and (
            option.layer_shard or self._config.stash.get(_FINISHED, ())
        ):
            session.exitstatus = codes.OK
        if session.exitstatus == codes.OK and self._failed_before:
            session.exitstatus = codes.TESTS_FAILED
        if self._writer is not None:
            self._writer.close(ran=session.exitstatus in (codes.OK, codes.TESTS_FAILED))

    @pytest.hookimpl(optionalhook=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in [*self._warnings, *["The run that was resumed had failures."] * self._failed_before]:
            terminalreporter.line(line, yellow=True)
