"""The command fuzz."""

import argparse
import contextlib
import itertools
import math
import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterable

    from layer_tests.fuzz.plan import Plan
    from layer_tests.fuzz.tally import Tally
    from layer_tests.results.results_file import Writer

_SECONDS = 600
_LOG_SECONDS = 60
# Windows cannot wait for more at once.
_MAX_PROCESSES = 61 if sys.platform == "win32" else 256
_AXES = {
    "mode": "trace (default), script, export or onnx",
    "device": "an OpenVINO device, CUDA or ORT (default: CPU)",
    "precision": "FP32 (default), FP16 or BF16",
    "shapes": "dynamic or static (default: each for half of the programs)",
}


def add_commands(commands: Any) -> None:
    fuzz = commands.add_parser("fuzz", help="find defects that only combinations of operations show")
    fuzz.description = "Checks random programs, and shrinks and groups those that fail. Exit 1: something was found."
    fuzz.add_argument("--results", required=True, type=Path, metavar="FILE", help="the JSON Lines file to write")
    fuzz.add_argument("--reproducer", type=Path, metavar="DIR", help="write a script for each kind of finding here")
    fuzz.add_argument("--seed", type=int, default=0, metavar="N", help="decides the programs (default: 0)")
    fuzz.add_argument("--time", type=_seconds, metavar="SECONDS", help="default: 600, or no limit with --programs")
    fuzz.add_argument("--programs", type=_count, metavar="N", help="run only the seed's first N programs")
    fuzz.add_argument("-n", dest="processes", type=_processes, default=1, metavar="N", help="processes, or auto")
    fuzz.add_argument("--shard", type=_shard, default=(1, 1), metavar="I/N", help="run only the I-th of N parts")
    fuzz.add_argument("--resume", action="store_true", help="keep that file, and run only the cases that it lacks")
    axes = fuzz.add_argument_group("axes", "Each may be repeated.")
    for name, text in _AXES.items():
        axes.add_argument(f"--{name}", action="append", default=[], metavar="NAME", help=text)
    fuzz.add_argument("--timeout", type=_seconds, default=60, metavar="SECONDS", help="for each stage (default: 60)")
    fuzz.add_argument("--known-failures", action="append", default=[], type=Path, metavar="FILE", help="what is known")
    fuzz.set_defaults(run=_fuzz)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a positive number of seconds, not {text!r}")


def _count(text: str) -> int:
    with contextlib.suppress(ValueError):
        if int(text) > 0:
            return int(text)
    raise argparse.ArgumentTypeError(f"must be a positive whole number, not {text!r}")


def _processes(text: str) -> int:
    if text in ("auto", "logical"):
        if sys.platform == "linux":
            return len(os.sched_getaffinity(0))
        return min(os.cpu_count() or 1, _MAX_PROCESSES)
    if not text.isdecimal() or int(text) > _MAX_PROCESSES:
        raise argparse.ArgumentTypeError(f"must be a number of processes up to {_MAX_PROCESSES}, or auto, not {text!r}")
    return max(1, int(text))


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise argparse.ArgumentTypeError(f"a shard is I/N, from 1/N to N/N, not {text!r}")
    return int(found[1]), int(found[2])


def _plan(given: argparse.Namespace) -> "Plan":
    from layer_tests.fuzz.plan import Plan, Setting
    from layer_tests.options import MODES, PRECISIONS, SHAPES
    from layer_tests.results import known_failures
    from layer_tests.support.names import choose

    def chosen(axis: str, known: Sequence[str], default: Sequence[str]) -> tuple[str, ...]:
        names = (choose(name, known, axis) for text in getattr(given, axis) for name in text.split(","))
        return tuple(dict.fromkeys(names)) or tuple(default)

    # HETERO:GPU,CPU is one device.
    devices = [name.strip().upper() for text in given.device for name in ([text] if ":" in text else text.split(","))]
    axes = (chosen("mode", MODES, MODES[:1]), devices or ["CPU"], chosen("precision", PRECISIONS, PRECISIONS[:1]))
    settings = tuple(itertools.starmap(Setting, dict.fromkeys(itertools.product(*axes))))
    known = tuple(entry for path in given.known_failures for entry in known_failures.load(path))
    shapes = tuple(sorted(chosen("shapes", SHAPES, SHAPES)))
    return Plan(given.seed, settings, shapes, given.timeout, known, given.programs, given.shard)


def _fuzz(given: argparse.Namespace) -> int:
    from rich.console import Console

    from layer_tests.fuzz import campaign
    from layer_tests.fuzz.tally import Tally, check_folder
    from layer_tests.results import output_files
    from layer_tests.results.results_file import Writer

    output_files.check_apart([given.results], given.known_failures)
    if given.reproducer:
        check_folder(given.reproducer, [given.results, *given.known_failures])
    plan, tally, ran = _plan(given), Tally(given.reproducer), False
    writer = Writer(given.results, keep=given.resume)
    try:
        if given.reproducer:
            given.reproducer.mkdir(parents=True, exist_ok=True)
        finished = _resume(given.results, tally) if given.resume else set()
        seconds = given.time or (math.inf if given.programs else _SECONDS)
        with contextlib.closing(campaign.run(plan, seconds, given.processes, finished)) as records:
            stale = _follow(records, writer, tally, len(plan.settings))
        ran = True
    finally:
        writer.close(ran)
        if ran or tally.statuses:
            tally.print(Console())
    for where in stale:
        print(f"layer-tests: a case passes, so the known failure is stale: {where}", file=sys.stderr)
    compared = any(status.failed or status == "pass" for status in tally.statuses)
    if tally.statuses and not compared:
        print(f"layer-tests: every case was skipped, so nothing was tested. {given.results} says why.", file=sys.stderr)
    return int(bool(stale or (tally.statuses and not compared)) or any(kind.unknown for kind in tally.kinds.values()))


def _resume(path: Path, tally: "Tally") -> set[str]:
    from layer_tests.results.results_file import FUZZ_OP, read

    earlier = read([path] if path.is_file() else [])
    for warning in earlier.warnings:
        print(f"layer-tests: warning: {warning}", file=sys.stderr)
    for record in earlier.records.values():
        if record.op == FUZZ_OP:
            tally.add(record)
    return earlier.finished


def _follow(records: "Iterable[dict[str, Any]]", writer: "Writer", tally: "Tally", settings: int) -> set[str]:
    """Writes each record and shows the progress. It gives the known failures that are stale."""
    from rich.console import Console

    from layer_tests.results.results_file import record_of

    console, stale, start, logged, line = Console(file=sys.stderr), set(), 0.0, time.monotonic(), ""
    with console.status("Starting") if console.is_terminal else contextlib.nullcontext() as status:
        for count, fields in enumerate(records):
            writer.append([fields])
            tally.add(record_of(fields))
            stale |= {fields["stale"]} - {None}
            start = start or time.monotonic()
            rate = count / settings / max(time.monotonic() - start, 1e-3)
            line = f"{count // settings + 1:,} programs, {rate:.1f} a second; kinds in combination: {len(tally.new)}"
            if status:
                status.update(line)
            elif time.monotonic() > logged + _LOG_SECONDS:
                logged = time.monotonic()
                print(line, file=sys.stderr, flush=True)
    if line:
        print(line, file=sys.stderr)
    return stale
