"""The commands sweep, report and diff."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layer_tests.results.results_file import Results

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
    sweep.add_argument("--results", required=True, type=Path, metavar="FILE", help="the JSON Lines file to write")
    sweep.add_argument("--resume", action="store_true", help="keep that file, and run only the cases that it lacks")
    axes = sweep.add_argument_group("axes", "Each may be repeated. Every combination is run.")
    for name, text in _AXES.items():
        axes.add_argument(f"--{name}", action="append", default=[], metavar="NAME", help=text)
    sweep.add_argument("--max-samples", type=int, metavar="N", help="of each operator (default: all)")
    sweep.add_argument("-n", dest="workers", type=_workers, metavar="N", help="processes, or auto (default: 1)")
    sweep.add_argument("--tx", action="append", default=[], metavar="SPEC", help="an xdist worker: socket=HOST:PORT")
    sweep.add_argument("--shard", metavar="I/N", help="run only the I-th of N parts, from 1/N to N/N")
    sweep.add_argument("--timeout", type=float, metavar="SECONDS", help="for each stage (default: 60)")
    sweep.add_argument("--known-failures", action="append", default=[], metavar="FILE", help="what is known to fail")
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


def _workers(text: str) -> str:
    if not (text.isdecimal() or text in ("auto", "logical")):
        raise argparse.ArgumentTypeError(f"must be a number of processes or auto, not {text!r}")
    return text


def _sweep(given: argparse.Namespace) -> int:
    from rich.console import Console

    from layer_tests.cli import sweep_session
    from layer_tests.reports.totals import print_totals
    from layer_tests.results import output_files
    from layer_tests.results.results_file import check_writable, read

    if given.tx and given.workers:
        raise ValueError("-n would replace the workers of --tx. For processes of this machine add --tx 'N*popen'.")
    output_files.check_apart([given.results], map(Path, given.known_failures))
    check_writable(given.results, keep=given.resume)
    # Each as one word, because xdist takes an argument that names a file for something to send to its workers.
    repeated = [(name, getattr(given, name.replace("-", "_"))) for name in (*_AXES, "known-failures")]
    single = {
        "results": given.results,
        "shard": given.shard,
        "timeout": given.timeout,
        "max-samples": given.max_samples,
    }
    arguments = [f"--layer-{name}={value}" for name, values in repeated for value in values]
    arguments += [f"--layer-{name}={value}" for name, value in single.items() if value is not None]
    arguments += ["--layer-resume"] if given.resume else []
    arguments += [f"--numprocesses={given.workers}"] if given.workers else []
    arguments += ["--dist=load", *(f"--tx={spec}" for spec in given.tx)] if given.tx else []
    if given.op and (given.workers or given.tx):
        from layer_tests.sweep.cases import Axes, cases

        # Or every worker would start, only to find the same misspelling.
        next(cases(Axes(given.op, given.dtype, given.inputs, given.shapes, given.max_samples)), None)
    if given.resume and given.results.is_file():
        _warned(read([given.results]))
    ok, problems = sweep_session.run(arguments, Console(file=sys.stderr))
    if given.results.is_file() and not output_files.is_stream(given.results):
        print_totals(read([given.results]).records.values(), Console())
    for problem in problems:
        print(f"layer-tests: {problem}", file=sys.stderr)
    return 0 if ok else 1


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
