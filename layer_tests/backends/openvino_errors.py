"""The one place that reads the text of OpenVINO's exceptions, which have no other structure."""

import re

from layer_tests.core.causes import LIMIT, cause_of
from layer_tests.core.result import Diagnosis

_NO_RULE = re.compile(r"No conversion rule found for operations?: (.*)")
_UNSUPPORTED = re.compile(
    r"No conversion rule found|unsupported operation|(operation|operator|op|node)\b[^\n]*\b(is not|isn't) supported"
    r"|Could not find a suitable kernel"
    # How it says that a model cannot return, or take, a complex tensor.
    r"|Consumer: opset1::Result[^\n]*ComplexTypeMark|unknown object: <[\w.]*Complex",
    re.IGNORECASE,
)
# OpenVINO wraps the one line that matters in the places where it was caught, and ends it with a node's name.
_WRAPPING = re.compile(
    r"^(.*(Exception from|' failed at) \S+$|\s*(FrontEnd API failed with|Model wasn't fully converted|While validating"
    r"|-- \S+ with a message:|Exception happened during conversion|Shape inference input|None constant cannot"
    r"|Summary:).*)| (Consumer|Operation name|name): .*",
    re.MULTILINE,
)
_FAILED = re.compile(
    r"during conversion of operation (?:\S+/)?(\S+)|-- (\S+) with a message:\s+This is OpenVINO internal"
)


def reason(message: str) -> str:
    """Without the places where it was caught."""
    return " ".join(_WRAPPING.sub("", message).split())


def diagnose(message: str) -> Diagnosis:
    unsupported = bool(_UNSUPPORTED.search(message))
    named = tuple(dict.fromkeys(re.findall(r"\w+\.\w+", message.replace("::", ".")))) if unsupported else ()
    if missing := _NO_RULE.search(message):
        return Diagnosis(f"No conversion rule for {missing[1].strip()}"[:LIMIT], unsupported, named)
    # A failed check may have no message, and then only its own line tells it from others.
    line = cause_of(_WRAPPING.sub("", message)) or cause_of(message.strip().rpartition("\n")[2])
    failed = _FAILED.search(message)
    return Diagnosis((f"{failed[1] or failed[2]}: {line}" if failed else line)[:LIMIT], unsupported, named)
