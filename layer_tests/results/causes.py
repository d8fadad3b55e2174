"""A failure in one line that failures of the same kind share. Reports group by it."""

import re

LIMIT = 240
_TRACEBACK = re.compile(r"File .*, line|Traceback|[\w ]+:$")
_PARTICULARS = (
    (re.compile(r"'[^']*(::|/|_\d)[^']*'"), "'…'"),
    (re.compile(r"\S+(::|/)\S*[/_]\S*"), "…"),
    (re.compile(r"[\[({][-\d?.,; ]*[\])}]"), "[…]"),
    (re.compile(r"(?<![A-Za-z\d])-?\d[\d.]*(e[-+]?\d+)?"), "N"),
    (re.compile(r"N(\s+-?(N|nan|inf))+"), "N"),
)


def cause_of(message: str) -> str:
    """The first line that says something, without sizes, values and the names of nodes."""
    lines = [line.strip() for line in message.splitlines() if line.strip()] or [""]
    line = next((line for line in lines if not _TRACEBACK.match(line)), lines[-1])[: 4 * LIMIT]
    for pattern, stand_in in _PARTICULARS:
        line = pattern.sub(stand_in, line)
    return line[:LIMIT]
