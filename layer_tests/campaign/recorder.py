"""From pytest's reports to records. It lives in the controlling process, where those of all xdist workers arrive."""

from collections.abc import Callable
from typing import Any

import pytest

RESULT = "layer_result"
"""The name of the user property under which a test hands over the fields of one result."""


def properties(report: pytest.TestReport, name: str) -> list[Any]:
    return [value for key, value in report.user_properties if key == name]


class Recorder:
    """A pytest plugin that gives `write` the results of each test as it ends. If that fails, the session stops."""

    def __init__(self, write: Callable[[list[dict[str, Any]]], object]) -> None:
        self._write = write
        self._outcomes: dict[str, str] = {}
        self.failure: OSError | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Any:
        self._session = session
        try:
            return (yield)
        finally:
            if self.failure:
                raise pytest.UsageError(str(self.failure))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed or (report.skipped and report.nodeid not in self._outcomes):
            is_xfail = report.skipped and hasattr(report, "wasxfail")
            self._outcomes[report.nodeid] = "xfailed" if is_xfail else report.outcome
        # A test can fail after its last check, even in its teardown.
        if report.when != "teardown":
            return
        test = report.nodeid.partition("[")[0].rpartition("::")[2]
        defaults = {"op": test, "outcome": self._outcomes.pop(report.nodeid, "passed")}
        if (results := properties(report, RESULT)) and not self.failure:
            try:
                self._write([defaults | result for result in results])
            except OSError as error:
                self.failure, self._session.shouldstop = error, str(error)
                if controller := self._session.config.pluginmanager.get_plugin("dsession"):
                    controller.shouldstop = str(error)
