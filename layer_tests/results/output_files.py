"""The one rule for every file that we write: it replaces only an empty file, or an earlier one of its kind.

A command checks before its work, and writing checks again. Each refusal is an `OSError` that names the file.
docs/reference/files.md describes the rule.
"""

import contextlib
import errno
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from layer_tests.results.file_kinds import IR, RESULTS, SCRIPT, FileKind, weights_size
from layer_tests.support import file_swap, scratch
from layer_tests.support.names import forbidden_on_windows

_ADVICE = "Name another file, or remove this one."
BINARY = getattr(os, "O_BINARY", 0)
"""A flag of `os.open`, without which Windows changes the ends of lines."""


def check(path: Path, kind: FileKind, appending: bool = False) -> None:
    with naming(path):
        if not is_stream(path):
            _check_content(path, kind)
            # Results are written in place wherever this can fail.
            if kind is not RESULTS:
                _check_closed(path)
            if not (appending and path.exists()):
                _check_folder(_real(path).parent)
        elif _own_descriptor(path) is None:
            _check_access(path)


def check_ir(path: Path) -> None:
    """Both its files. If `path` is a link, there are two names for the weights: beside it, and beside its target."""
    if path.suffix != ".xml":
        raise ValueError(f"the name of a model's file must end in .xml, and {path} does not")
    with naming(path):
        _check_content(path, IR)
        _check_closed(path)
        if (xml := file_swap.place_of(path)).suffix != ".xml":
            raise OSError(errno.EINVAL, f"it is a link to {xml}, which does not end in .xml")
        size = weights_size(xml) if xml.exists() else None
        _check_folder(xml.parent)
        if _needs_link(path):
            _check_folder(path.parent)
    for each in (path, xml):
        with naming(weights := each.with_suffix(".bin")):
            if _has_content(weights) and weights.stat().st_size != size:
                reason = f"the weights of {path} would go there, but it exists and belongs to no IR of that name"
                raise OSError(errno.EEXIST, f"{reason}. {_ADVICE}")
            _check_access(weights)
            _check_closed(weights)


def ir_files(path: Path) -> list[Path]:
    """Each file that saving an IR as `path` takes, once."""
    names = (path, path.with_suffix(".bin"), file_swap.place_of(path).with_suffix(".bin"))
    return list({_identity(each): each for each in names}.values())


def check_scripts(folder: Path, names: str, others: Iterable[Path | None] = ()) -> None:
    """Which scripts there will be is known only at the end, so this is for all whose `names` match that pattern.

    `others` are the files that the command reads or writes besides.
    """
    with naming(folder):
        _check_name(folder)
        _check_folder(next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each)))
        present = sorted(folder.iterdir()) if folder.exists() else []
    scripts = [path for path in present if re.fullmatch(names, path.name)]
    taken, needed = set(map(_identity, scripts)), (_real(folder), *_real(folder).parents)
    for path in filter(None, others):
        if (real := _real(path)) in needed and not path.is_dir():
            raise ValueError(f"{path} cannot be both a file and a folder for the reproducers")
        if _identity(path) in taken or (real.parent == needed[0] and re.fullmatch(names, real.name)):
            raise ValueError(f"a reproducer would replace {path}, which this command uses. Name another folder.")
    for path in scripts:
        check(path, SCRIPT)


def check_apart(outputs: Iterable[Path | None], inputs: Iterable[Path] = ()) -> None:
    """No output is an input or another output, by whatever name."""
    taken = {_identity(path): "is read" for path in inputs}
    for path in filter(None, outputs):
        if (path.is_file() or not path.exists()) and _own_descriptor(path) is None:
            if use := taken.get(_identity(path)):
                raise ValueError(f"{path} {use} by this command, so it cannot take this output")
            taken[_identity(path)] = "is already written"


def write(path: Path, text: str, kind: FileKind) -> None:
    """A full disk or a kill leaves the earlier file as it was."""
    data = text.encode(errors="replace")
    if is_stream(path):
        with naming(path), open(open_stream(path), "wb") as stream:
            stream.write(data)
    else:
        with replacing(path, kind) as draft:
            draft.write_bytes(data)


def write_script(path: Path, text: str) -> None:
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write(path, text, SCRIPT)


@contextlib.contextmanager
def replacing(path: Path, kind: FileKind) -> Iterator[Path]:
    """Gives a draft to write, which then takes the place of `path`, or of what that links to."""
    target = _real(path)
    with naming(path), scratch.folder(target.parent) as folder:
        yield (draft := folder / "draft")
        _finish(draft, target)
        _check_content(target, kind)
        draft.replace(target)


