"""The commands sweep, report and diff."""

import argparse
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layer_tests.cli import campaigns

if TYPE_CHECKING:
    from layer_tests.campaign.definition import NamedCase
    from layer_tests.results.results_file import Results
    from layer_tests.sweep.axes import Axes

# With the process that drives it, a worker then stays under 4 GiB.
_WORKER_GIB = 3
_AXES = {
    "op": "an operator or module, as PyTorch's databases name it: sin, nn.functional.softplus, nn.LSTM (default: all)",
    "dtype": "float32 (default), float16, bfloat16, int64, int32 or bool",
    "mode": "trace (default), script, export or onnx",
    "shapes": "dynamic (default) or static",
    "device": "an OpenVINO device, CUDA or ORT (default: CPU)",
    "precision": "FP32 (default), FP16 or BF16",
    "inputs": "samples (default), special (NaN, infinity, integers past 2^31) or second-shape",
}


def add_commands(commands: Any) -> None:
    sweep = commands.add_parser("sweep", help="check PyTorch's own samples of every operator")
    sweep.description = "Checks PyTorch's own samples of every operator and module. Exit 1: some case fails."
    campaigns.add_flags(sweep)
    axes = sweep.add_argument_group("axes", "Each may be repeated. Every combination is run.")
    for name, text in _AXES.items():
        axes.add_argument(f"--{name}", action="append", default=[], metavar="NAME", help=text)
    models = "tiny random models of transformers' architectures, such as bert (default: all), in place of operators"
    sweep.add_argument("--models", nargs="*", action="extend", metavar="NAME", help=models)
    sweep.add_argument("--max-samples", type=int, metavar="N", help="of each operator (default: all)")
    sweep.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help="for each stage (default: 60)")
    sweep.set_defaults(run=_sweep)

    report = commands.add_parser("report", help="turn results files into one HTML page")
    report.description = "Merges results files into one HTML page that needs no network."
    report.add_argument("files", nargs="+", type=Path, metavar="RESULTS")
    report.add_argument("--html", required=True, type=Path, metavar="OUT")
    report.set_defaults(run=_report)

    diff = commands.add_parser("diff", help="tell regressions and fixes between two runs")
    diff.description = "Tells regressions, fixes and changed failures. Exit 1: a case that passed now fails."
    diff.add_argument("old", type=Path, metavar="OLD")
    diff.add_argument("new", type=Path, metavar="NEW")
    diff.set_defaults(run=_diff)


def _sweep(given: argparse.Namespace) -> int:
    from layer_tests.campaign.axes import chosen, device_names
    from layer_tests.campaign.definition import Campaign
    from layer_tests.options import MODES, PRECISIONS
    from layer_tests.sweep.axes import Axes

    if not given.timeout > 0:
        raise ValueError(f"--timeout must be positive, not {given.timeout:g}")
    modes = chosen(given.mode, MODES, "mode")
    # As when the sweep is run by pytest.
    devices = device_names(given.device or [os.environ.get("TEST_DEVICE", "")])
    precisions = chosen(given.precision or [os.environ.get("TEST_PRECISION", "")], PRECISIONS, "precision")
    axes = Axes(
        given.op, given.dtype, given.inputs, given.shapes, given.max_samples, modes, devices, precisions, given.models
    )
    cases = functools.partial(_cases, axes, given.timeout)
    return campaigns.run(Campaign(cases, campaigns.known_failures(given), worker_gib=_WORKER_GIB), given)


def _cases(axes: "Axes", timeout: float) -> "Iterator[NamedCase]":
    """Only the processes that run cases import torch."""
    from layer_tests.sweep.running import named_cases

    return named_cases(axes, timeout)


def _report(given: argparse.Namespace) -> int:
    from rich.console import Console

    from layer_tests.reports.sweep_page import page
    from layer_tests.reports.totals import print_totals
    from layer_tests.results import file_kinds, output_files
    from layer_tests.results.results_file import read_some

    output_files.check_apart([given.html], given.files)
    output_files.check(given.html, file_kinds.REPORT)
    results = _warned(read_some(given.files))
    output_files.write(given.html, page(results), file_kinds.REPORT)
    print_totals(results.records.values(), Console())
    return 0


def _diff(given: argparse.Namespace) -> int:
    from rich.console import Console

    from layer_tests.reports.diff import diff, print_diff
    from layer_tests.results.results_file import read_some

    found = diff(_warned(read_some([given.old])), _warned(read_some([given.new])))
    print_diff(found, Console())
    return 1 if found.regressions else 0


def _warned(results: "Results") -> "Results":
    for warning in results.warnings:
        print(f"layer-tests: warning: {warning}", file=sys.stderr)
    return results
