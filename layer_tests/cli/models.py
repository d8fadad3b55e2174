"""The commands compare, locate and devices."""

import argparse
from pathlib import Path
from typing import Any

from layer_tests.cli.model_flags import add_flags


def add_commands(commands: Any) -> None:
    compare = commands.add_parser("compare", help="check a model on each device against eager PyTorch")
    compare.description = "Checks a model on each device against eager PyTorch, and the devices against each other."
    _add_arguments(compare)
    compare.set_defaults(run=_compare)

    locate = commands.add_parser("locate", help="find the operations of a model that a device gets wrong")
    locate.description = "Finds the operations that a device gets wrong, crashes on or lacks, with their source lines."
    _add_arguments(locate)
    locate.add_argument("--reproducer", type=Path, metavar="DIR", help="write a script for each culprit there")
    budget = "MiB of intermediate values to compare at a time (default: 256)"
    locate.add_argument("--budget", type=float, metavar="MIB", help=budget)
    locate.set_defaults(run=_locate)

    devices = commands.add_parser("devices", help="list the devices of this machine")
    devices.description = "Lists the devices of this machine, and the precisions in which each can compute."
    devices.set_defaults(run=_devices)


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser)
    parser.add_argument("--html", type=Path, metavar="FILE", help="write the result as one page")


def _compare(given: argparse.Namespace) -> int:
    from layer_tests.cli.model_run import run

    return run(given, locating=False)


def _locate(given: argparse.Namespace) -> int:
    from layer_tests.cli.model_run import run

    return run(given, locating=True)


def _devices(given: argparse.Namespace) -> int:
    from layer_tests.cli.model_run import list_devices

    return list_devices()
