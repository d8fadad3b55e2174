"""The notes of a long run, in a few lines."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from textwrap import indent

_NAMED = 3


def kind_of(note: str) -> str:
    """What notes that differ only in their numbers share."""
    return re.sub(r"\b\d[\d.,]*(e[-+]?\d+)?", "N", note)


def note_lines(noted: Iterable[tuple[str, str]], limit: int | None, way_to_all: str) -> Iterator[str]:
    """From pairs of a note and what it is about: each kind of note once, the commonest first."""
    kinds: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for note, name in noted:
        kinds[kind_of(note)].append((note, name))
    for members in sorted(kinds.values(), key=lambda members: (-len(members), members[0]))[:limit]:
        names = list(dict.fromkeys(name for _, name in members))
        shown = names if limit is None else names[:_NAMED]
        more = f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else ""
        yield f"Note: {indent(members[0][0], '  ').lstrip()}"
        yield f"  {len(members):,} result{'s' * (len(members) > 1)}: {', '.join(shown)}{more}"
    if limit is not None and len(kinds) > limit:
        yield f"There are {len(kinds) - limit:,} more kinds of note. {way_to_all}"
