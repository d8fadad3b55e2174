"""The command fuzz."""

import argparse
import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layer_tests.cli import campaigns

if TYPE_CHECKING:
    from layer_tests.campaign.definition import NamedCase
    from layer_tests.fuzz.plan import FuzzPlan

_SECONDS = 600
# The programs are tiny, so more than this is a runaway allocation. A GPU's libraries take a part of it.
_WORKER_GIB = 8
# Threads gain nothing on such small tensors, and their waiting takes the cores from the other processes.
_ENVIRONMENT = {"OMP_NUM_THREADS": "1"}
_AXES = {
    "mode": "trace (default), script, export or onnx",
    "device": "an OpenVINO device, CUDA or ORT (default: CPU)",
    "precision": "FP32 (default), FP16 or BF16",
    "shapes": "dynamic or static (default: each for half of the programs)",
}


def add_commands(commands: Any) -> None:
    fuzz = commands.add_parser("fuzz", help="find defects that only combinations of operations show")
    fuzz.description = "Checks random programs, and shrinks and groups those that fail. Exit 1: something was found."
    campaigns.add_flags(fuzz)
    fuzz.add_argument("--reproducer", type=Path, metavar="DIR", help="write a script for each kind of finding here")
    fuzz.add_argument("--seed", type=int, default=0, metavar="N", help="decides the programs (default: 0)")
    fuzz.add_argument(
        "--time", type=campaigns.seconds, metavar="SECONDS", help="default: 600, or no limit with --programs"
    )
    fuzz.add_argument("--programs", type=_count, metavar="N", help="run only the seed's first N programs")
    axes = fuzz.add_argument_group("axes", "Each may be repeated.")
    for name, text in _AXES.items():
        axes.add_argument(f"--{name}", action="append", default=[], metavar="NAME", help=text)
    fuzz.add_argument(
        "--timeout", type=campaigns.seconds, default=60, metavar="SECONDS", help="for each stage (default: 60)"
    )
    fuzz.set_defaults(run=_fuzz)


def _count(text: str) -> int:
    with contextlib.suppress(ValueError):
        if int(text) > 0:
            return int(text)
    raise argparse.ArgumentTypeError(f"must be a positive whole number, not {text!r}")


def _plan(given: argparse.Namespace) -> "FuzzPlan":
    from layer_tests.campaign.axes import chosen, device_names
    from layer_tests.fuzz.plan import FuzzPlan, FuzzTarget
    from layer_tests.options import MODES, PRECISIONS, SHAPES

    modes = chosen(given.mode, MODES, "mode") or ["trace"]
    precisions = chosen(given.precision, PRECISIONS, "precision") or ["FP32"]
    targets = tuple(itertools.starmap(FuzzTarget, itertools.product(modes, device_names(given.device), precisions)))
    shapes = tuple(sorted(chosen(given.shapes, SHAPES, "value of shapes") or SHAPES))
    return FuzzPlan(given.seed, targets, shapes, given.timeout, given.programs)


def _cases(plan: "FuzzPlan") -> "Iterator[NamedCase]":
    """Only the processes that run cases import torch."""
    from layer_tests.fuzz.cases import named_cases

    return named_cases(plan)


def _fuzz(given: argparse.Namespace) -> int:
    from layer_tests.campaign.definition import Campaign
    from layer_tests.fuzz.tally import Tally, check_folder
    from layer_tests.results.result import Status

    known, plan = campaigns.known_failures(given), _plan(given)
    if given.reproducer:
        check_folder(given.reproducer, [given.results, *given.known_failures])
    tally = Tally(given.reproducer, len(plan.targets))
    cases, seconds = functools.partial(_cases, plan), given.time or (math.inf if given.programs else _SECONDS)
    campaign = Campaign(cases, known, seconds, endless=True, worker_gib=_WORKER_GIB, environment=_ENVIRONMENT)
    code = campaigns.run(campaign, given, tally)
    if given.reproducer:
        given.reproducer.mkdir(parents=True, exist_ok=True)
    if set(tally.statuses) == {Status.SKIPPED}:
        print(f"layer-tests: every case was skipped, so nothing was tested. {given.results} says why.", file=sys.stderr)
        return code or 1
    return code
