"""Output files that are written whole, or not at all."""

import os
import shutil
from pathlib import Path


def write_whole(path: Path, text: str) -> None:
    """A full disk or a kill leaves the earlier file as it was. An `OSError` names `path`."""
    data = text.encode(errors="replace")
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # Such as /dev/stdout, which must not be replaced.
        return
    target = path.resolve()
    draft = target.with_name(f".layer-tests-{os.getpid()}.tmp")
    try:
        draft.write_bytes(data)
        if target.exists():
            # Renaming would not mind that the file is read-only.
            target.open("ab").close()
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()
