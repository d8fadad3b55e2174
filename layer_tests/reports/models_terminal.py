"""The outcome of compare or locate, on a terminal."""

import re
from collections.abc import Iterable, Sequence
from textwrap import indent

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from layer_tests.reports.models_words import (
    Data,
    culprit_cards,
    details,
    input_cells,
    largest_error,
    number,
    percent,
    place,
    precision,
)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_STYLES = {"pass": "green", "skipped": "yellow"}
_AGREEING_SHOWN, _INPUTS_SHOWN = 10, 100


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
        return [*first, _status(each), largest_error(each), each["verdict"]]

    columns = ["status", "largest error", "verdict"]
    rows = [row(each, each["label"], precision(each)) for each in data["results"]]
    console.print(_table(["against eager", "precision", *columns], rows))
    if data["pairs"]:
        console.print(_table(["device", "against", *columns], [row(e, e["first"], e["second"]) for e in data["pairs"]]))
    for each in details(data):
        say(f"{', '.join(each['labels'])}:", "bold")
        say(each["message"], depth=2)
        say(each["settings"] and f"It ran with {each['settings']}.", depth=2)
        for note in each["notes"]:
            say(f"Note: {note}", "yellow", depth=2)
        if each["inputs"]:
            _print_inputs(each["inputs"], console)
        if each["outputs"]:
            _print_outputs(each["outputs"], console)
        if not (each["inputs"] or each["outputs"]):
            console.print()
    for card in culprit_cards(data):
        say(f"Culprit {card['number']}: {card['op']} in {place(card)} ({', '.join(card['seen'])})", "bold red")
        lines = [card["source"], f"It fails in {card['times']} of its calls." if card["times"] > 1 else ""]
        for failure in card["failures"]:
            lines += [f"after {each['op']} in {place(each)}, {each['source']}" for each in failure["span"][:-1]]
            script = f"Reproducer: {failure['reproducer']}" if failure.get("reproducer") else ""
            lines += [failure["verdict"], failure["message"], script]
        say("\n".join(filter(None, lines)) + "\n", depth=2)
    for profile in data.get("profiles", ()):
        if profile["jumps"] and profile["precision"] != "FP32":
            rows = [[place(e), e["op"], number(e["error"]), f"{e['growth']:.1f}x"] for e in profile["jumps"]]
            console.print(_table([f"where the error jumps ({profile['label']})", "operation", "error", "growth"], rows))
    for ranking in data.get("rankings", ()):
        shown = ranking["layers"][: max(_AGREEING_SHOWN, sum(each["keep"] for each in ranking["layers"]))]
        rows = [[place(each), each["format"], percent(each["loss"])] for each in shown]
        console.print(_table([f"layers by the loss that they add ({ranking['label']})", "format", "loss alone"], rows))
        say(ranking["advice"])
    for each in data.get("harmless", ()):
        say(f"Differs alone, but the outputs do not show it: {each['op']} in {place(each)}")
    for note in data.get("notes", ()):
        say(note)
    for each in data.get("precisions", ()):
        say(each["message"], "" if each["ok"] else "yellow")
    say(data["verdict"], "bold green" if data["ok"] else "bold red")


def _print_inputs(inputs: Sequence[Data], console: Console) -> None:
    rows: list[list[str | Text]] = [[row["name"], _status(row), *input_cells(row)] for row in inputs[:_INPUTS_SHOWN]]
    if len(inputs) > len(rows):
        rows.append([f"{len(inputs) - len(rows)} more, in --json and --html", "", "", "", ""])
    columns = 5 if any(row["top1"] is not None for row in inputs) else 4
    titles = ["inputs, worst first", "status", "error in norm", "cosine", "top-1 agreement"]
    console.print(_table(titles[:columns], (row[:columns] for row in rows)))


def _print_outputs(outputs: Sequence[Data], console: Console) -> None:
    """Every output that differs. A language model has dozens more that agree."""
    shown = outputs[: sum(each["status"] != "pass" for each in outputs) + _AGREEING_SHOWN]
    rows: list[list[str | Text]] = [[each["name"], _status(each), largest_error(each)] for each in shown]
    if len(shown) < len(outputs):
        rows.append([f"{len(outputs) - len(shown)} more", _status(outputs[-1]), ""])
    console.print(_table(["outputs, worst first", "status", "largest error"], rows))


def _status(each: Data) -> Text:
    return plain(each["status"], _STYLES.get(each["status"], "red"))


def _table(titles: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in titles:
        table.add_column(plain(title), overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return table
