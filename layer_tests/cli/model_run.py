"""One run of compare or locate. What can be refused is refused before the slow imports and the work."""

import argparse
import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from layer_tests import __version__
from layer_tests.cli import model_paths
from layer_tests.cli.model_flags import options_of
from layer_tests.engine import worker
from layer_tests.options import PRECISIONS
from layer_tests.reports import models_page, models_terminal
from layer_tests.reports.models_words import with_verdicts
from layer_tests.results import file_kinds, output_files
from layer_tests.results.result import Report, Stage, Status

if TYPE_CHECKING:
    from layer_tests.locate import Culprit

_SCRIPT_NAMES = r"culprit_\d+_\w+\.py"


def run(given: argparse.Namespace, locating: bool) -> int:
    options = options_of(given)
    name = model_paths.ModelName.of(given.model, given.trust_remote_code)
    scripts = given.reproducer if locating else None
    files = model_paths.input_files(given.inputs or (), name.input_suffixes)
    ir, reports = Path(options.ir) if options.ir else None, [given.json, given.html]
    model_paths.check_all(name, files, ir, reports, (scripts, _SCRIPT_NAMES) if scripts else None)
    given.inputs = files[0] if len(files) == 1 else " and ".join(map(str, given.inputs or ()))
    worker.shared.start()

    from layer_tests.check.arguments import BUDGET_MIB
    from layer_tests.check.batch import Questions
    from layer_tests.check.checking import checked, checked_for_search
    from layer_tests.cli.model_source import load
    from layer_tests.engine.devices import resolve
    from layer_tests.engine.planning import completed, default_modes
    from layer_tests.locate.search import require_budget, search

    options = replace(options, devices=resolve(options.devices))
    require_budget(budget := given.budget if locating and given.budget is not None else BUDGET_MIB)
    inputs = load(name, files, options, given.batch)
    options = completed(replace(options, modes=given.mode or default_modes(inputs.held.module)), inputs.held.module)
    refusal = None
    with _progress() as tell:
        tell("checking the whole model")
        if locating:
            found = checked_for_search(inputs, options, True, tell)
        else:
            found = checked(inputs, options, Questions(forecasts=True), tell)
        _refuse_wrong_call(report := found.report, given)
        if locating:
            findings = search(found, options, budget, tell)
            data = findings.to_dict()
            try:
                paths = _write_reproducers(findings.culprits, scripts, tell) if scripts else ()
                for culprit, path in zip(data["culprits"], paths, strict=False):
                    culprit["reproducer"] = path
            except OSError as error:
                refusal = error
        else:
            data = report.to_dict() | {"precisions": [each.to_dict() for each in found.forecasts]}
    data = {"version": __version__, "model": given.model, **with_verdicts(data)}
    try:
        if given.json:
            output_files.write(given.json, json.dumps(data, indent=2, allow_nan=False) + "\n", file_kinds.REPORT)
        if given.html:
            output_files.write(given.html, models_page.page(data), file_kinds.REPORT)
    finally:
        # A disk that has filled up meanwhile must not cost the answer.
        models_terminal.print_outcome(data, _console())
    if refusal:
        raise refusal
    return 0 if data["ok"] else 1


def list_devices() -> int:
    worker.shared.start()

    from layer_tests.engine.backends.openvino_devices import precision_on
    from layer_tests.engine.backends.registry import NAMED
    from layer_tests.engine.devices import available

    def precisions(name: str) -> str:
        if name in NAMED:
            return "the model's own"
        return ", ".join(each for each in PRECISIONS if worker.run(precision_on, name, each, timeout=60).value == each)

    found, console = available(), _console()
    models_terminal.print_devices([(name, title, precisions(name)) for name, title in found.items()], console)
    for name in sorted(NAMED.keys() - found.keys()):
        console.print(f"{name} is not available: {NAMED[name].absence}.", soft_wrap=True)
    return 0


def _refuse_wrong_call(report: Report, given: argparse.Namespace) -> None:
    for result in report.results:
        if result.stage is Stage.REFERENCE and result.status.failed:
            inputs = f"the inputs in {given.inputs}" if given.inputs else "its inputs"
            raise ValueError(f"{given.model} does not run on {inputs}. {result.message}")
        if result.mode == "ir" and result.stage is Stage.CONVERT and result.status is not Status.UNSUPPORTED:
            raise ValueError(
                f"the model {given.ir or given.model} cannot be used: {result.message.removeprefix('ValueError: ')}"
            )
    if all(result.status is Status.SKIPPED for result in report.results):
        raise ValueError(f"nothing was compared. {report.results[0].message}")


def _write_reproducers(
    culprits: Sequence["Culprit"], folder: Path, tell: Callable[[str], object]
) -> Iterator[str | None]:
    for number, culprit in enumerate(culprits, 1):
        if culprit.kind in ("overflow", "precision"):
            yield None
            continue
        tell(f"writing reproducer {number} of {len(culprits)}")
        try:
            script = culprit.reproducer
        except ValueError as error:
            print(f"layer-tests: warning: {culprit.op}: {error}", file=sys.stderr)
            yield None
            continue
        operator = re.sub(r"\W", "_", culprit.op.split(".")[1]).strip("_")
        output_files.write_script(path := folder / f"culprit_{number}_{operator}.py", script)
        yield str(path)


def _console(**settings: Any) -> Console:
    # Names and messages come from the user's model, and stay text.
    console = Console(markup=False, highlight=False, emoji=False, **settings)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    return console


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str], object]]:
    """A spinner on a terminal, and a line for each step in a log."""
    console = _console(stderr=True)
    if not console.is_terminal:
        yield lambda text: console.print(models_terminal.plain(text), soft_wrap=True)
        return
    with console.status("") as status:
        yield lambda text: status.update(models_terminal.plain(text))
