"""Each architecture of transformers as a case: a tiny random model, on other batch sizes and lengths too."""

import functools
import importlib.util
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests.campaign.axes import chosen
from layer_tests.campaign.definition import CaseResult, NamedCase
from layer_tests.check import checking
from layer_tests.engine.judge.message import describe
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.workload import Workload, parameters_of
from layer_tests.options import SHAPES, Options
from layer_tests.reproducer import models, script_for
from layer_tests.results.result import Result, Stage, Status
from layer_tests.sweep import tiny_models
from layer_tests.sweep.axes import Axes

_MOST_WEIGHTS, _MOST_ELEMENTS = 20_000_000, 4_000_000


@dataclass(frozen=True)
class TinyModel:
    workload: Workload
    source: str


class NoTinyModel(Exception):
    """The rules that shrink a configuration, or those that make inputs, do not suit the architecture."""


def named_cases(axes: Axes, timeout: float) -> Iterator[NamedCase]:
    """A `ValueError` names what is misspelt or missing."""
    if not importlib.util.find_spec("transformers"):
        raise ValueError("transformers is missing: pip install 'layer-tests[huggingface]'")
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    known = sorted(MODEL_MAPPING_NAMES)
    names, shapes = chosen(axes.models or (), known, "architecture"), chosen(axes.shapes, SHAPES, "value of shapes")
    settings = (axes.modes or ["trace"], shapes or ["dynamic"], axes.devices or ["CPU"], axes.precisions or ["FP32"])
    return (
        NamedCase(
            f"transformers.{name}[{mode}-{shape}-{device}-{precision}]",
            functools.partial(_run, name, Options((mode,), (device,), precision, shape, timeout=timeout)),
        )
        for name, mode, shape, device, precision in itertools.product(names or known, *settings)
    )


def tiny_model(name: str, timeout: float = 60) -> TinyModel:
    """The first that eager PyTorch runs."""
    import transformers

    transformers.logging.set_verbosity_error()
    reasons = []
    for narrowed in tiny_models.NARROWINGS:
        try:
            config = transformers.AutoConfig.for_model(name)
            settings = list(tiny_models.settings_of(config, narrowed))
            # Without memory for its weights, since it may still be huge.
            with torch.device("meta"):
                sketch = models.execute(tiny_models.source_of(name, settings, []))["model"].model
            if (count := sum(each.numel() for each in (*sketch.parameters(), *sketch.buffers()))) > _MOST_WEIGHTS:
                raise NoTinyModel(f"it still has {count:,} weights")
            return _running(name, settings, sketch, timeout)
        except Exception as error:
            kind = "" if isinstance(error, NoTinyModel) else f"{type(error).__name__}: "
            reasons.append(kind + str(error).strip().partition("\n")[0][:300])
    raise NoTinyModel(reasons[0])


def _running(name: str, settings: list[tuple[str, Any]], sketch: Any, timeout: float) -> TinyModel:
    reasons = []
    for inputs in tiny_models.input_names(type(sketch), parameters_of(sketch)):
        calls = tiny_models.calls_for(sketch.config, inputs)
        if sum(each.numel() for each in calls[-1].tensors) > _MOST_ELEMENTS:
            reasons.append("its inputs are too large")
            continue
        source = tiny_models.source_of(name, settings, inputs)
        names = {at: f"batch size {rows} and length {length}" for at, (rows, length) in enumerate(tiny_models.SIZES)}
        workload = Workload(models.execute(source)["model"], calls, names=names)
        if not (refusal := EagerReference(workload, timeout, "later").refusal):
            return TinyModel(workload, source)
        reasons.append(refusal.message)
    raise NoTinyModel(next(iter(reasons), "it takes no text, image or sound"))


def _run(name: str, options: Options) -> list[CaseResult]:
    fields = {"op": f"transformers.{name}", "dtype": "float32", "shapes": options.shapes}
    try:
        tiny = tiny_model(name, options.timeout)
    except NoTinyModel as obstacle:
        message, (mode,), (device,) = f"No tiny model could be made: {obstacle}", options.modes, options.devices
        skipped = Result(Status.SKIPPED, Stage.REFERENCE, mode, device, options.precision, message)
        return [CaseResult(replace(skipped, cause="No tiny model could be made"), fields)]
    workload = tiny.workload if options.shapes == "dynamic" else tiny.workload.only([0])
    (result,) = checking.run(workload, options).results
    described = (f"{key}={describe(x)}" for key, x in zip(workload.input_names, workload.calls[0].tensors, strict=True))
    fields["call"] = f"{name}({', '.join(described)})"
    try:
        fields["reproducer"] = script_for(workload, options, result, 0, tiny.source) if result.status.failed else ""
    except ValueError as error:
        result = result.noting(f"There is no reproducer: {error}.")
    return [CaseResult(result, fields, [fields["op"]])]
