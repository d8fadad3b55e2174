"""Replaces several files of one folder at once. Whenever the process is killed, all are old or all are new.

Two files cannot be renamed at once. So for a moment each name is a link through `current`, in a hidden folder, and one
rename turns `current` from the old files to the new.
"""

import os
import shutil
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path

from layer_tests.support import scratch

_STAGE = ".layer-tests-swap-"


def replace_together(drafts: Path, targets: Sequence[Path]) -> None:
    """Each target is replaced by its namesake in the folder `drafts`, which must be on the same file system."""
    folder = targets[0].parent
    with scratch.folder(folder) as temporary, scratch.uninterrupted():
        (temporary / "stage" / "old").mkdir(parents=True)
        drafts.rename(temporary / "stage" / "new")
        # Windows cannot rename a link to a folder over another, where it allows links at all.
        has_links = sys.platform != "win32" and _link_old(temporary / "stage", targets)
        # From here on it may hold the only copy, so it must not be cleared away like a temporary folder.
        stage = (temporary / "stage").rename(folder / f"{_STAGE}{uuid.uuid4().hex}")
        source = stage / "old"
        try:
            if has_links:
                for target in targets:
                    _point(target, Path(stage.name, "current", target.name), stage)
                _point(stage / "current", Path("new"), stage)
            else:
                # As on FAT. Files may be missing for a moment, but an old one is never beside a new one.
                for target in filter(os.path.lexists, targets):
                    target.replace(source / target.name)
            source = stage / "new"
        finally:
            for target in targets:
                if os.path.lexists(source / target.name):
                    (source / target.name).replace(target)
                elif stage in Path(os.path.realpath(target)).parents:
                    target.unlink()
            shutil.rmtree(stage, ignore_errors=True)


def place_of(path: Path) -> Path:
    """Where `path` leads. A link that a killed swap has left counts as the file itself."""
    real = Path(os.path.realpath(path))
    stage = real.parent.parent
    return stage.parent / real.name if stage.name.startswith(_STAGE) else real


def _link_old(stage: Path, targets: Sequence[Path]) -> bool:
    """False if the file system has no links."""
    try:
        (stage / "current").symlink_to("old")
        for target in filter(Path.exists, targets):
            (os.symlink if target.is_symlink() else os.link)(target.resolve(), stage / "old" / target.name)
    except OSError:
        for link in (stage / "old").iterdir():
            link.unlink()
        return False
    return True


def _point(link: Path, to: Path, stage: Path) -> None:
    (stage / "link").symlink_to(to)
    (stage / "link").replace(link)
