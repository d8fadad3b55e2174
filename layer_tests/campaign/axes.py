"""The values of an axis, such as the devices, as people type them."""

import re
from collections.abc import Iterable, Sequence

from layer_tests.support.names import choose


def chosen(texts: Iterable[str], known: Sequence[str], kind: str) -> list[str]:
    """Each once, and spelt as in `known`. A `ValueError` names one that is not there."""
    return list(dict.fromkeys(choose(name, known, kind) for name in _listed(texts)))


def device_names(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name.upper() for name in _listed(texts))) or ["CPU"]


def _listed(texts: Iterable[str]) -> list[str]:
    """Names are separated by semicolons, or by commas unless they are like HETERO:GPU,CPU."""
    groups = [group for text in texts for group in text.split(";")]
    return [name for group in groups for name in ([group.strip()] if ":" in group else re.findall(r"[^,\s]+", group))]
