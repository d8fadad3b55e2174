"""The HTML page of a results file. The browser draws only what is in view of the filters, from data in the page."""

import base64
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from layer_tests import __version__
from layer_tests.reports.notes import kind_of
from layer_tests.reports.totals import WORST_FIRST
from layer_tests.results.result import Status
from layer_tests.results.results_file import FUZZ_OP, Record, Results

_AXES = ("inputs", "mode", "shapes", "device", "precision", "dtype")
_RANK = {status: rank for rank, status in enumerate(WORST_FIRST)}
_NO_FINDING = "programs without a finding"


class _Subject(NamedTuple):
    """What a row is of: an operator, or a kind of finding among the fuzzer's programs."""

    is_random: bool
    name: str


class _Cause(NamedTuple):
    """What the cases of a group share."""

    rank: int
    owner: str
    stage: str
    text: str


class _Case(NamedTuple):
    subject: int
    column: int
    record: Record


def page(results: Results) -> str:
    records = list(results.records.values())
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    versions = sorted({record.versions for record in records} - {""})
    template = environment.get_template("sweep.html")
    return template.render(data=_data(records), versions=versions, warnings=results.warnings, release=__version__)


def _data(records: Sequence[Record]) -> dict[str, Any]:
    in_order = sorted(set(map(_subject, records)), key=lambda each: (each.is_random, each.name.casefold(), each.name))
    subjects = {subject: index for index, subject in enumerate(in_order)}
    columns = {column: index for index, column in enumerate(sorted(set(map(_column, records))))}
    cases = [_Case(subjects[_subject(record)], columns[_column(record)], record) for record in records]
    graphs: defaultdict[int, set[str]] = defaultdict(set)
    variants: defaultdict[int, set[str]] = defaultdict(set)
    for case in cases:
        graphs[case.subject].add(case.record.ops)
        variants[case.subject].add(case.record.variant.lower())
    cells = Counter((case.subject, case.column, _RANK[case.record.status]) for case in cases)
    groups = _grouped(cases)
    return {
        "statuses": WORST_FIRST,
        "axes": _AXES,
        "operators": [subject.name for subject in subjects if not subject.is_random],
        "kinds": [subject.name for subject in subjects if subject.is_random],
        "operations": [_operations(sorted(graphs[index])) for index in subjects.values()],
        "variants": [sorted(variants[index] - {""}) for index in subjects.values()],
        "columns": list(columns),
        "cells": [[*cell, count] for cell, count in cells.items()],
        "groups": [_group(cause, members) for cause, members in groups.items()],
        "cases": _cases(groups.values()),
    }


def _subject(record: Record) -> _Subject:
    return _Subject(True, record.variant or _NO_FINDING) if record.op == FUZZ_OP else _Subject(False, record.op)


def _column(record: Record) -> tuple[str, ...]:
    return record.inputs or "samples", record.mode, record.shapes, record.device, record.precision, record.dtype


def _grouped(cases: Iterable[_Case]) -> dict[_Cause, list[_Case]]:
    """The worst first. A case that passes is in a group for each of its notes."""
    groups: defaultdict[_Cause, list[_Case]] = defaultdict(list)
    examples: dict[str, str] = {}
    for case in cases:
        record, subject = case.record, _subject(case.record)
        rank = _RANK[record.status]
        if record.status is Status.PASS:
            for kind, note in {kind_of(note): note for note in record.notes}.items():
                groups[_Cause(rank, FUZZ_OP * subject.is_random, "", examples.setdefault(kind, note))].append(case)
        elif subject.is_random:
            groups[_Cause(rank, subject.name, record.stage, record.cause.removeprefix(f"{subject.name}: "))].append(
                case
            )
        else:
            # A refusal names its cause. Two operators that crash, or are wrong, need have nothing in common.
            groups[_Cause(rank, record.op * (rank < _RANK[Status.ERROR]), record.stage, record.cause)].append(case)

    def is_random(cause: _Cause) -> bool:
        return groups[cause][0].record.op == FUZZ_OP

    for cause in filter(is_random, groups):
        groups[cause].sort(key=lambda case: len(case.record.call))
    order = sorted(groups, key=lambda each: (each.rank, is_random(each), each.owner.casefold(), -len(groups[each])))
    return {cause: groups[cause] for cause in order}


def _group(cause: _Cause, members: Sequence[_Case]) -> dict[str, Any]:
    """Its scripts are compressed until it is opened."""
    first, scripts = members[0].record, _scripts(members)
    return {
        # The address names it by this, which is the same in the report of another run.
        "id": f"{zlib.crc32(json.dumps([first.status, *cause[1:]]).encode()):08x}",
        "status": cause.rank,
        "stage": cause.stage,
        "cause": cause.text,
        "program": first.call if first.op == FUZZ_OP and first.status.failed else "",
        "cells": [[*cell, count] for cell, count in Counter(member[:2] for member in members).items()],
        "scripts": _packed(list(scripts)) if any(scripts) else "",
    }


def _cases(groups: Iterable[Sequence[_Case]]) -> str:
    """The cases of each group. What many of them say alike is held once, and given by its number."""
    texts: dict[Hashable, int] = {}

    def number(text: Hashable) -> int:
        return texts.setdefault(text, len(texts))

    rows = []
    for members in groups:
        scripts = _scripts(members)
        rows.append([_row(case, number, scripts[case.record.reproducer]) for case in members])
    return _packed([list(texts), rows])


def _row(case: _Case, number: Callable[[Hashable], int], script: int) -> list[int | str]:
    record = case.record
    notes = (*record.notes, *([f"Known failure: {record.known}"] if record.known else []))
    shared = map(number, (record.message, notes, _operations([record.ops])))
    return [case.subject, case.column, record.call, record.case, script, *shared]


def _scripts(members: Iterable[_Case]) -> dict[str, int]:
    return {script: number for number, script in enumerate(dict.fromkeys(each.record.reproducer for each in members))}


def _operations(graphs: Iterable[str]) -> str:
    """Without TorchScript's constants and containers, which are in every graph."""
    return ", ".join(dict.fromkeys(op for ops in graphs for op in ops.split() if not op.startswith("prim::")))


def _packed(value: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value, separators=(",", ":")).encode())).decode()
