"""The sweep's HTML page. The browser draws only what is in view of the filters, from data in the page."""

import base64
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from layer_tests import __version__
from layer_tests.core.result import Status
from layer_tests.reports.notes import kind_of
from layer_tests.reports.results_file import Record, Results
from layer_tests.reports.totals import WORST_FIRST

_AXES = ("inputs", "mode", "shapes", "device", "precision", "dtype")
_RANK = {status: rank for rank, status in enumerate(WORST_FIRST)}


def page(results: Results) -> str:
    records = list(results.records.values())
    operators = {name: index for index, name in enumerate(sorted({r.op for r in records}, key=str.casefold))}
    columns = {column: index for index, column in enumerate(sorted({_column(r) for r in records}))}
    cells: Counter[tuple[int, int, int]] = Counter()
    groups: defaultdict[tuple[int, str, str, str], list[tuple[int, int, Record]]] = defaultdict(list)
    examples: dict[str, str] = {}
    for record in records:
        place, rank = (operators[record.op], columns[_column(record)]), _RANK[record.status]
        cells[*place, rank] += 1
        if record.status is not Status.PASS:
            # A refusal names its cause. Two operators that crash, or are wrong, need have nothing in common.
            owner = record.op if rank < _RANK[Status.ERROR] else ""
            groups[rank, owner, record.stage, record.cause].append((*place, record))
        else:
            for kind, note in {kind_of(note): note for note in record.notes}.items():
                groups[rank, "", "", examples.setdefault(kind, note)].append((*place, record))
    ordered = sorted(groups.items(), key=lambda group: (group[0][0], group[0][1].casefold(), -len(group[1])))
    data = {
        "statuses": WORST_FIRST,
        "axes": _AXES,
        "operators": list(operators),
        "columns": list(columns),
        "cells": [[*cell, count] for cell, count in cells.items()],
        "groups": [_group(rank, stage, text, members) for (rank, _, stage, text), members in ordered],
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    versions = sorted({record.versions for record in records} - {""})
    template = environment.get_template("sweep.html")
    return template.render(data=data, versions=versions, warnings=results.warnings, release=__version__)


def _column(record: Record) -> tuple[str, ...]:
    return record.inputs or "samples", record.mode, record.shapes, record.device, record.precision, record.dtype


def _group(rank: int, stage: str, text: str, members: Sequence[tuple[int, int, Record]]) -> dict[str, Any]:
    """Its first case is there to be read and searched. The others are compressed until it is opened."""
    scripts: dict[str, int] = {}
    cases = [
        [
            operator,
            column,
            r.call or r.case,
            r.message,
            _notes(r),
            scripts.setdefault(r.reproducer, len(scripts)),
            r.case,
        ]
        for operator, column, r in members
    ]
    rest = json.dumps([cases[1:], list(scripts)[1:]], separators=(",", ":")).encode()
    return {
        "status": rank,
        "stage": stage,
        "cause": text,
        "cells": [[*cell, count] for cell, count in Counter(member[:2] for member in members).items()],
        "first": cases[0],
        "script": next(iter(scripts)),
        "rest": base64.b64encode(zlib.compress(rest)).decode() if len(cases) > 1 else "",
    }


def _notes(record: Record) -> list[str]:
    return [*record.notes, *([f"Known failure: {record.known}"] if record.known else [])]
