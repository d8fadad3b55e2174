"""The saved model: reading it, timing it, and writing it where the user wants it."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from layer_tests.check import checking
from layer_tests.engine import progress
from layer_tests.engine.backends.openvino import OpenVino, Request
from layer_tests.engine.backends.openvino_devices import core
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options
from layer_tests.results import output_files
from layer_tests.results.result import CheckFailed, Stage

_TIMED_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 0.6, 3, 100


def read(path: Path) -> Any:
    """Into memory, so that the files may go."""
    import openvino

    reader = openvino.Core()
    reader.set_property({"ENABLE_MMAP": False})
    return reader.read_model(path)


def inference_seconds(runs: Sequence[tuple[Path, OpenVino]], tensors: Sequence[torch.Tensor]) -> list[float]:
    """In the worker. The models take turns, so that the machine's load falls on all alike."""
    progress.enter(Stage.COMPILE)
    compiled = [backend.compiled(core().read_model(path), backend.settings()) for path, backend in runs]
    progress.enter(Stage.INFER)
    requests = [Request(each) for each in compiled]
    for request in requests:
        request.infer(tensors)
    times: list[list[float]] = [[] for _ in runs]
    while len(times[0]) < _FEWEST_RUNS or (len(times[0]) < _MOST_RUNS and sum(map(sum, times)) < _TIMED_SECONDS):
        progress.enter(Stage.INFER)
        for request, own in zip(requests, times, strict=True):
            start = time.perf_counter()
            request.infer(tensors)
            own.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def save(workload: Workload, options: Options, model: Any, path: Path) -> None:
    import openvino

    path = path.expanduser()
    with output_files.replacing_ir(path) as draft:
        try:
            openvino.save_model(model, draft, compress_to_fp16=False)
        except RuntimeError as error:
            raise OSError(f"cannot write {path}: {error}") from None
        report = checking.run(workload, replace(options, ir=str(draft)))
        if not report.ok:
            raise CheckFailed(f"The saved model fails its check, so {path} was not written.\n{report}")
