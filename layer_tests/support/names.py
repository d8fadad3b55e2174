"""Names as people type them."""

import difflib
import importlib.util
import re
from collections.abc import Iterable
from pathlib import PurePath, PureWindowsPath

# A colon would name a hidden stream of another file, and a last dot or space is dropped.
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*\x00-\x1f]|[. ]$|^(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\.|$)', re.IGNORECASE)


def choose(name: object, known: Iterable[str], kind: str) -> str:
    """The one of `known` that `name` means, in any letter case. A `ValueError` offers the nearest."""
    choices = list(known)
    if name in choices:
        return str(name)
    folded = {choice.casefold(): choice for choice in choices}
    typed = str(name).strip().casefold()
    if typed in folded:
        return folded[typed]
    listing = f" Choose from: {', '.join(choices)}." if len(choices) <= 12 else ""
    raise ValueError(f"unknown {kind} {name!r}.{suggestion(typed, choices)}{listing}")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or nothing."""
    folded = {choice.casefold(): choice for choice in known}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def forbidden_on_windows(path: PurePath) -> str:
    """The first part of `path` that no file or folder can be called there, or nothing."""
    parts = (theirs := PureWindowsPath(path)).parts[bool(theirs.anchor) :]
    return next((part for part in parts if part != ".." and _NOT_ON_WINDOWS.search(part)), "")


def require_extra(what: str, extra: str = "", *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise ValueError(f"{what} needs the extra {extra}: pip install 'layer-tests[{extra}]'")
