"""The flags that compare, locate and fix share, and the options that they give."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from layer_tests.options import Options

_MODEL = (
    "FILE.py:FUNCTION or PACKAGE.MODULE:FUNCTION, where FUNCTION() returns (module, inputs); or an exported FILE.pt2. "
    "These are code, and run as such. Without a PyTorch model: FILE.xml or FILE.onnx, with --inputs. "
    "Or the name or folder of a Hugging Face model, whose --inputs may also be text, images or sound"
)
_INPUTS = ".npz, .npy, .safetensors or .pt, or a folder of them, in place of the model's own; repeatable"
_PRECISION = (
    "at which the loss is measured: FP16 or BF16 (predicted where the device lacks it), FP32 for defects alone, or "
    "DEFAULT to pin nothing (default: the device's own precision)"
)
_LOSS = "what an output may lose in norm (default: 1%% for FP16 weights, 10%% for 16 bits, 50%% for quantisation)"
_AGREEMENT = "the share of classes, tokens or boxes that must equal eager's; it replaces the default of --max-loss"
_BATCH = "split each file along its first dimension, into inputs of N rows (default: as the model's own example)"


def add_flags(parser: argparse.ArgumentParser, makes_one_model: bool = False) -> None:
    """A command that `makes_one_model` takes one mode and one device of OpenVINO."""
    add, repeatable = parser.add_argument, "" if makes_one_model else "; repeatable"
    add("model", metavar="MODEL", help=_MODEL)
    add("--inputs", type=Path, action="append", metavar="FILE", help=_INPUTS)
    add("--batch", type=_count, metavar="N", help=_BATCH)
    add("--ir", type=Path, metavar="FILE.xml", help="a converted model or optimum-intel's folder, made from MODEL")
    add("--decode", type=int, metavar="N", help="steps for --ir: a language model's further tokens, or a denoiser's")
    add("--trust-remote-code", action="store_true", help="let the code that comes with a Hugging Face model run")
    devices = "an OpenVINO device" + ("" if makes_one_model else ", CUDA or ORT")
    add("--device", action="append", metavar="NAME", help=f"{devices}{repeatable} (default: CPU)")
    modes = "trace (default), script, export (for .pt2) or onnx"
    add("--mode", action="append", metavar="NAME", help=modes + repeatable)
    add("--precision", metavar="NAME", help=_PRECISION)
    add("--max-loss", type=_share, metavar="X", help=_LOSS)
    add("--min-agreement", type=_share, metavar="X", help=_AGREEMENT)
    add("--config", action="append", metavar="KEY=VALUE", help="a property for OpenVINO's compile_model; repeatable")
    add("--shapes", default=Options.shapes, metavar="NAME", help="dynamic (default) or static")
    add("--strict", action="store_true", help="judge the sign of zero too, and allow only a few ULP")
    add("--rtol", type=float, help="with --atol, replaces the rule for floats; neither is needed")
    add("--atol", type=float)
    add(
        "--timeout",
        type=float,
        default=Options.timeout,
        metavar="SECONDS",
        help="for each stage (default: %(default)s)",
    )
    add("--json", type=Path, metavar="FILE", help="write the result as JSON")


def options_of(given: argparse.Namespace) -> Options:
    """The default mode depends on the model, so it is chosen once that is loaded."""
    named: tuple[str, ...] = ("precision", "shapes", "strict", "rtol", "atol", "timeout", "ir", "decode")
    named += ("max_loss", "min_agreement")
    modes, devices = tuple(given.mode or Options.modes), tuple(given.device or Options.devices)
    return Options(modes, devices, config=_config(given.config or ()), **{name: getattr(given, name) for name in named})


def _share(text: str) -> float:
    try:
        return float(text.strip()[:-1]) / 100 if text.strip().endswith("%") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no number such as 0.05 or 5%") from None


def _count(text: str) -> int:
    if not (text.strip().isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number from 1 on")
    return int(text)


def _config(pairs: Sequence[str]) -> dict[str, str]:
    config: dict[str, str] = {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        if not (key and value):
            raise ValueError(f"--config takes KEY=VALUE, such as KV_CACHE_PRECISION=u8, not {pair!r}")
        if config.setdefault(key.upper(), value) != value:
            raise ValueError(f"--config gives {key} twice, as {config[key.upper()]} and as {value}")
    return config
