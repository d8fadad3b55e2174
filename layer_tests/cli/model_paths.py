"""The files that a command names: are they there, of a size that fits, and can the outputs be written?"""

import os
import re
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from layer_tests.engine.worker import memory
from layer_tests.results import file_kinds, output_files
from layer_tests.support.ir_file import files_of
from layer_tests.support.names import suggestion

INPUT_SUFFIXES = (".npz", ".npy", ".safetensors", ".pt", ".pth")
TEXT_SUFFIXES = (".txt", ".jsonl")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff")
SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
FILE_SUFFIXES = (".xml", ".onnx")
_MODEL_SUFFIXES = (".py", ".pt2", *FILE_SUFFIXES)


@dataclass(frozen=True)
class ModelName:
    place: str
    """A path, or the name of a module."""
    function: str
    is_pretrained: bool = False
    """It is the name or the folder of a Hugging Face model."""
    is_trusted: bool = False
    """The code that comes with that may run."""

    @classmethod
    def of(cls, text: str, is_trusted: bool = False) -> "ModelName":
        folder = Path(os.path.expanduser(text))
        # A mistyped path must not be sent to the hub.
        is_name = _HUB_NAME.fullmatch(text) and not (folder.parent.exists() or folder.suffix.lower() in _MODEL_SUFFIXES)
        if is_name or any(os.path.isfile(folder / each) for each in ("config.json", "model_index.json")):
            return cls(text if is_name else str(folder), "", True, is_trusted)
        place, colon, function = text.rpartition(":")
        is_drive = function.startswith(("\\", "/"))
        if not colon or is_drive or Path(text).suffix.lower() in _MODEL_SUFFIXES or os.path.exists(text):
            place, function = text, "build"
        name = cls(os.path.expanduser(place), function)
        is_module = colon and all(part.isidentifier() for part in place.split(".")) and not Path(place).is_file()
        if not name.suffix and not is_module:
            forms = "FILE.py:FUNCTION, PACKAGE.MODULE:FUNCTION, FILE.pt2, FILE.xml or FILE.onnx"
            raise ValueError(f"{text!r} is no {forms}, and no name or folder of a Hugging Face model.")
        return name

    @property
    def suffix(self) -> str:
        """Empty for a module."""
        suffix = Path(self.place).suffix.lower()
        return suffix if suffix in _MODEL_SUFFIXES and not self.is_pretrained else ""

    @property
    def input_suffixes(self) -> tuple[str, ...]:
        return INPUT_SUFFIXES + (*TEXT_SUFFIXES, *IMAGE_SUFFIXES, *SOUND_SUFFIXES) * self.is_pretrained


def input_files(given: Sequence[Path], suffixes: Sequence[str] = INPUT_SUFFIXES) -> list[Path]:
    """A folder stands for its files of inputs, in the order of their names, with 2 before 10."""
    files = []
    for path in (each.expanduser() for each in given):
        if not path.is_dir():
            files.append(path)
            continue
        try:
            listed = sorted((each for each in path.iterdir() if not each.name.startswith(".")), key=_by_number)
        except OSError as error:
            raise ValueError(f"cannot read the folder {path}: {error.strerror}") from None
        found = [each for each in listed if each.suffix.lower() in suffixes and not each.is_dir()]
        if not found:
            raise ValueError(f"the folder {path} holds no file that ends in one of {', '.join(suffixes)}")
        if others := sorted({each.name for each in listed} - {each.name for each in found}):
            names = ", ".join(map(repr, others[:3])) + (f" and {len(others) - 3} more" if len(others) > 3 else "")
            print(f"layer-tests: warning: not read as inputs in {path}: {names}", file=sys.stderr)
        files += found
    return files


def _by_number(path: Path) -> list[str]:
    return [part.zfill(32) if part.isdigit() else part for part in re.split(r"([0-9]+)", path.name)]


def check_all(
    model: ModelName,
    inputs: Path | Sequence[Path] | None,
    ir: Path | None,
    reports: Sequence[Path | None],
    scripts: tuple[Path, str] | None = None,
    saved: Path | None = None,
) -> None:
    """`scripts` is the reproducers' folder with the pattern of their names. `saved` is the IR that is to be written."""
    files = [inputs] if isinstance(inputs, Path) else inputs or []
    for path in files:
        if path.suffix.lower() not in model.input_suffixes:
            if not (path.suffix or path.exists()):
                _check_source(path)
            raise ValueError(f"the inputs file {path} must end in one of {', '.join(model.input_suffixes)}")
    irs = files_of(str(ir)) if ir else []
    graphs = [*irs, *[Path(model.place)] * (model.suffix == ".xml")]
    sources = [path for path in (Path(model.place) if model.suffix else None, *files, *irs) if path]
    sources += [weights for path in graphs if (weights := path.with_suffix(".bin")).exists()]
    for path in sources:
        _check_source(path)
    output_files.check_apart([*(output_files.ir_files(saved) if saved else ()), *reports], sources)
    if scripts:
        output_files.check_scripts(*scripts, [*sources, *reports])
    if saved:
        output_files.check_ir(saved)
    for path in filter(None, reports):
        output_files.check(path, file_kinds.REPORT)


def _check_source(path: Path) -> None:
    if not path.exists():
        neighbours = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
        raise ValueError(f"there is no file {path}.{suggestion(path.name, neighbours)}")
    if not path.is_file():
        raise ValueError(f"{path} is not a file")
    size, limit = _unpacked_size(path), memory.limit() // 2
    # The worker holds what it was sent, and a copy to work on.
    if size > limit:
        raise ValueError(
            f"{path} holds {size / memory.GIB:.3g} GiB. The limit is {limit / memory.GIB:.3g} GiB, half of the "
            f"worker's memory (set {memory.LIMIT_VARIABLE} for more)"
        )


def _unpacked_size(path: Path) -> int:
    try:
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return path.stat().st_size
