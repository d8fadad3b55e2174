"""Why OpenVINO cannot read an IR, found by looking at its two files."""

from pathlib import Path
from xml.etree import ElementTree

_OLDEST_VERSION = 10
_CHUNK = 1 << 16


def damage_of(path: Path) -> str:
    """Nothing, if the files look whole or are of another format."""
    if path.suffix.lower() != ".xml":
        return ""
    try:
        return _of_graph(path) or _of_weights(path)
    except OSError as error:
        return f"{Path(error.filename or path).name} cannot be read: {error.strerror}."
    except (ValueError, LookupError):
        # An unknown encoding, or a size that is no number.
        return f"{path.name} is damaged."


def _of_graph(path: Path) -> str:
    if not path.stat().st_size:
        return f"{path.name} is empty."
    with path.open("rb") as file:
        events = ElementTree.iterparse(file, ("start",))
        try:
            _, root = next(events)
        except ElementTree.ParseError:
            file.seek(0)
            begun = file.read(_CHUNK).lstrip().startswith((b"<?xml", b"<net"))
            return f"{path.name} is cut off or damaged." if begun else f"{path.name} is not an IR: it holds no XML."
        if root.tag != "net":
            return f"{path.name} is not an IR: its XML begins with <{root.tag}>, and an IR's with <net>."
        try:
            layers = {each.get("id"): each.get("type") for _, each in events if each.tag == "layer"}
        except ElementTree.ParseError as error:
            return f"{path.name} is cut off or damaged: its XML breaks off at line {error.position[0]}."
    if not layers:
        return f"{path.name} is not an IR: it has no layers."
    if int(version := root.get("version", "0")) < _OLDEST_VERSION:
        return f"{path.name} is an IR of version {version}, which OpenVINO no longer reads. Convert the model again."
    ends = {edge.get(end) for edge in root.iter("edge") for end in ("from-layer", "to-layer")}
    return f"{path.name} is damaged: it connects a layer that it does not have." if ends - layers.keys() else ""


def _of_weights(path: Path) -> str:
    constants = ElementTree.parse(path).iterfind(".//layer[@type='Const']/data")
    needed = max((int(each.get("offset", 0)) + int(each.get("size", 0)) for each in constants), default=0)
    weights = path.with_suffix(".bin")
    if needed and not weights.is_file():
        return f"{weights.name}, which holds the weights, is missing. It must lie beside {path.name}."
    if needed and (size := weights.stat().st_size) < needed:
        return f"{weights.name} is cut off, or is another model's: it has {size:,} bytes, and {needed:,} are needed."
    return ""
