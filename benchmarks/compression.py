"""Pretrained models under NNCF: the verdict on each recipe, and `fix` beside NNCF's own accuracy control.

python -m benchmarks.compression recipes FOLDER MODEL [RECIPE ...]
python -m benchmarks.compression restoring FOLDER MODEL RECIPE

MODEL is a name in compressed_models.SUBJECTS. FOLDER keeps the compressed IRs for the next run.
"""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import openvino as ov
import psutil
import torch

import layer_tests
from benchmarks.compressed_models import CALIBRATION, SUBJECTS, Subject
from benchmarks.locate import table
from examples.saved_models.networks import spoil_scales
from examples.saved_models.recipes import RECIPES
from layer_tests.support import scratch

_SEARCHED, _OTHERS = 12, 24
# The aim is half of the loss on other inputs. The worst of those can lose more than the worst that was searched.
_SHARE = 0.4
_EXACT = {"INFERENCE_PRECISION_HINT": "f32"}


def recipes(folder: Path, subject: Subject, *names: str) -> None:
    """The scales of one layer in the middle are doubled."""
    (inputs,) = subject.inputs(CALIBRATION, 1)
    asked = {"precision": "FP32", "max_loss": 1e6, "other_inputs": False, "timeout": 600}
    for name in names or RECIPES:
        try:
            model = ov.Core().read_model(path := subject.ir(name, folder))
        except Exception as error:
            print(f"| {subject.name} | {name} | NNCF fails: {error!r:.80} |", flush=True)
            continue
        (sound,) = layer_tests.check(subject.module, inputs, ir=path, **asked).results
        layers = [each for each in model.get_ordered_ops() if _is_layer(each)]
        spoil_scales(layer := layers[len(layers) // 2], 2)
        first = layer_tests.locate(subject.module, inputs, ir=model, **asked).first
        cells = [subject.name, name, sound.status, f"{sound.loss or 0:.1%}", layer.get_friendly_name()]
        print("|", " | ".join([*cells, first.module_path if first else "NOT FOUND", *sound.notes]), "|", flush=True)


def _is_layer(node: ov.Node) -> bool:
    is_linear = node.get_type_name() in ("MatMul", "Convolution")
    return (
        is_linear and node.get_input_partial_shape(1).is_static and not node.get_friendly_name().startswith("MatMul_")
    )


def restoring(folder: Path, subject: Subject, recipe: str) -> None:
    """The budget is a share of the worst loss. Every loss and inference time is taken in plain OpenVINO."""
    searched, others = subject.inputs(CALIBRATION, _SEARCHED), subject.inputs(CALIBRATION + _SEARCHED, _OTHERS)
    with torch.no_grad():
        given, unseen = ([(x.numpy(), subject.module(x).numpy()) for (x,) in each] for each in (searched, others))
    paths = {"FP32": subject.ir("fp32", folder), recipe: subject.ir(recipe, folder)}
    budget = max(_losses(_compiled(paths[recipe]), given)) * _SHARE
    calibration = [x.numpy() for (x,) in subject.inputs(0, CALIBRATION)]
    with scratch.folder() as own:
        asked = {"ir": paths[recipe], "max_loss": budget, "precision": "DEFAULT", "config": _EXACT, "timeout": 600}
        start = _used_seconds()
        asked["progress"] = lambda text: (
            "input " in text or print(f"{_used_seconds() - start:5.0f} s {text}", flush=True)
        )
        fixed, seconds = _cpu_seconds(lambda: layer_tests.fix(subject.module, searched[0], searched[1:], **asked))
        print(fixed, flush=True)
        searches = {"fix": seconds}
        models = {"fix": fixed.model}
        scope = eval(fixed.ranking.ignored_scope, {"nncf": nncf, "model": (anew := subject.converted())})
        models["its scope, on a new conversion"] = RECIPES[recipe](anew, calibration, ignored_scope=scope)
        if recipe == "quantize":
            plain = _cpu_seconds(lambda: RECIPES[recipe](ov.Core().read_model(paths["FP32"]), calibration))[1]
            models["NNCF"], seconds = _cpu_seconds(lambda: _controlled(paths["FP32"], calibration, given, budget))
            searches["NNCF"] = seconds - plain
        for number, (name, model) in enumerate(models.items()):
            paths[name] = own / f"{number}.xml"
            ov.save_model(model, paths[name], compress_to_fp16=False)
        compiled = {name: _compiled(path) for name, path in paths.items()}
        times = _inference_seconds(list(compiled.values()), given[0][0])

        def row(name: str, seconds: float) -> list[str]:
            layers = filter(_is_layer, ov.Core().read_model(paths[name]).get_ordered_ops())
            floats = sum(each.input_value(1).get_node().get_type_name() == "Constant" for each in layers)
            worst, *other = max(_losses(compiled[name], given)), *_losses(compiled[name], unseen)
            losses = (f"{each:.1%}" for each in (worst, max(other), statistics.mean(other)))
            size, search = paths[name].with_suffix(".bin").stat().st_size, searches.get(name)
            return [
                name,
                str(floats),
                *losses,
                f"{size / 1e6:.1f}",
                f"{seconds * 1e3:.1f}",
                f"{search:.0f}" if search else "",
            ]

        titles = [
            "layers in FP32",
            "worst loss",
            "worst on others",
            "mean on others",
            "MB",
            "ms",
            "CPU seconds of search",
        ]
        table([subject.name, *titles], map(row, paths, times))


def _controlled(fp32: Path, calibration: Sequence[Any], given: Sequence[Any], budget: float) -> ov.Model:
    def validate(compiled: Any, pairs: Sequence[Any]) -> tuple[float, list[float]]:
        scores = [1 - each for each in _losses(compiled, pairs)]
        return min(scores), scores

    data = nncf.Dataset(calibration), nncf.Dataset(given, lambda pair: pair[0])
    return nncf.quantize_with_accuracy_control(
        ov.Core().read_model(fp32), *data, validate, max_drop=budget, subset_size=CALIBRATION
    )


def _compiled(path: Path) -> Any:
    return ov.Core().compile_model(path, "CPU", _EXACT)


def _losses(compiled: Any, pairs: Sequence[Any]) -> list[float]:
    return [float(np.linalg.norm(compiled(x)[0] - wanted) / np.linalg.norm(wanted)) for x, wanted in pairs]


def _inference_seconds(models: Sequence[Any], x: Any) -> list[float]:
    """CPU time, with the models taking turns."""

    def once(model: Any) -> float:
        start = time.process_time()
        model(x)
        return time.process_time() - start

    return list(map(statistics.median, zip(*([once(each) for each in models] for _ in range(15)), strict=True)))


def _cpu_seconds(work: Callable[[], Any]) -> tuple[Any, float]:
    start = _used_seconds()
    return work(), _used_seconds() - start


def _used_seconds() -> float:
    """Of the CPU, with those of the worker."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


if __name__ == "__main__":
    # Starting the worker is no part of any time.
    layer_tests.check(torch.nn.ReLU(), torch.ones(4))
    {"recipes": recipes, "restoring": restoring}[sys.argv[1]](Path(sys.argv[2]), SUBJECTS[sys.argv[3]], *sys.argv[4:])
