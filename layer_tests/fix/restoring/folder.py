"""`fix` for a folder of several IRs: each part is mended, and restored until the whole meets its budget."""

import functools
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from layer_tests.check import checking
from layer_tests.check.arguments import Progress
from layer_tests.check.batch import Questions
from layer_tests.check.loss import has_defect
from layer_tests.fix.outcome import Fixed, Rewrite
from layer_tests.fix.restoring.restoration import restored
from layer_tests.inputs.data_set import DataSet
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options
from layer_tests.results import output_files
from layer_tests.results.result import WHOLE, CheckFailed, Report
from layer_tests.saved_model.folders.parts import parts_of
from layer_tests.support import scratch
from layer_tests.support.ir_folder import Folder

_ROUNDS = 5
_ONLY_GIVEN = "The whole was proved on the inputs that you gave, and on no others."


def restored_folder(workload: Workload, options: Options, tell: Progress) -> Fixed:
    """Its `model` holds the parts that have changed, by their names."""
    models: dict[str, Any] = {}
    rewrites: list[Rewrite] = []
    with scratch.folder() as own:
        latest = options
        for number in range(_ROUNDS + 1):
            report = checking.checked(DataSet(workload), latest, Questions(), tell).report
            if report.ok or number == _ROUNDS or not (budgets := _budgets(report, options)):
                break
            for part in (each for each in parts_of(workload, latest) if each.name in budgets):
                asked = replace(part.options, **budgets[part.name])
                fixed = restored(part.workload, asked, functools.partial(_told, tell, part.name))
                if not fixed.ok:
                    return Fixed(report, None, rewrites, fixed.unmended, notes=fixed.notes)
                models[part.name], rewrites = fixed.model, rewrites + fixed.rewrites
            _write(Path(str(options.ir)), models, path := own / str(number))
            shutil.rmtree(own / str(number - 1), ignore_errors=True)
            latest = replace(options, ir=str(path))
    if not report.ok:
        return Fixed(report, None, rewrites)
    save = functools.partial(_save, workload, options)
    return Fixed(report, models, rewrites, notes=(_ONLY_GIVEN,), _save=save, config=dict(options.config))


def _told(tell: Progress, part: str, text: str) -> None:
    tell(f"{part}: {text}")


def _budgets(report: Report, options: Options) -> dict[str, dict[str, Any]]:
    """The parts to work on, each with what differs from its own options."""
    parts = [each for each in report.results if each.part in Folder.at(Path(str(options.ir))).models]
    if failed := [each for each in parts if each.status.failed]:
        return {each.part: {} for each in failed}
    if any(has_defect(each) for each in report.results) or not any(each.part == WHOLE for each in report.results):
        return {}
    # Nothing tells which part the whole owes its loss to, so those that lose the most go to half of the largest loss.
    half = max((each.loss or 0.0 for each in parts if each.compression), default=0.0) / 2
    lossy = (each for each in parts if each.compression and (each.loss or 0.0) > half)
    return {each.part: {"max_loss": half, "min_agreement": None} for each in lossy}


def _write(source: Path, models: dict[str, Any], target: Path) -> None:
    import openvino

    files = {name: file.relative_to(source) for name, file in Folder.at(source).models.items() if name in models}
    replaced = {source / file.with_suffix(suffix) for file in files.values() for suffix in (".xml", ".bin")}

    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if name.startswith(".") or Path(folder, name) in replaced]

    shutil.copytree(source, target, ignore=left_out, copy_function=shutil.copyfile)
    for name, file in files.items():
        try:
            openvino.save_model(models[name], target / file, compress_to_fp16=False)
        except RuntimeError as error:
            raise OSError(f"cannot write {file}: {error}") from None


def _save(workload: Workload, options: Options, models: dict[str, Any], path: Path) -> None:
    with output_files.new_folder(path := path.expanduser()) as draft:
        _write(Path(str(options.ir)), models, draft)
        if not (report := checking.run(workload, replace(options, ir=str(draft)))).ok:
            raise CheckFailed(f"The saved folder fails its check, so {path} was not written.\n{report}")
