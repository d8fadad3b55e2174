"""From a workload and its options to jobs."""

from dataclasses import replace
from typing import Any

import cachetools
import torch

from layer_tests.engine import devices as known_devices
from layer_tests.engine import worker
from layer_tests.engine.backends.base import Backend
from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.backends.registry import backend_of
from layer_tests.engine.job import Job
from layer_tests.engine.judge import Criteria
from layer_tests.engine.many_calls import reference_for
from layer_tests.engine.model_file import ModelFile
from layer_tests.engine.references import pack
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options
from layer_tests.results.result import Stage


def default_modes(module: Any) -> tuple[str, ...]:
    return ("export",) if isinstance(module, torch.export.ExportedProgram) else ("trace",)


def completed(options: Options, module: Any) -> Options:
    """A file that stands for the module is also what the devices run, unless `ir` names another."""
    if not isinstance(module, ModelFile):
        return options
    if options.decode is not None:
        raise ValueError("decode needs the PyTorch model. With only a file, give each step as a further input.")
    return replace(options, ir=options.ir or module.path)


def jobs(workload: Workload, options: Options, judged: bool = True, same_draws: bool = True) -> list[Job]:
    """One for each device and mode. They share one reference, whose first eager run is made now.

    With `same_draws`, a random module gets the same numbers on both sides, where every device can take them.
    """
    if options.shapes == "static" and not workload.one_shape:
        raise ValueError('more_inputs has other shapes than inputs, which needs shapes="dynamic"')
    backends = [backend_of(device).of(device, options) for device in known_devices.resolve(options.devices)]
    if isinstance(workload.module, ModelFile) and (other := [b for b in backends if not isinstance(b, OpenVino)]):
        raise ValueError(f"{other[0].device} needs the PyTorch model, and only OpenVINO's devices run a file")
    for backend in backends if options.config else ():
        _require_config(backend, options.timeout)
    routes = [(capture, backend) for backend in backends for capture in backend.captures(options)]
    same_draws = same_draws and all(backend.takes_draws for backend in backends) and not workload.invariants
    reference = reference_for(workload, options.timeout, same_draws) if judged else None
    payload = reference.payload if reference else pack(workload)
    criteria = Criteria(options.fixed_precision, options.strict, options.rtol, options.atol)
    drawn = bool(reference and reference.known.same_draws)
    return [Job(payload, *route, reference, criteria, options.timeout, same_draws=drawn) for route in routes]


@cachetools.cached(cachetools.LRUCache(64), key=lambda backend, timeout: repr(backend))
def _require_config(backend: Backend, timeout: float) -> None:
    """A misspelt property is a wrong argument, and no failure of the model."""
    outcome = worker.run(backend.refusal, timeout=timeout, stage=Stage.COMPILE)
    if refusal := f"{backend.device} fails with this config. {outcome.message}" if outcome.failure else outcome.value:
        raise ValueError(refusal)
