"""A TOML file of what is known to be broken. docs/reference/known-failures.md describes it."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any

from packaging.version import Version

from layer_tests.options import MODES, PRECISIONS
from layer_tests.results.result import Result, Stage, Status
from layer_tests.support.names import choose

FORMAT = 1
MAX_BYTES = 16 << 20
_REQUIRED = ("cases", "status", "reason")
_OPTIONAL = ("openvino", "fixed", "devices", "hardware", "modes", "precisions", "stage", "message")
# Results have more modes than can be asked for.
_KERNEL_MODES = {"custom_ops", "kernel"}
_MODES = (*MODES, "compile", "ir", *sorted(_KERNEL_MODES))


class Standing(Enum):
    """What a result means, given the entries."""

    UNLISTED = auto()
    KNOWN = auto()
    CHANGED = auto()
    STALE = auto()
    FIXED = auto()


@dataclass(frozen=True)
class Entry:
    where: str = field(compare=False)
    cases: tuple[str, ...]
    status: Status
    openvino: tuple[Version, ...]
    """The releases where it was seen. It holds from the oldest on, and may be fixed after the newest."""
    reason: str
    devices: tuple[str, ...] = ()
    hardware: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    precisions: tuple[str, ...] = ()
    fixed: Version | None = None
    stages: tuple[str, ...] = ()
    messages: tuple[str, ...] = ()
    """The result's message must hold one of these."""

    @property
    def expectation(self) -> str:
        stage = f" in {' or '.join(self.stages)}" if self.stages else ""
        message = f" with the message {' or '.join(map(repr, self.messages))}" if self.messages else ""
        return f"{self.status}{stage}{message}"

    def expects(self, result: Result) -> bool:
        """Whether a result that it covers fails in the way that it lists."""
        message = " ".join(result.message.split())
        return (
            result.status is self.status
            and result.stage in (self.stages or (result.stage,))
            and any(_matches(f"*{part}*", message) for part in self.messages or [""])
        )

    def covers(self, names: Sequence[str], result: Result) -> bool:
        if self.devices:
            on_device = result.device in self.devices or result.device.partition(".")[0] in self.devices
        else:
            # A defect of OpenVINO excuses nothing in a kernel.
            on_device = result.backend == "openvino" or result.mode in _KERNEL_MODES.intersection(self.modes)
        version = _version_of(result)
        return (
            on_device
            and any(_matches(pattern, result.versions.get("device", "")) for pattern in self.hardware or ["*"])
            and result.mode in (self.modes or (result.mode,))
            and result.precision in (self.precisions or (result.precision,))
            and (version is None or version >= min(self.openvino))
            and (version is None or self.fixed is None or version < self.fixed)
            and any(_matches(pattern, name) for pattern in self.cases for name in names)
        )


def standing(entries: Iterable[Entry], names: Sequence[str], result: Result) -> tuple[Standing, Entry | None]:
    """`names` are the spellings of the case that an entry may use."""
    covering = [entry for entry in entries if entry.covers(names, result)]
    if not covering or result.status is Status.SKIPPED:
        return Standing.UNLISTED, None
    if result.status.failed:
        same = [entry for entry in covering if entry.expects(result)]
        return (Standing.KNOWN, same[0]) if same else (Standing.CHANGED, covering[0])
    version = _version_of(result)
    stale = [entry for entry in covering if version is None or version <= max(entry.openvino)]
    return (Standing.STALE, stale[0]) if stale else (Standing.FIXED, covering[0])


def load(path: Path) -> tuple[Entry, ...]:
    """A `ValueError` names the file, the entry and the cause."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        document = _parsed(path.read_text(encoding="utf-8-sig"))
        version = next((value for key, value in document.items() if key.casefold() == "format"), FORMAT)
        if str(version) != str(FORMAT):
            raise ValueError(f"its format is {version!r}, and this release reads format {FORMAT}; upgrade layer-tests")
        tables = _known_keys(document, ("format", "failure")).get("failure", [])
        if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
            raise ValueError("each entry must begin with [[failure]]")
    except UnicodeDecodeError as error:
        raise ValueError(f"known failures {path}: save it as UTF-8, as TOML requires ({error})") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"known failures {path}: {error}") from None
    return tuple(_entry(table, f"{path}, entry {number}") for number, table in enumerate(tables, 1))


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Shown with escapes, since the cause is often a curly quote or a space that is none.
        at = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(at[1]) - 1][:200] if at else ""
        raise ValueError(f"{error}: {line!a}" if line else str(error)) from None


def _entry(table: dict[str, Any], where: str) -> Entry:
    try:
        table = _known_keys(table, _REQUIRED + _OPTIONAL)
        devices = tuple(device.upper() for device in _texts(table, "devices"))
        modes = tuple(choose(mode, _MODES, "mode") for mode in _texts(table, "modes"))
        elsewhere = (devices and set(devices) <= {"CUDA", "ORT"}) or (modes and set(modes) <= _KERNEL_MODES)
        required = _REQUIRED if elsewhere else (*_REQUIRED, "openvino")
        if missing := [key for key in required if key not in table]:
            raise ValueError(f"it has no {missing[0]!r}, which is required")
        if not isinstance(table["reason"], str) or not table["reason"].strip():
            raise ValueError("its 'reason' must say what is broken")
        return Entry(
            where,
            _texts(table, "cases"),
            Status(choose(table["status"], [status.value for status in Status if status.failed], "status")),
            tuple(map(_release, _texts(table, "openvino"))),
            " ".join(table["reason"].split()),
            devices,
            _texts(table, "hardware"),
            modes,
            tuple(choose(precision, PRECISIONS, "precision") for precision in _texts(table, "precisions")),
            min(map(_release, _texts(table, "fixed")), default=None),
            tuple(choose(stage, [each.value for each in Stage], "stage") for stage in _texts(table, "stage")),
            tuple(" ".join(part.split()) for part in _texts(table, "message")),
        )
    except ValueError as error:
        raise ValueError(f"known failures {where}: {error}") from None


def _known_keys(table: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    spelt = {choose(key, keys, "key"): value for key, value in table.items()}
    if len(spelt) < len(table):
        raise ValueError(f"one key is given twice, in different letter case: {', '.join(table)}")
    return spelt


def _texts(table: dict[str, Any], key: str) -> tuple[str, ...]:
    if key not in table:
        return ()
    values = table[key] if isinstance(table[key], list) else [table[key]]
    if not values or not all(isinstance(value, str) and value.strip() for value in values):
        raise ValueError(f"{key!r} must be text in quotes, or a list of such, not {table[key]!r}")
    return tuple(value.strip() for value in values)


def _release(text: str) -> Version:
    """Also takes what `openvino.__version__` prints, which goes on with a build number."""
    if not (found := re.fullmatch(r"(\d+(\.\d+)+)(-.*)?", text)):
        raise ValueError(f'{text!r} is no release of OpenVINO, such as "2026.5.1"')
    return Version(found[1])


def _version_of(result: Result) -> Version | None:
    return Version(release) if (release := result.versions.get("openvino")) else None


def _matches(pattern: str, name: str) -> bool:
    """Only * is special. Test ids are full of the brackets that fnmatch would read as sets."""
    first, *rest = pattern.casefold().split("*")
    name = name.casefold()
    if not rest:
        return name == first
    at, end = len(first), len(name) - len(rest[-1])
    for piece in rest[:-1]:
        if (at := name.find(piece, at, end)) < 0:
            return False
        at += len(piece)
    return at <= end and name.startswith(first) and name.endswith(rest[-1])
