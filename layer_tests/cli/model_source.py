"""A model as the command line names it: a function that builds it, or an exported program."""

import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from layer_tests.cli import model_inputs
from layer_tests.cli.model_paths import FILE_SUFFIXES, INPUT_SUFFIXES, ModelName
from layer_tests.cli.pretrained import Pretrained
from layer_tests.engine.model_file import ModelFile
from layer_tests.inputs.data_set import DataSet, NamedCall
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import Options
from layer_tests.support.names import suggestion


def load(name: ModelName, files: Sequence[Path], options: Options, rows: int | None = None) -> DataSet:
    """Each file is read now, so that a wrong one is refused before the work, and again when its turn comes.

    With `rows`, each file holds several inputs of that many rows. A `ValueError` says what is wrong.
    """
    pretrained = Pretrained(name.place, name.is_trusted) if name.is_pretrained else None
    module, own = (pretrained.module, None) if pretrained else _model(name, needs_inputs=not files)
    if not (files or pretrained):
        if own is None:
            raise ValueError(f"{name.place} was saved without example inputs, so give some with --inputs")
        return DataSet.of(module, own)

    def calls() -> Iterator[NamedCall]:
        tensors = [path for path in files if path.suffix.lower() in INPUT_SUFFIXES]
        if pretrained and (len(tensors) < len(files) or not files):
            yield from pretrained.calls([path for path in files if path.suffix.lower() not in INPUT_SUFFIXES])
        for path in tensors:
            call = _fitted(path, model_inputs.read(path), own, module)
            yield from model_inputs.unstacked(str(path), call, own, rows, is_converted=bool(options.ir))

    listed = calls()
    (first_name, first), count = next(listed), 1
    for later_name, call in listed:
        try:
            workload, count = Workload.of(module, first, [call], [first_name, later_name]), count + 1
        except ValueError as error:
            raise ValueError(f"the inputs in {later_name} are of another kind than the first: {error}") from None
        if options.shapes == "static" and not workload.one_shape:
            raise ValueError(f"{later_name} has other shapes than {first_name}, which needs --shapes dynamic")
    return DataSet.of_calls(module, calls() if count > 1 else [(first_name, first)], count)


def _model(name: ModelName, needs_inputs: bool) -> tuple[Any, Call | None]:
    if name.suffix in FILE_SUFFIXES:
        return ModelFile(name.place), None
    return _exported(Path(name.place)) if name.suffix == ".pt2" else _built(name, needs_inputs)


def _fitted(path: Path, call: Call, own: Call | None, module: Any) -> Call:
    try:
        return model_inputs.fitted(call, module, own)
    except ValueError as error:
        raise ValueError(f"the inputs in {path} do not fit the model: {error}") from None


def _exported(path: Path) -> tuple[torch.export.ExportedProgram, Call | None]:
    # torch logs a traceback for each format that the file turns out not to be.
    logging.disable(logging.WARNING)
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            program = torch.export.load(file)
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition('. ')[0]}"
        raise ValueError(f"{path} is damaged, or torch.export.save did not write it for this torch ({cause})") from None
    finally:
        logging.disable(logging.NOTSET)
    example = program.example_inputs
    return program, Call(tuple(example[0]), dict(example[1])) if example else None


def call_build(name: ModelName, form: str) -> Any:
    """What the named function returns, which should have this form."""
    # So that random weights and inputs are the same in each run.
    torch.manual_seed(0)
    with _blaming(f"importing {name.place}"):
        namespace = _import_file(Path(name.place)) if name.suffix else _import_module(name.place)
    try:
        build = functools.reduce(getattr, name.function.split("."), namespace)
    except AttributeError:
        known = [key for key, value in vars(namespace).items() if callable(value)]
        raise ValueError(f"{name.place} has no function {name.function!r}.{suggestion(name.function, known)}") from None
    if not callable(build) or isinstance(build, torch.nn.Module):
        raise ValueError(f"{name.function} in {name.place} must be a function that returns {form}")
    with _blaming(f"{name.place}:{name.function}()"):
        return build()


def _built(name: ModelName, needs_inputs: bool) -> tuple[Any, Call | None]:
    label, built = f"{name.place}:{name.function}()", call_build(name, "(module, inputs)")
    if isinstance(built, torch.nn.Module | torch.export.ExportedProgram) and not needs_inputs:
        return built, None
    if not (isinstance(built, tuple | list) and len(built) == 2):
        found = f"{len(built)} values" if isinstance(built, tuple | list) else type(built).__name__
        raise ValueError(f"{label} must return (module, inputs), but returned {found}")
    try:
        workload = Workload.of(built[0], () if built[1] is None and not needs_inputs else built[1])
    except (TypeError, ValueError) as error:
        raise ValueError(f"{label} must return (module, inputs): {error}") from None
    return workload.module, workload.calls[0]


def _import_file(path: Path) -> ModuleType:
    """Its neighbours can be imported, as when Python runs it."""
    path = path.absolute()
    # TorchScript and pickle need a plain name, and one that no other module has.
    is_free = path.stem.isascii() and path.stem.isidentifier() and path.stem not in sys.modules
    name = path.stem if is_free and path.stem not in sys.stdlib_module_names else "user_model"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    sys.path.insert(0, str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    return importlib.import_module(name)


@contextlib.contextmanager
def _blaming(action: str) -> Iterator[None]:
    """An exception of the user's code, in one line with the place where it was raised."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if not each.filename.startswith(("<", __file__, sys.prefix, sys.base_prefix))]
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise ValueError(f"{action} raised {type(error).__name__}{place}: {error}") from None
