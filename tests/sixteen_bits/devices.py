"""What this CPU can do in 16 bits, and models to try it with."""

import functools
import json
import math
from pathlib import Path

import openvino as ov
import torch

from examples.sixteen_bits import models, more_models

CASES = more_models.CASES
BASIC = [name for name in CASES if getattr(models, name, None)]
REAL = {
    (name, precision): math.inf if error is None else error
    for name, row in json.loads(Path(more_models.__file__).with_name("measured.json").read_text()).items()
    for precision, error in row.items()
}
HINT = "INFERENCE_PRECISION_HINT"
HINTS = {"FP32": "f32", "FP16": "f16", "BF16": "bf16"}


def plain_error(model, module, inputs, config):
    got, wanted = torch.tensor(ov.Core().compile_model(model, "CPU", config)(inputs)[0]), module(*inputs).detach()
    return float(((got - wanted).norm() / wanted.norm()).nan_to_num(math.inf, math.inf))


def has(precision):
    return precision in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@functools.cache
def obeys(hint):
    """A CPU with AVX-512 emulates BF16 if it is told to. Without a hint: whether it chooses 16 bits itself."""
    module, inputs = CASES["feed_forward_fits"]()
    return (
        plain_error(ov.convert_model(module, example_input=inputs), module, inputs, {HINT: hint} if hint else {}) > 1e-5
    )


def only(report):
    (result,) = report.results
    return result
