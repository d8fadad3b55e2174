"""Where `_test` finds its settings and reports its results. The pytest plugin puts its own reporter in `current`."""

import os
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from layer_tests.results.result import Result

MODE_VARIABLE = "PYTORCH_TRACING_MODE"


class Reporter:
    """For a run without the plugin."""

    full_judge = False
    timeout = 60.0
    seed = 0

    def devices(self) -> list[str]:
        return _listed("TEST_DEVICE") or ["CPU"]

    def precisions(self) -> list[str]:
        return _listed("TEST_PRECISION") or ["FP32"]

    def settle(self, result: "Result") -> None:
        """Records a result, and ends the test unless that is a pass."""
        from layer_tests.results.result import Report

        Report((result,)).raise_for_status()

    def record(self, result: "Result") -> None:
        """Records a result that does not decide the test."""

    def suspect(self, text: str) -> None:
        warnings.warn(f"suspect: {text}", stacklevel=2)

    def notice(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)


def _listed(variable: str) -> list[str]:
    return [name.strip() for name in os.environ.get(variable, "").split(";") if name.strip()]


current = Reporter()
