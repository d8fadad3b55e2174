"""What a failure's message has in common with others of the same cause."""

import re

_LIMIT = 240
_MISSING = re.compile(r"No conversion rule found for operations?: (.*)")
# OpenVINO wraps the one line that matters in the places where it was caught.
_FRAME = re.compile(
    r".*(Exception from|' failed at) \S+$|FrontEnd API failed with|Model wasn't fully converted|While validating"
    r"|-- \S+ with a message:|Exception happened during conversion|Shape inference input|None constant cannot"
    r"|File .*, line|Summary:|Traceback|[\w ]+:$"
)
_FAILED = re.compile(
    r"during conversion of operation (?:\S+/)?(\S+)|-- (\S+) with a message:\s+This is OpenVINO internal"
)
_PARTICULARS = (
    (re.compile(r" (Consumer|Operation name|name): .*"), ""),
    (re.compile(r"'[^']*(::|/|_\d)[^']*'"), "'…'"),
    (re.compile(r"\S+(::|/)\S*[/_]\S*"), "…"),
    (re.compile(r"[\[({][-\d?.,; ]*[\])}]"), "[…]"),
    (re.compile(r"(?<![A-Za-z\d])-?\d[\d.]*(e[-+]?\d+)?"), "N"),
)


def cause(status: str, message: str) -> str:
    """One line, without sizes, values and the names of nodes."""
    if status.startswith("wrong_"):
        return _disagreement(status, message)
    if missing := _MISSING.search(message):
        return f"No conversion rule for {missing[1].strip()}"[:_LIMIT]
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    line = next((line for line in lines if not _FRAME.match(line)), lines[-1] if lines else status)[: 4 * _LIMIT]
    for pattern, stand_in in _PARTICULARS:
        line = pattern.sub(stand_in, line)
    failed = _FAILED.search(message)
    return (f"{failed[1] or failed[2]}: {line}" if failed else line)[:_LIMIT]


def _disagreement(status: str, message: str) -> str:
    if status == "wrong_dtype" and len(dtypes := re.findall(r"(?:eager|; \w+) (\w+)\[", message)) == 2:
        return f"{dtypes[1]} in place of {dtypes[0]}"
    if status == "wrong_value":
        return "NaN or infinity in other places" if "NaN and infinity" in message else "Other values"
    return {"wrong_shape": "Another shape", "wrong_dtype": "Another dtype"}.get(status, "Other outputs")
