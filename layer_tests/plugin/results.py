"""The results file, resuming from it, and shards."""

import re
import zlib
from collections import Counter
from typing import TYPE_CHECKING, Any

import pytest

from layer_tests.support import shell

if TYPE_CHECKING:
    from layer_tests.results.results_file import Writer

_FINISHED = pytest.StashKey[set[str]]()
_WITHOUT_FOLDER = pytest.StashKey[set[str]]()
"""Those of the finished cases that the first release wrote."""
_FAILURES_NAMED = 10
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
        config.stash[_WITHOUT_FOLDER] = set(config.workerinput.get("layer_without_folder", ()))
    elif config.option.layer_results is not None and not config.option.help:
        config.pluginmanager.register(_Recorder(config), "layer-results")


def is_due(config: pytest.Config, case: str) -> bool:
    """By the name alone, so that shards agree whatever else each of them collects."""
    return _in_shard(config, case) and case not in config.stash.get(_FINISHED, ())


def _in_shard(config: pytest.Config, name: str) -> bool:
    part, parts = config.stash.get(_SHARD, (1, 1))
    return zlib.crc32(name.encode()) % parts == part - 1


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.option.layer_shard or config.option.layer_resume:
        from layer_tests.plugin.verdict import case_name
        from layer_tests.results.results_file import without_folder

        cases = {item: case_name(item) for item in items}
        namesakes = Counter(map(without_folder, cases.values()))

        def is_finished(case: str) -> bool:
            # A record that names no folder can stand only for the one test of that name.
            if (short := without_folder(case)) in config.stash.get(_WITHOUT_FOLDER, ()):
                return namesakes[short] == 1
            return case in config.stash.get(_FINISHED, ())

        due = {
            item for item, case in cases.items() if _in_shard(config, without_folder(case)) and not is_finished(case)
        }
        config.hook.pytest_deselected(items=[item for item in items if item not in due])
        items[:] = [item for item in items if item in due]


class _Recorder:
    """Lives in the controlling process only, where the reports of all xdist workers arrive."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._writer: Writer | None = None
        self._failure = ""
        self._failed_before: set[str] = set()
        self._outcomes: dict[str, str] = {}
        self._written = False
        self._warnings: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        from layer_tests.results import output_files
        from layer_tests.results.results_file import Writer, read

        self._session, option = session, self._config.option
        folder = self._config.invocation_params.dir
        path = folder / option.layer_results
        try:
            if not option.collectonly:
                junit = getattr(option, "xmlpath", None)
                known = (folder / name for name in option.layer_known_failures)
                output_files.check_apart([folder / junit if junit else None, path], known)
            if option.layer_resume and path.is_file():
                earlier = read([path])
                finished = self._config.stash[_FINISHED] = earlier.finished
                records = [record for record in earlier.records.values() if record.case in finished]
                self._config.stash[_WITHOUT_FOLDER] = {record.case for record in records if not record.outcome}
                self._failed_before = {record.case for record in records if record.failed_its_run}
                self._warnings = earlier.warnings
            if not option.collectonly:
                self._writer = Writer(path, keep=option.layer_resume)
        except (ValueError, OSError) as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # A worker on another machine cannot read the file.
        node.workerinput["layer_finished"] = list(self._config.stash.get(_FINISHED, ()))
        node.workerinput["layer_without_folder"] = list(self._config.stash.get(_WITHOUT_FOLDER, ()))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        results: list[Any] = [value for name, value in report.user_properties if name == "layer_result"]
        if report.failed or (report.skipped and report.nodeid not in self._outcomes):
            self._outcomes[report.nodeid] = (
                "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
            )
        # A test can fail after its last check, even in its teardown.
        if report.when != "teardown":
            return
        outcome = self._outcomes.pop(report.nodeid, "passed")
        if not results or self._writer is None or self._failure:
            return
        from layer_tests.results.results_file import without_folder

        self._written = True
        if (short := without_folder(results[0]["case"])) in self._config.stash.get(_WITHOUT_FOLDER, ()):
            self._failed_before.discard(short)  # This takes the place of that record.
        test = report.nodeid.partition("[")[0].rpartition("::")[2]
        try:
            self._writer.append({"op": test} | result | {"outcome": outcome} for result in results)
        except OSError as error:
            self._failure = str(error)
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
            try:
                self._writer.close(ran=session.exitstatus in (codes.OK, codes.TESTS_FAILED))
            except OSError as error:
                raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_terminal_summary(self, terminalreporter: Any, exitstatus: int) -> None:
        lines, failed = list(self._warnings), sorted(self._failed_before)
        if failed:
            lines += ["The run that was resumed had failures.", *(f"  {case}" for case in failed[:_FAILURES_NAMED])]
            lines += [f"  and {len(failed) - _FAILURES_NAMED:,} more"] * (len(failed) > _FAILURES_NAMED)
        resumed = self._config.option.layer_resume
        if exitstatus == pytest.ExitCode.INTERRUPTED and (self._written or resumed):
            typed = ["pytest", *map(str, self._config.invocation_params.args), *["--layer-resume"] * (not resumed)]
            lines.append(f"To go on: {shell.command(typed)}")
        for line in lines:
            terminalreporter.line(line, yellow=True)
