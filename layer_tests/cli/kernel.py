"""The command kernel."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layer_tests.check_kernel.report import KernelReport
    from layer_tests.cli.model_paths import ModelName

_FORM = "(kernel, reference, inputs)"


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("kernel", help="check your own kernel against a reference in PyTorch")
    parser.description = "Checks a kernel against its reference, on sizes, layouts and values made from one example."
    add = parser.add_argument
    source = (
        f"FILE.py:FUNCTION or PACKAGE.MODULE:FUNCTION, where FUNCTION() returns {_FORM}. It is code, and runs as such"
    )
    add("source", metavar="FILE:build", help=source)

    def repeatable(flag: str, metavar: str, text: str, **more: Any) -> None:
        add(flag, action="append", default=[], metavar=metavar, help=f"{text}; repeatable", **more)

    repeatable("--device", "NAME", "also convert the reference, for an OpenVINO device or ORT")
    add("--time", action="store_true", help="time the kernel beside the reference and a copy, if it passes")
    repeatable(
        "--writes", "INPUT", "an input that the kernel may write to, by position or name, or grad_output", type=_input
    )
    repeatable("--keep", "INPUT", "an input whose shape and values must stay the example's", type=_input)
    families = "sizes, empty, strided, misaligned, signs, zeros, large, tiny, nan, inf, masks, integers or numbers"
    repeatable("--skip", "FAMILY", f"cases to leave out: {families}")
    add("--precision", default="FP32", metavar="NAME", help="FP16 or BF16, if the kernel computes in that, or in TF32")
    tools = "also run this tool of compute-sanitizer: memcheck, racecheck, initcheck or synccheck"
    add("--sanitizer", metavar="TOOL", help=tools)
    add("--timeout", type=float, default=10, metavar="SECONDS", help="for one call of the kernel (default: 10)")
    grades = "the mildest grade that fails, from the worst: values, memory, shapes or nan (default: nan)"
    add("--fail-on", default="nan", metavar="GRADE", help=grades)
    add("--budget", type=float, metavar="SECONDS", help="begin no case after this time, and say what was not tried")
    add("--reproducer", type=Path, metavar="DIR", help="write a script for each failure there")
    add("--json", type=Path, metavar="FILE", help="write the result as JSON, with every case")
    parser.set_defaults(run=_run)


def _input(text: str) -> int | str:
    return int(text) if text.strip().isdecimal() else text.strip()


def _run(given: argparse.Namespace) -> int:
    from layer_tests import __version__
    from layer_tests.check_kernel.report import SCRIPT_NAMES
    from layer_tests.cli import model_paths
    from layer_tests.engine import worker
    from layer_tests.results import file_kinds, output_files

    try:
        name = model_paths.ModelName.of(given.source)
    except ValueError:
        name = None
    if name is None or name.suffix == ".pt2":
        raise ValueError(f"{given.source!r} is no FILE.py:FUNCTION or PACKAGE.MODULE:FUNCTION")
    scripts = (given.reproducer, SCRIPT_NAMES) if given.reproducer else None
    model_paths.check_all(name, None, None, [given.json], scripts)
    worker.shared.start()
    report = _check(name, given)
    try:
        if given.json:
            data = {"version": __version__, "kernel": given.source, **report.to_dict()}
            output_files.write(given.json, json.dumps(data, indent=2, allow_nan=False) + "\n", file_kinds.REPORT)
    finally:
        print(report, flush=True)
    if given.reproducer:
        for line in report.write_scripts(given.reproducer):
            print(line)
    elif report.failures:
        print("With --reproducer DIR, each failure is written as a script.", file=sys.stderr)
    return 0 if report.ok else 1


def _check(name: "ModelName", given: argparse.Namespace) -> "KernelReport":
    from layer_tests.check_kernel import checking, script
    from layer_tests.check_kernel.example import Example
    from layer_tests.cli.model_source import call_build

    settings = checking.Settings.of(
        given.device,
        given.skip,
        True,
        given.precision,
        given.time,
        given.sanitizer,
        given.timeout,
        given.fail_on,
        given.budget,
    )
    built = call_build(name, _FORM)
    if not (isinstance(built, tuple | list) and len(built) == 3):
        found = f"{len(built)} values" if isinstance(built, tuple | list) else type(built).__name__
        raise ValueError(f"{name.place}:{name.function}() must return {_FORM}, but returned {found}")
    kernel, reference, inputs = built
    build = f"{script.from_file(name.place, bool(name.suffix), name.function)}()"
    example = Example.of(kernel, inputs, given.writes, given.keep)
    return checking.run(kernel, reference, example, replace(settings, build=build))
