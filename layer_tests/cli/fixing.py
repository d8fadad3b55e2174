"""The command fix."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from layer_tests.cli.model_flags import add_flags, options_of


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("fix", help="rewrite what OpenVINO gets wrong, and save a model that works")
    parser.description = (
        "Rewrites the operations that OpenVINO gets wrong, crashes on or lacks, and saves the model once it agrees "
        "with eager PyTorch on the given inputs and on fresh ones. If it does not, no model is written. With --ir it "
        "mends that saved model, and restores the fewest and cheapest layers that meet --max-loss or --min-agreement."
    )
    output = "the weights go to FILE.bin; for an --ir of several parts, a new folder"
    parser.add_argument("--output", type=Path, required=True, metavar="FILE.xml", help=output)
    parser.add_argument(
        "--budget", type=float, metavar="SECONDS", help="for the search for rewrites (default: 90 or more)"
    )
    add_flags(parser, makes_one_model=True)
    parser.add_argument("--html", type=Path, metavar="FILE", help="write the result as one page")
    parser.set_defaults(run=_fix)


def _fix(given: argparse.Namespace) -> int:
    from layer_tests import __version__
    from layer_tests.cli import model_paths, model_run
    from layer_tests.engine import worker
    from layer_tests.reports import models_page
    from layer_tests.reports.models_terminal import plain
    from layer_tests.reports.models_words import with_verdicts
    from layer_tests.results import file_kinds, output_files
    from layer_tests.results.result import CheckFailed
    from layer_tests.support.ir_file import files_of

    options = options_of(given)
    name, output = model_paths.ModelName.of(given.model, given.trust_remote_code), given.output.expanduser()
    if is_folder := bool(options.ir and len(files_of(options.ir)) > 1):
        output_files.check_new_folder(output)
    elif output.suffix != ".xml":
        raise ValueError(f"--output must end in .xml, and {output} does not")
    files = model_paths.input_files(given.inputs or (), name.input_suffixes)
    ir, reports = Path(options.ir) if options.ir else None, [given.json, given.html]
    model_paths.check_all(name, files, ir, reports, saved=None if is_folder else output)
    given.inputs = " and ".join(map(str, given.inputs or ()))
    worker.shared.start()

    from layer_tests.cli.model_source import load
    from layer_tests.engine.planning import default_modes
    from layer_tests.fix.fixing import mend

    workload = load(name, files, options, given.batch).whole()
    options = replace(options, modes=given.mode or default_modes(workload.module))
    with model_run._progress() as tell:
        fixed = mend(workload, options, tell, given.budget)
        model_run._refuse_wrong_call(fixed.report, given)
        ending, saved, refusal = "No model was written.", False, None
        if fixed.ok:
            tell("checking the saved model")
            try:
                fixed.save(output)
                kind = "folder" if is_folder else "file"
                ending, saved = f"It is saved as {output}, and that {kind} has passed the same check.", True
            except CheckFailed as failure:
                ending = str(failure)
            except OSError as error:
                refusal = error  # The rewrites are still worth reading.
    try:
        data = {"version": __version__, "model": given.model, **fixed.to_dict(), "ok": saved}
        if given.html:
            told = {"verdict": ending, "notes": [*map(str, filter(None, (fixed.sizes, fixed.timing))), *fixed.notes]}
            shown = with_verdicts(data | {"culprits": data["unmended"]}) | told
            output_files.write(given.html, models_page.page(shown), file_kinds.REPORT)
        if given.json:
            text = json.dumps(data | {"output": str(output) if saved else None}, indent=2, allow_nan=False)
            output_files.write(given.json, text + "\n", file_kinds.REPORT)
    finally:
        console = model_run._console()
        console.print(plain(str(fixed)), soft_wrap=True)
        console.print(plain(ending, "bold green" if saved else "bold red"), soft_wrap=True)
    if refusal:
        raise refusal
    return 0 if saved else 1
