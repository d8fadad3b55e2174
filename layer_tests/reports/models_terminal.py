"""The outcome of compare or locate, on a terminal."""

import re
from collections.abc import Iterable, Sequence
from textwrap import indent

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from layer_tests.reports.models_words import Data, number, place

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_STYLES = {"pass": "green", "skipped": "yellow"}


def plain(text: str, style: str = "") -> Text:
    """Neither markup nor escape sequences act."""
    return Text(_CONTROL.sub("?", text), style=style)


def print_devices(rows: Iterable[Sequence[str]], console: Console) -> None:
    console.print(_table(["device", "name", "precisions"], rows))


def print_outcome(data: Data, console: Console) -> None:
    def say(text: str, style: str = "", depth: int = 0) -> None:
        if text:
            console.print(plain(indent(text, " " * depth), style), soft_wrap=True)

    def row(each: Data, *first: str) -> list[str | Text]:
        status = plain(each["status"], _STYLES.get(each["status"], "red"))
        return [*first, status, number(each["max_error"]), each["verdict"]]

    columns = ["status", "largest error", "verdict"]
    rows = [row(each, each["label"], each["precision"]) for each in data["results"]]
    console.print(_table(["against eager", "precision", *columns], rows))
    if data["pairs"]:
        console.print(_table(["device", "against", *columns], [row(e, e["first"], e["second"]) for e in data["pairs"]]))
    for each in data["results"]:
        if details := "\n".join(filter(None, [each["message"], *each["notes"]])):
            say(f"{each['label']}:", "bold")
            say(f"{details}\n", depth=2)
    for position, culprit in enumerate(data.get("culprits", ()), 1):
        say(f"Culprit {position}: {culprit['op']} in {place(culprit)} ({', '.join(culprit['seen'])})", "bold red")
        others = [f"after {each['op']} in {place(each)}, {each['source']}" for each in culprit["span"][:-1]]
        script = f"Reproducer: {culprit['reproducer']}" if culprit.get("reproducer") else ""
        lines = [culprit["source"], *others, culprit["verdict"], culprit["message"], script]
        say("\n".join(filter(None, lines)) + "\n", depth=2)
    for profile in data.get("profiles", ()):
        if profile["jumps"] and profile["precision"] != "FP32":
            rows = [[place(e), e["op"], number(e["error"]), f"{e['growth']:.1f}x"] for e in profile["jumps"]]
            console.print(_table([f"where the error jumps ({profile['label']})", "operation", "error", "growth"], rows))
    for each in data.get("harmless", ()):
        say(f"Differs alone, but the outputs do not show it: {each['op']} in {place(each)}")
    for note in data.get("notes", ()):
        say(note)
    say(data["verdict"], "bold green" if data["ok"] else "bold red")


def _table(titles: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in titles:
        table.add_column(plain(title), overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return table
