"""Runs a campaign as a pytest session of its own, which xdist spreads over processes and machines."""

import contextlib
import io
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
from rich.console import Console

from layer_tests.campaign import items
from layer_tests.campaign.definition import Campaign
from layer_tests.campaign.items import CaseBatch
from layer_tests.campaign.ledger import Ledger
from layer_tests.campaign.progress import Audience, ProgressBar
from layer_tests.campaign.recorder import Recorder, properties
from layer_tests.campaign.selection import WHOLE
from layer_tests.results import output_files
from layer_tests.results.results_file import record_of

# pytest lists all cases before it runs any, so an endless campaign is a series of sessions.
_BATCH_OF_A_PROCESS, _LARGEST_BATCH = 10_000, 200_000
# None of the user's configuration, and nothing that keeps each test's report or output.
_ARGUMENTS = (
    *(f"--config-file={os.devnull}", "--noconftest", "--assert=plain", "-s", "-p", "xdist", "-p", items.__name__),
    *(f"-pno:{name}" for name in ("layer_tests.plugin", "cacheprovider", "logging", "faulthandler", "warnings")),
    # With the first, xdist makes a temporary folder that nothing removes. The second takes seconds to collect garbage.
    *("-pno:tmpdir", "-pno:unraisableexception"),
)


@dataclass(frozen=True)
class RunPlan:
    """Where the cases run and the results go."""

    results: Path
    resume: bool = False
    shard: tuple[int, int] = WHOLE
    processes: str = ""
    """As xdist's -n. With neither this nor `machines`, the cases run in this process."""
    machines: Sequence[str] = ()
    """As xdist's --tx."""


@dataclass
class Ending:
    failed: bool = False
    """A case has a failure that is not known, or passes against a known failure. Resumed cases count."""
    stale: set[str] = field(default_factory=set)
    """Where those known failures stand."""
    unanswered: list[str] = field(default_factory=list)
    """Each case that raised or lost its process, with the cause. The results file lacks them."""


def run(campaign: Campaign, plan: RunPlan, audience: Audience) -> Ending:
    """A run that is refused raises a `ValueError` or an `OSError`, and leaves the results file as it was."""
    if plan.machines and plan.processes:
        raise ValueError("-n would replace the workers of --tx. For processes of this machine add --tx 'N*popen'.")
    ledger, ran = Ledger(plan.results, plan.resume, plan.shard, audience.resumed), False
    try:
        for warning in ledger.warnings:
            print(f"layer-tests: warning: {warning}", file=sys.stderr)
        with ProgressBar(audience, Console(file=sys.stderr)) as bar, _environment():
            ending = _Controller(campaign, plan, ledger, audience, bar).run()
        ran = True
    finally:
        ledger.close(ran)
        if ran or ledger.written:
            # Results that go to the standard output stay JSON.
            audience.conclude(Console(stderr=output_files.is_stream(plan.results)))
    return ending


@contextlib.contextmanager
def _environment() -> Iterator[None]:
    before = dict(os.environ)
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(name, None)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


class _Controller:
    """Starts each session, and is a plugin of it."""

    def __init__(self, campaign: Campaign, plan: RunPlan, ledger: Ledger, audience: Audience, bar: ProgressBar) -> None:
        self._campaign, self._ledger, self._audience, self._bar = campaign, ledger, audience, bar
        self._arguments = [*_ARGUMENTS, *["--maxschedchunk=1"] * campaign.endless]
        self._arguments += [f"--numprocesses={plan.processes}"] if plan.processes else []
        self._arguments += ["--dist=load", *(f"--tx={spec}" for spec in plan.machines)] if plan.machines else []
        self._ending = Ending(failed=bool(ledger.failed_before))
        self._refusals: list[str] = []
        self._began: float | None = None
        self._processes = self._listed = self._ended = 0
        self._late = self._interrupted = False

    def run(self) -> Ending:
        while True:
            seconds = self._campaign.seconds - (time.monotonic() - self._began if self._began else 0)
            size = min(_BATCH_OF_A_PROCESS * max(self._processes, 1), _LARGEST_BATCH)
            stop = self._ended + size if self._campaign.endless else None
            self._run(CaseBatch(self._campaign, self._ledger.selection, seconds, self._ended, stop))
            if self._late or self._ended != stop:
                return self._ending

    def _run(self, batch: CaseBatch) -> None:
        self._batch, self._processes, recorder, said = batch, 0, Recorder(self._write), io.StringIO()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
            code = pytest.main(self._arguments, plugins=[self, recorder])
        if self._interrupted:
            raise KeyboardInterrupt
        if recorder.failure:
            raise recorder.failure
        if self._refusals or code in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR):
            raise ValueError(self._refusals[0] if self._refusals else said.getvalue().strip())
        if not self._late and (left := batch.start + self._listed - self._ended):
            self._ending.unanswered.append(f"{left:,} more cases: too many of the run's processes were lost")

    def _write(self, results: list[dict[str, Any]]) -> None:
        self._ledger.write(results)
        self._ending.failed |= results[0]["outcome"] == "failed"
        self._ending.stale |= {fields["stale"] for fields in results} - {None}
        for fields in results:
            self._audience.add(record_of(fields))

    def _count(self, cases: int) -> None:
        self._processes, self._listed = self._processes + 1, cases
        if self._batch.start + cases != self._batch.stop:
            self._bar.expect(self._batch.start + cases)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[items.BATCH] = self._batch

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._count(len(session.items))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._count(len(ids))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._refusals += [report.longreprtext[:2000]] * report.failed

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
        self._refusals.append(excinfo.exconly())
        return True

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # A session that stops by itself raises a subclass.
        self._interrupted = excinfo.type is KeyboardInterrupt

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._began = self._began or time.monotonic()
        if not report.passed:
            self._ending.unanswered.append(f"{report.nodeid.partition('::')[2]}: {report.longreprtext[:2000]}")
        # A case whose process is lost has one report, which is of no phase.
        if report.when in ("setup", "call"):
            return
        self._refusals += properties(report, items.REFUSAL)
        if properties(report, items.LATE):
            self._late = True
        else:
            self._ended += 1
            self._bar.case_ended()
