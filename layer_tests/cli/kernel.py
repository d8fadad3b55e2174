"""The command kernel."""

import argparse
import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layer_tests.cli import campaigns

if TYPE_CHECKING:
    from layer_tests.check_kernel.checking import Settings
    from layer_tests.check_kernel.report import KernelReport
    from layer_tests.cli.model_paths import ModelName

_FORM = "(kernel, reference, inputs)"
_NOWHERE = Path(os.devnull)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("kernel", help="check your own kernel against a reference in PyTorch")
    parser.description = "Checks a kernel against its reference, on sizes, layouts and values made from one example."
    add = parser.add_argument
    source = (
        f"FILE.py:FUNCTION or PACKAGE.MODULE:FUNCTION, where FUNCTION() returns {_FORM}. With --reference, a file "
        "that defines ModelNew, or a folder of such files. It is code, and runs as such"
    )
    add("source", metavar="FILE:build | SOLUTION.py | FOLDER", help=source)
    task = "a task in KernelBench's form, with Model, get_inputs and get_init_inputs, or a folder of such tasks"
    add("--reference", type=Path, metavar="TASK.py | FOLDER", help=task)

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
    many = parser.add_argument_group("a folder of solutions")
    campaigns.add_flags(many, needs_results=False)
    many.add_argument("--html", type=Path, metavar="FILE", help="the page of verdicts (default: beside the results)")
    parser.set_defaults(run=_run, results=_NOWHERE)


def _input(text: str) -> int | str:
    return int(text) if text.strip().isdecimal() else text.strip()


def _run(given: argparse.Namespace) -> int:
    from layer_tests.check_kernel.report import SCRIPT_NAMES
    from layer_tests.cli import model_paths
    from layer_tests.engine import worker

    source = Path(given.source).expanduser()
    wants_many = given.html or given.resume or given.processes or given.tx or given.known_failures
    wants_many = wants_many or given.shard != "1/1" or given.results != _NOWHERE
    scripts = (given.reproducer, SCRIPT_NAMES) if given.reproducer else None
    if not given.reference:
        if wants_many or source.is_dir():
            raise ValueError(
                "a folder, and the options for one, are for solutions in KernelBench's form: add --reference"
            )
        model_paths.check_all(name := _function_named(given.source), None, None, [given.json], scripts)
        worker.shared.start()
        return _shown(_check(name, given), given)
    if given.device:
        raise ValueError("--device cannot go with --reference. A solution runs on the GPU, if there is one")
    tasks = given.reference.expanduser()
    for path in (source, tasks):
        if not path.is_dir():
            model_paths.check_all(model_paths.ModelName(str(path), ""), None, None, [given.json], scripts)
            if path.suffix != ".py":
                raise ValueError(f"{path} is neither a folder nor a Python file")
    if wants_many or source.is_dir():
        return _run_folder(source, tasks, given)
    worker.shared.start()
    return _shown(_check_solution(source, tasks, given), given)


def _function_named(text: str) -> "ModelName":
    from layer_tests.cli.model_paths import ModelName

    try:
        name = ModelName.of(text)
    except ValueError:
        name = None
    if name is None or name.suffix == ".pt2":
        raise ValueError(f"{text!r} is no FILE.py:FUNCTION or PACKAGE.MODULE:FUNCTION")
    return name


def _settings(given: argparse.Namespace) -> "Settings":
    from layer_tests.check_kernel.checking import Settings

    time = given.time or bool(given.reference)
    limits = (given.timeout, given.fail_on, given.budget)
    return Settings.of(given.device, given.skip, True, given.precision, time, given.sanitizer, *limits)


def _check_solution(solution: Path, task: Path, given: argparse.Namespace) -> "KernelReport":
    from layer_tests.check_kernel import folder, kernelbench

    if task.is_dir():
        tasks = folder.python_files(task)
        try:
            task = tasks[folder.task_of(f"{solution.absolute().parent.name}/{solution.name}", list(tasks))]
        except ValueError as error:
            raise ValueError(f"{solution} has no task in {task}: {error}") from None
    return kernelbench.check_solution(solution, task, _settings(given), given.writes, given.keep)


def _run_folder(solutions: Path, tasks: Path, given: argparse.Namespace) -> int:
    from layer_tests.check_kernel import folder
    from layer_tests.check_kernel.scoreboard import Scoreboard
    from layer_tests.results import file_kinds, output_files

    if given.json or given.reproducer:
        raise ValueError("--json and --reproducer are for one solution. A folder has --results and --html")
    if given.resume and given.results == _NOWHERE:
        raise ValueError("--resume needs --results")
    is_kept = not output_files.is_stream(given.results)
    page = given.html or (given.results.with_suffix(".html") if is_kept else None)
    output_files.check_apart([given.results, page])
    if page:
        output_files.check(page, file_kinds.REPORT)
    known = campaigns.known_failures(given)
    campaign = folder.campaign(solutions, tasks, _settings(given), given.writes, given.keep, known)
    if not given.tx and (spread := folder.on_each_gpu(int(given.processes) if given.processes.isdecimal() else None)):
        given.tx, given.processes = spread, ""
    return campaigns.run(campaign, given, Scoreboard(page))


def _shown(report: "KernelReport", given: argparse.Namespace) -> int:
    from layer_tests import __version__
    from layer_tests.results import file_kinds, output_files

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

    settings = _settings(given)
    built = call_build(name, _FORM)
    if not (isinstance(built, tuple | list) and len(built) == 3):
        found = f"{len(built)} values" if isinstance(built, tuple | list) else type(built).__name__
        raise ValueError(f"{name.place}:{name.function}() must return {_FORM}, but returned {found}")
    kernel, reference, inputs = built
    build = f"{script.from_file(name.place, bool(name.suffix), name.function)}()"
    example = Example.of(kernel, inputs, given.writes, given.keep)
    return checking.run(kernel, reference, example, replace(settings, build=build))
