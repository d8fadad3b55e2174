"""For OpenVINO's own test files: their markers, their seeds, and the suspects in the summary."""

import contextlib
import re
import sys
import zlib
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any

import pytest

from layer_tests.plugin import settings
from layer_tests.upstream import reporting

if TYPE_CHECKING:
    from layer_tests.results.result import Result

_MARKERS = (
    "precommit_torch_export: a quick layer test, for PYTORCH_TRACING_MODE=EXPORT",
    "precommit_fx_backend: a quick layer test, for PYTORCH_TRACING_MODE=TORCHFX",
    "precommit_ts_backend: a quick layer test, for the TorchScript back end",
)
_IMPORT = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*(?:from|import)[ \t]+pytorch_layer_test_class\b", re.MULTILINE)
_SUSPECTS_SHOWN = 50


class _PytestReporter(reporting.Reporter):
    def __init__(self, config: pytest.Config) -> None:
        self.full_judge = config.option.layer_judge == "full"
        self.timeout = config.option.layer_timeout
        self.item: pytest.Item | None = None
        self._config = config
        self._importers: dict[Path, bool] = {}

    def devices(self) -> list[str]:
        return settings.devices(self._config)

    def precisions(self) -> list[str]:
        try:
            return settings.precisions(self._config)
        except ValueError as error:
            settings.refuse(self._config, str(error))
            return ["FP32"]

    def settle(self, result: "Result") -> None:
        __tracebackhide__ = True
        from layer_tests.plugin.verdict import settle
        from layer_tests.results.result import Report

        return settle(self.item, Report((result,))) if self.item else super().settle(result)

    def record(self, result: "Result") -> None:
        from layer_tests.plugin.verdict import record

        if self.item:
            record(self.item, result)

    def suspect(self, text: str) -> None:
        return self.item.user_properties.append(("layer_suspect", text)) if self.item else super().suspect(text)

    def notice(self, text: str) -> None:
        if self.item:
            self.item.user_properties.append(("layer_notice", f"{self.item.nodeid.partition('[')[0]}: {text}"))
        else:
            super().notice(text)

    def imports_harness(self, path: Path) -> bool:
        """Read from the text, because a file draws its parameters while it is imported."""
        if path not in self._importers:
            self._importers[path] = False
            with contextlib.suppress(OSError):
                text = path.read_bytes()
                self._importers[path] = b"pytorch_layer_test_class" in text and bool(_IMPORT.search(text))
        return self._importers[path]

    def seeded(self, node: pytest.Item | pytest.Collector) -> contextlib.AbstractContextManager[None]:
        from layer_tests.support.seeding import seeded

        # From the file's name on, so that a test has one seed from any folder.
        name = f"{self._config.option.layer_seed} {node.path.name}::{node.nodeid.partition('::')[2]}"
        self.seed = zlib.crc32(name.encode(errors="replace"))
        return seeded(self.seed)


_REPORTER = pytest.StashKey[_PytestReporter]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("layer-tests")
    group.addoption(
        "--layer-judge",
        choices=("upstream", "full"),
        default="upstream",
        help="for PytorchLayerTest: 'full' fails what is otherwise listed as suspect (default: upstream)",
    )
    group.addoption(
        "--layer-seed", type=int, default=0, metavar="N", help="for PytorchLayerTest: varies each test's random seed"
    )


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    outer = reporting.current
    reporting.current = config.stash[_REPORTER] = _PytestReporter(config)
    config.add_cleanup(lambda: setattr(reporting, "current", outer))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Any:
    run = collector.config.stash[_REPORTER]
    if not (isinstance(collector, pytest.Module | pytest.Class) and run.imports_harness(collector.path)):
        return (yield)
    if not collector.config.option.collectonly:
        from layer_tests.engine import worker

        # The worker imports torch while this process does.
        worker.shared.start()
    with run.seeded(collector):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Any:
    run = item.config.stash[_REPORTER]
    base = sys.modules.get("layer_tests.upstream.base")
    if not (
        base
        and (issubclass(getattr(item, "cls", None) or object, base.PytorchLayerTest) or run.imports_harness(item.path))
    ):
        return (yield)
    run.item = item
    try:
        with run.seeded(item):
            return (yield)
    finally:
        run.item = None


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    reports = (report for reports in terminalreporter.stats.values() for report in reports)
    suspects: dict[str, str] = {}
    for report in reports:
        if isinstance(report, pytest.TestReport) and report.when == "call":
            for name, text in report.user_properties:
                if name == "layer_suspect":
                    suspects.setdefault(report.nodeid, str(text))
    if not suspects:
        return
    terminalreporter.section(f"{len(suspects)} suspect", yellow=True)
    terminalreporter.line("These pass by upstream's rule and fail by ours. --layer-judge=full fails them.")
    for number, (test, text) in enumerate(sorted(suspects.items())):
        terminalreporter.line(f"suspect {test}", yellow=True)
        if number < _SUSPECTS_SHOWN or config.option.verbose > 0:
            terminalreporter.line(indent(text, "  "))
