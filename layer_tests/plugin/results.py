"""--layer-results, --layer-resume and --layer-shard, which make any pytest run a campaign."""

import pickle
from typing import TYPE_CHECKING, Any

import pytest

from layer_tests.support import shell

if TYPE_CHECKING:
    from layer_tests.campaign.selection import Selection

_SELECTION: "pytest.StashKey[Selection]" = pytest.StashKey()
_FAILURES_NAMED = 10


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("layer-tests")
    group.addoption("--layer-results", metavar="FILE", help="write each layer test's results to this JSON Lines file")
    group.addoption("--layer-resume", action="store_true", help="run only the tests that --layer-results lacks")
    group.addoption("--layer-shard", metavar="I/N", help="run only the I-th of N parts of the tests, from 1/N to N/N")


def pytest_configure(config: pytest.Config) -> None:
    option = config.option
    if option.layer_resume and not option.layer_results:
        raise pytest.UsageError("--layer-resume needs --layer-results")
    if option.help or not (option.layer_shard or option.layer_results is not None):
        return
    from layer_tests.campaign.selection import Selection, shard_of

    if hasattr(config, "workerinput"):
        config.stash[_SELECTION] = pickle.loads(config.workerinput["layer_selection"])
        return
    try:
        config.stash[_SELECTION] = Selection(shard_of(option.layer_shard or "1/1"))
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None
    if option.layer_results is not None:
        config.pluginmanager.register(_ResultsFile(), "layer-results")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    if _SELECTION in node.config.stash:
        node.workerinput["layer_selection"] = pickle.dumps(node.config.stash[_SELECTION])


def is_due(config: pytest.Config, case: str) -> bool:
    return _SELECTION not in config.stash or config.stash[_SELECTION].is_due(case)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.option.layer_shard or config.option.layer_resume:
        from layer_tests.plugin.verdict import case_name

        due = dict(zip(items, config.stash[_SELECTION].due_among(list(map(case_name, items))), strict=True))
        config.hook.pytest_deselected(items=[item for item in items if not due[item]])
        items[:] = [item for item in items if due[item]]


class _ResultsFile:
    """In the controlling process only."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        from layer_tests.campaign.ledger import Ledger
        from layer_tests.campaign.recorder import Recorder
        from layer_tests.results import output_files

        config, option = session.config, session.config.option
        folder = config.invocation_params.dir
        path = folder / option.layer_results
        try:
            if not option.collectonly:
                junit = getattr(option, "xmlpath", None)
                known = (folder / name for name in option.layer_known_failures)
                output_files.check_apart([folder / junit if junit else None, path], known)
            shard = config.stash[_SELECTION].shard
            self._ledger = Ledger(path, option.layer_resume, shard, read_only=option.collectonly)
        except (ValueError, OSError) as error:
            raise pytest.UsageError(str(error)) from None
        config.stash[_SELECTION] = self._ledger.selection
        config.pluginmanager.register(Recorder(self._ledger.write))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        codes, ledger = pytest.ExitCode, self._ledger
        is_partial = session.config.option.layer_shard or ledger.selection.finished
        if session.exitstatus == codes.NO_TESTS_COLLECTED and is_partial:
            session.exitstatus = codes.OK
        if session.exitstatus == codes.OK and ledger.failed_before:
            session.exitstatus = codes.TESTS_FAILED
        try:
            ledger.close(ran=session.exitstatus in (codes.OK, codes.TESTS_FAILED))
        except OSError as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_terminal_summary(self, terminalreporter: Any, exitstatus: int, config: pytest.Config) -> None:
        lines, failed = list(self._ledger.warnings), sorted(self._ledger.failed_before)
        if failed:
            lines += ["The run that was resumed had failures.", *(f"  {case}" for case in failed[:_FAILURES_NAMED])]
            lines += [f"  and {len(failed) - _FAILURES_NAMED:,} more"] * (len(failed) > _FAILURES_NAMED)
        resumed = config.option.layer_resume
        if exitstatus == pytest.ExitCode.INTERRUPTED and (self._ledger.written or resumed):
            typed = ["pytest", *map(str, config.invocation_params.args), *["--layer-resume"] * (not resumed)]
            lines.append(f"To go on: {shell.command(typed)}")
        for line in lines:
            terminalreporter.line(line, yellow=True)
