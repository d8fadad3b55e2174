"""The commands sweep, report and diff."""

from typing import Any


def add_commands(commands: Any) -> None:
    pass
