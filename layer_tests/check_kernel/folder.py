"""A folder of solutions in KernelBench's form, as a campaign."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from layer_tests.campaign.definition import Campaign, CaseResult, NamedCase
from layer_tests.check_kernel.checking import Settings
from layer_tests.check_kernel.example import Names
from layer_tests.check_kernel.kernelbench import check_solution
from layer_tests.check_kernel.report import KernelReport, Property
from layer_tests.results.known_failures import Entry

# As KernelBench names what it generates, for a task such as level1/19_ReLU.py.
_GENERATED = re.compile(r"level_(\d+)_problem_(\d+)_")


def campaign(
    solutions: Path, tasks: Path, settings: Settings, writes: Names, keep: Names, known: Sequence[Entry] = ()
) -> Campaign:
    for path in (solutions, tasks):
        if not python_files(path):
            raise ValueError(f"the folder {path} holds no Python file")
    settings = replace(settings, stops_early=True)
    return Campaign(partial(_cases, solutions.absolute(), tasks.absolute(), settings, writes, keep), known)


def python_files(path: Path) -> dict[str, Path]:
    """By their paths inside a folder. A name that begins with an underscore or a dot is a helper's."""
    if not path.is_dir():
        return {path.name: path}
    found = (file.relative_to(path) for file in sorted(path.rglob("*.py")) if file.is_file())
    return {file.as_posix(): path / file for file in found if not any(part[0] in "_." for part in file.parts)}


def task_of(solution: str, tasks: Sequence[str]) -> str:
    """Both are paths inside their folders. A `ValueError` says that no task fits, or more than one."""
    path, generated = Path(solution), _GENERATED.match(Path(solution).name)

    def fit(task: Path) -> tuple[int, bool]:
        """The length of the name that they share, and whether their folders agree."""
        if generated and task.stem.startswith(f"{generated[2]}_") and task.parent.name in ("", f"level{generated[1]}"):
            return len(solution), True
        begins = re.match(rf"{re.escape(task.stem)}($|[_.-])", path.stem) or task.stem == path.parent.name
        return len(task.stem) if begins else 0, task.parent in (path.parent, path.parent.parent)

    fits = {task: fit(Path(task)) for task in tasks}
    best = max(fits.values(), default=(0, False))
    chosen = [task for task in tasks if fits[task] == best]
    if not best[0]:
        raise ValueError("its name begins with that of no task")
    if len(chosen) > 1:
        raise ValueError(f"its name fits more than one task: {', '.join(chosen)}")
    return chosen[0]


def on_each_gpu(processes: int | None) -> list[str]:
    """xdist's specifications of processes that take the GPUs in turn. There are none unless there are several GPUs."""
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else range(count)
    return [f"popen//env:CUDA_VISIBLE_DEVICES={names[at % count]}" for at in range(processes or count) if count > 1]


def _cases(solutions: Path, tasks: Path, settings: Settings, writes: Names, keep: Names) -> Iterator[NamedCase]:
    known = python_files(tasks)

    def run(name: str, solution: Path) -> list[CaseResult]:
        task = task_of(name, list(known)) if tasks.is_dir() else tasks.name
        return [_result(check_solution(solution, known[task], settings, writes, keep), task)]

    for name, solution in python_files(solutions).items():
        # The task may lie among its solutions.
        if solution != tasks or solutions == tasks:
            yield NamedCase(name, partial(run, name, solution))


def _result(report: KernelReport, task: str) -> CaseResult:
    """Its cause is the verdict, its note the speed-up, and its message the whole report."""
    timing, work = report.timing, report.authorship
    speed_up = timing and timing.reference / timing.kernel
    notes = (f"{speed_up:.2f}×",) if speed_up else ()
    result = replace(report.results[0], cause=_verdict(report), message=str(report), notes=notes)
    measured = {"speed_up": speed_up, "torch_share": work and work.torch_share, "own_code": work and work.own_code}
    broken = [each.broken for each in report.failures]
    return CaseResult(result, {"task": task, "grade": report.grade, "broken": broken, **measured})


def _verdict(report: KernelReport) -> str:
    if report.failures:
        worst = report.failures[0]
        if worst.broken in (Property.LOAD, Property.VALUES):
            return worst.words
        return f"{worst.words} ({worst.broken})"
    doubts = ["no kernel of its own"] * bool(report.authorship and not report.authorship.own_code)
    doubts += [each.words for each in report.tolerated[:1]] + ["the time ran out"] * bool(report.untried)
    return f"passes ({'; '.join(doubts)})" if doubts else "passes"