@contextlib.contextmanager
def replacing_ir(path: Path) -> Iterator[Path]:
    """Gives a draft of the .xml, to write with its .bin. Both then take their places, and load by the name `path`."""
    check_ir(path)
    xml = file_swap.place_of(path)
    weights = xml.with_suffix(".bin")
    with scratch.folder(xml.parent) as folder:
        (drafts := folder / "drafts").mkdir()
        yield drafts / xml.name
        check_ir(path)
        with naming(path):
            for target in (weights, xml):
                _finish(drafts / target.name, target)
        with naming(path), scratch.uninterrupted():
            file_swap.replace_together(drafts, [weights, xml])
            if _needs_link(path):
                (link := path.with_suffix(".bin")).unlink(missing_ok=True)
                link.symlink_to(os.path.relpath(weights, _real(link.parent)))


def check_new_folder(path: Path) -> None:
    """A folder is never replaced."""
    with naming(path):
        _check_name(path)
        if os.path.lexists(path):
            raise OSError(errno.EEXIST, "it exists, and the parts of a model go into a new folder")
        _check_folder(path.absolute().parent)


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Gives the name of a draft to make, which then becomes `path`."""
    check_new_folder(path)
    with scratch.folder(path.absolute().parent) as folder:
        yield (draft := folder / "draft")
        check_new_folder(path)
        with naming(path):
            draft.rename(path)


def _needs_link(xml: Path) -> bool:
    """OpenVINO looks for the weights beside the name that it is given, even if that is a link."""
    weights = file_swap.place_of(xml).with_suffix(".bin")
    return weights not in (_real(xml.parent) / f"{xml.stem}.bin", _real(xml.with_suffix(".bin")))


def is_stream(path: Path) -> bool:
    """A terminal, a pipe, /dev/null or this process's own output. It is written to, and never replaced."""
    if sys.platform == "win32" and forbidden_on_windows(path):
        # aux.json may be a device too, but nobody means that.
        return path.name.upper() in ("NUL", "CON")
    return path.is_char_device() or path.is_fifo() or _own_descriptor(path) is not None


def open_stream(path: Path) -> int:
    # Opening /dev/stdout anew would write over what is printed, if that goes to a file.
    own = _own_descriptor(path)
    return os.open(path, os.O_WRONLY | BINARY) if own is None else os.dup(own)


def _own_descriptor(path: Path) -> int | None:
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            # On Windows all pipes and devices have the number 0.
            if (found := path.stat()).st_ino and os.path.samestat(found, os.fstat(descriptor)):
                return descriptor
    return None


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """An `OSError` keeps its class, and names `path` in place of some draft."""
    try:
        yield
    except OSError as error:
        if error.strerror is None:
            raise
        named = type(error)(f"cannot write {path}: {error.strerror}")
        named.errno = error.errno
        raise named from None


def _check_name(path: Path) -> None:
    if sys.platform == "win32" and (name := forbidden_on_windows(path)):
        raise OSError(errno.EINVAL, f"Windows does not allow the name {name!r}")


def _check_closed(path: Path) -> None:
    """Windows cannot replace a file that is open, nor give it the name that it has."""
    if sys.platform == "win32" and path.exists():
        try:
            os.rename(_real(path), _real(path))
        except PermissionError:
            raise OSError(errno.EBUSY, "a program has it open, or it is protected. Close it there.") from None


def _check_content(path: Path, kind: FileKind) -> None:
    _check_name(path)
    if _has_content(path) and not kind.matches(path):
        raise OSError(errno.EEXIST, f"it exists, and is no {kind.name}. {_ADVICE}")
    _check_access(path)


def _has_content(path: Path) -> bool:
    try:
        found = path.stat()
    except FileNotFoundError:
        return False
    if stat.S_ISDIR(found.st_mode):
        raise OSError(errno.EISDIR, "it is a folder")
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EEXIST, "it is no ordinary file")
    return found.st_size > 0


def _check_access(path: Path) -> None:
    """Renaming would not mind that the file is read-only."""
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def _check_folder(folder: Path) -> None:
    with scratch.folder(folder):
        pass


def _finish(draft: Path, target: Path) -> None:
    """The draft is on the disk, with the permissions and, where we may give it, the owner of the earlier file."""
    with draft.open("ab") as file:
        os.fsync(file.fileno())
    if target.exists():
        if sys.platform != "win32":
            earlier = target.stat()
            for owner in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
                with contextlib.suppress(OSError):
                    os.chown(draft, *owner)
        shutil.copymode(target, draft)


def _identity(path: Path) -> object:
    """Some of Windows' network drives give every file the number 0."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() and path.stat().st_ino else _real(path)


def _real(path: Path) -> Path:
    """`Path.resolve` raises a `RuntimeError` for a loop of links."""
    return Path(os.path.realpath(path))
