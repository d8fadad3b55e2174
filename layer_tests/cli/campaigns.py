"""The flags and the exit code of every command that runs many cases."""

import argparse
import contextlib
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from layer_tests.campaign.definition import Campaign
    from layer_tests.campaign.progress import Audience
    from layer_tests.results.known_failures import Entry

_MAX_PROCESSES = 1024
_PROBLEMS_SHOWN = 10


def add_flags(parser: argparse.ArgumentParser, needs_results: bool = True) -> None:
    add = parser.add_argument
    add("--results", required=needs_results, type=Path, metavar="FILE", help="the JSON Lines file to write")
    add("--resume", action="store_true", help="keep that file, and run only the cases that it lacks")
    add("-n", dest="processes", type=_processes, default="", metavar="N", help="processes, or auto (default: 1)")
    add("--tx", action="append", default=[], metavar="SPEC", help="an xdist worker: socket=HOST:PORT or ssh=HOST")
    add("--shard", default="1/1", metavar="I/N", help="run only the I-th of N parts, from 1/N to N/N")
    add("--known-failures", action="append", default=[], type=Path, metavar="FILE", help="what is known to fail")


def known_failures(given: argparse.Namespace) -> "list[Entry]":
    from layer_tests.results import output_files
    from layer_tests.results.known_failures import load

    output_files.check_apart([given.results], given.known_failures)
    return [entry for path in given.known_failures for entry in load(path)]


def run(campaign: "Campaign", given: argparse.Namespace, audience: "Audience | None" = None) -> int:
    """Exit 1: a case fails. Exit 2: none does, but one has no result."""
    from layer_tests.campaign import progress, selection, session
    from layer_tests.reports.totals import plain

    plan = session.RunPlan(given.results, given.resume, selection.shard_of(given.shard), given.processes, given.tx)
    ending = session.run(campaign, plan, audience or progress.Audience())
    problems = [f"no result for {each}" for each in ending.unanswered]
    problems += [f"a case passes, so the known failure is stale: {where}" for where in sorted(ending.stale)]
    for problem in problems[:_PROBLEMS_SHOWN] + ["… and more"] * (len(problems) > _PROBLEMS_SHOWN):
        print(f"layer-tests: {plain(problem)}", file=sys.stderr)
    if ending.unanswered:
        print("layer-tests: with --resume, the cases that have no result are tried again.", file=sys.stderr)
    return 1 if ending.failed else 2 if ending.unanswered else 0


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a positive number of seconds, not {text!r}")


def _processes(text: str) -> str:
    if text in ("", "auto", "logical") or (text.isdecimal() and int(text) <= _MAX_PROCESSES):
        return text
    raise argparse.ArgumentTypeError(f"must be a number of processes up to {_MAX_PROCESSES}, or auto, not {text!r}")
