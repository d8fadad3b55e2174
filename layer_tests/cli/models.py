"""The commands compare, locate and devices."""

import argparse
from pathlib import Path
from typing import Any

_MODEL = (
    "FILE.py:FUNCTION or PACKAGE.MODULE:FUNCTION, where FUNCTION() returns (module, inputs); or an exported FILE.pt2. "
    "It is code, and runs as such"
)
PRECISION_HELP = (
    "at which the loss is measured: FP16 or BF16 (predicted where the device lacks it), FP32 for defects alone, or "
    "DEFAULT to pin nothing (default: the device's own precision)"
)
LOSS_HELP = "what an output may lose in norm (default: 1%% for FP16 weights, 10%% for 16 bits, 50%% for quantisation)"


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
    add = parser.add_argument
    add("model", metavar="MODEL", help=_MODEL)
    inputs = ".npz, .npy, .safetensors or .pt, or a folder of them, in place of the model's own; repeatable"
    add("--inputs", type=Path, action="append", metavar="FILE", help=inputs)
    add("--ir", type=Path, metavar="FILE.xml", help="check this converted model against MODEL, its source")
    add("--max-loss", type=share, metavar="X", help=LOSS_HELP)
    add("--decode", type=int, metavar="N", help="step a language model's stateful --ir through N tokens after a prompt")
    add("--config", action="append", metavar="KEY=VALUE", help="a property for OpenVINO's compile_model; repeatable")
    add("--device", action="append", metavar="NAME", help="an OpenVINO device, CUDA or ORT; repeatable (default: CPU)")
    add(
        "--mode", action="append", metavar="NAME", help="trace (default), script, export (for .pt2) or onnx; repeatable"
    )
    add("--precision", metavar="NAME", help=PRECISION_HELP)
    add("--shapes", default="dynamic", metavar="NAME", help="dynamic (default) or static")
    add("--strict", action="store_true", help="judge the sign of zero too, and allow only a few ULP")
    add("--rtol", type=float, help="with --atol, replaces the rule for floats; neither is needed")
    add("--atol", type=float)
    add("--timeout", type=float, default=60, metavar="SECONDS", help="for each stage (default: 60)")
    add("--json", type=Path, metavar="FILE", help="write the result as JSON")
    add("--html", type=Path, metavar="FILE", help="write the result as one page")


def share(text: str) -> float:
    try:
        return float(text.strip()[:-1]) / 100 if text.strip().endswith("%") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no number such as 0.05 or 5%") from None


def _compare(given: argparse.Namespace) -> int:
    from layer_tests.cli.model_run import run

    return run(given, locating=False)


def _locate(given: argparse.Namespace) -> int:
    from layer_tests.cli.model_run import run

    return run(given, locating=True)


def _devices(given: argparse.Namespace) -> int:
    from layer_tests.cli.model_run import list_devices

    return list_devices()
