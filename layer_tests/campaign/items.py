"""The pytest plugin of each process of a campaign. It makes the cases into tests, and runs them."""

import itertools
import json
import os
import pickle
import time
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from layer_tests.campaign.definition import Campaign, CaseResult, NamedCase
from layer_tests.campaign.recorder import RESULT
from layer_tests.campaign.selection import Selection
from layer_tests.engine import worker
from layer_tests.engine.worker import memory
from layer_tests.results.known_failures import Entry, Standing, standing
from layer_tests.results.result import Status
from layer_tests.results.results_writer import fields_of
from layer_tests.support.errors import WorkerUnavailable

LATE, REFUSAL = "layer_late", "layer_refusal"
"""The user properties of a case that was not begun for lack of time, and of one that shows that none can run."""


@dataclass(frozen=True)
class CaseBatch:
    """The due cases from `start` to `stop`, which one pytest session runs."""

    campaign: Campaign
    selection: Selection
    seconds: float
    start: int = 0
    stop: int | None = None


BATCH = pytest.StashKey[CaseBatch]()
_DEADLINE = pytest.StashKey[float]()


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["layer_batch"] = pickle.dumps(node.config.stash[BATCH])


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """pytest's own reporter would keep each report to the end."""
    session.config.pluginmanager.unregister(name="terminalreporter")


def pytest_collection(session: pytest.Session) -> bool:
    """Not in xdist's controller, which therefore imports no torch."""
    config = session.config
    try:
        if hasattr(config, "workerinput"):
            config.stash[BATCH] = pickle.loads(config.workerinput["layer_batch"])
        session.items = [_CaseItem.from_parent(session, case=case) for case in _listed(config.stash[BATCH])]
    except Exception as error:
        is_plain = isinstance(error, ValueError | OSError | WorkerUnavailable)
        said = str(error) if is_plain else f"{type(error).__name__}: {error}"
        config.hook.pytest_collectreport(report=pytest.CollectReport("", "failed", said, []))
    session.testscollected = len(session.items)
    config.hook.pytest_collection_finish(session=session)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Any:
    """torch's warnings about a case stay off the screen, and a test that is over keeps nothing."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return (yield)
    finally:
        item.user_properties.clear()


def _listed(batch: CaseBatch) -> Iterable[NamedCase]:
    campaign = batch.campaign
    os.environ.update({name: value for name, value in campaign.environment.items() if name not in os.environ})
    os.environ.setdefault(memory.LIMIT_VARIABLE, str(min(campaign.worker_gib, memory.limit() / memory.GIB)))
    # It imports torch while this process does.
    worker.shared.start()
    due = (case for case in campaign.cases() if batch.selection.is_due(case.name, case.number))
    return itertools.islice(due, batch.start, batch.stop)


class _CaseItem(pytest.Item):
    """It fails only if it gives no result. What the results mean is in their `outcome`."""

    def __init__(self, *, case: NamedCase, **more: Any) -> None:
        super().__init__(case.name, **more)
        self._case = case

    def runtest(self) -> None:
        batch, now = self.config.stash[BATCH], time.monotonic()
        if now > self.config.stash.setdefault(_DEADLINE, now + batch.seconds):
            return self._stop(LATE, "the time is up")
        try:
            found = list(self._case.run())
        except WorkerUnavailable as error:
            return self._stop(REFUSAL, str(error))
        if not found:
            raise ValueError("it gave no result")
        self.user_properties += [(RESULT, each) for each in _settled(self._case.name, found, batch.campaign.known)]

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> str:
        return excinfo.exconly()

    def _stop(self, name: str, reason: str) -> None:
        self.user_properties.append((name, reason))
        self.session.shouldstop = reason


def _settled(name: str, found: Sequence[CaseResult], known: Sequence[Entry]) -> list[dict[str, Any]]:
    """The records of a case, as plain JSON, each with the outcome that a layer test would have."""
    records, outcomes = [], set()
    for each in found:
        result = each.result
        listed, entry = standing(known, [name, *each.aliases], result)
        reason = entry.reason if entry and listed is Standing.KNOWN else None
        stale = entry.where if entry and listed is Standing.STALE else None
        if stale:
            result = result.noting(f"This passes, so the known failure is stale: {stale}")
        more = json.loads(json.dumps(dict(each.fields), default=str), parse_constant=lambda _: None)
        records.append({"op": name, **fields_of(result), **more, "case": name, "known": reason, "stale": stale})
        if stale or result.status.failed:
            outcomes.add("xfailed" if reason else "failed")
        elif result.status is Status.PASS:
            outcomes.add("passed")
    outcome = next((each for each in ("failed", "xfailed", "passed") if each in outcomes), "skipped")
    return [record | {"outcome": outcome} for record in records]
