"""The one place that reads the text of OpenVINO's exceptions, which have no other structure."""

import re
import textwrap

from layer_tests.results.causes import LIMIT, cause_of
from layer_tests.results.result import Diagnosis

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
# A text that begins with a place in OpenVINO's source.
_TRACE = re.compile(r"\w+: (Exception from|Check '|\S*\.[ch]pp:\d)")
_PLACE = re.compile(r"(Caught exception: )?(Exception from|Check '.*' failed at) \S+|\S*\.[ch]pp:\d+:?|\[cpu\]", re.I)
_CHECK = re.compile(r"Check '(.*)' failed at")
_NODE = re.compile(
    r"(\w+) node with name '([^']+)'|While validating node '(?:\w+::)?(\w+) .*friendly_name '([^']+)'"
    r"|Node (?P<name>\S+) of type (?P<type>\w+)"
)
_CONVERTING = re.compile(r"during conversion of operation (?:\S+/)?([\w:.]+) with|-- ((?:aten|prim)\S+) with a message")
# Taking one result of an operation fails whenever that operation has, and is listed first.
_FOLLOW_ON = re.compile(r"-- <built-in function getitem> with a message:.*?\n(?=-- \S+ with a message:)", re.DOTALL)
_SHAPE = r"[(\[]([\d.,?]*)[)\]]"
_PLAINLY = (
    (re.compile(r"Consumer: opset1::Result.*ComplexTypeMark"), "a model cannot return a complex tensor"),
    (re.compile(r"unknown object: <[\w.]*Complex"), "a model cannot take a complex tensor"),
    (re.compile("Attribute and shape size are inconsistent"), "the IR is damaged: a constant does not fit its shape"),
    (re.compile(r"Eltwise shape infer input shapes dim index: (\d+)"), "its inputs differ in the size of dimension {}"),
    (
        re.compile(rf"input data {_SHAPE} conflicts with the reshape pattern \(([-\d.]*)\)"),
        "a tensor of shape [{}] cannot be reshaped to [{}]",
    ),
    (re.compile(rf"incompatible shape A: {_SHAPE} shape B: {_SHAPE}"), "the shapes [{}] and [{}] cannot be multiplied"),
    (
        re.compile(rf"index: (\d+), because the model input \(shape={_SHAPE}\) and the tensor \(shape={_SHAPE}"),
        "input {} takes the shape [{}], but [{}] was given",
    ),
)
_LEAD_LIMIT = 300


def reason(message: str) -> str:
    """Without the places where it was caught."""
    return " ".join(_WRAPPING.sub("", message).split())


def diagnose(message: str) -> Diagnosis:
    unsupported = bool(_UNSUPPORTED.search(message))
    named = tuple(dict.fromkeys(re.findall(r"\w+\.\w+", message.replace("::", ".")))) if unsupported else ()
    lead = _lead(message) if _TRACE.match(message) else ""
    if missing := _NO_RULE.search(message):
        return Diagnosis(f"No conversion rule for {missing[1].strip()}"[:LIMIT], unsupported, named, lead)
    # A failed check may have no message, and then only its own line tells it from others.
    line = cause_of(_WRAPPING.sub("", message)) or cause_of(message.strip().rpartition("\n")[2])
    failed = _FAILED.search(message)
    return Diagnosis((f"{failed[1] or failed[2]}: {line}" if failed else line)[:LIMIT], unsupported, named, lead)


def _lead(message: str) -> str:
    if missing := _NO_RULE.search(message):
        return f"OpenVINO has no conversion rule for {missing[1].strip()}."
    message, where = _FOLLOW_ON.sub("", message), ""
    if node := _NODE.search(message):
        kind, name = (node["type"], node["name"]) if node["name"] else filter(None, node.groups())
        where = f" at its {kind} node {name!r}"
    if converting := _CONVERTING.search(message):
        where = f" at {converting[1] or converting[2]}"
    return f"OpenVINO fails{where}: {textwrap.shorten(_plainly(message), _LEAD_LIMIT, placeholder=' …').rstrip('.:')}."


def _plainly(message: str) -> str:
    for pattern, words in _PLAINLY:
        if found := pattern.search(message):
            # The CPU writes a shape as (3.8).
            return words.format(*(re.sub(r"(?<=[\d?])[.,](?=[-\d?])", ", ", each) for each in found.groups()))
    said = _PLACE.sub("", _WRAPPING.sub("", message))
    if line := next((line for line in said.splitlines() if re.search(r"[a-z]{3}", line) and not _is_frame(line)), ""):
        return _NODE.sub("", line).removeprefix("[CPU]").strip().removeprefix("Unexpected: ")
    checks = [each for each in _CHECK.findall(message) if each != "false"]
    return f"it expects {checks[-1]}, which does not hold here" if checks else "it gives no reason"


def _is_frame(line: str) -> bool:
    """It only announces what follows."""
    return bool(re.fullmatch(r"\s*(\w+:|-- .* with a message:)\s*", line))
