"""The devices of this machine. They are listed in the worker, because a driver can crash."""

import functools
from collections.abc import Iterable

import cachetools

from layer_tests.engine import worker
from layer_tests.engine.backends import cuda
from layer_tests.engine.backends.base import Backend
from layer_tests.engine.backends.registry import NAMED, backend_of
from layer_tests.results.result import Stage
from layer_tests.support.errors import WorkerUnavailable
from layer_tests.support.names import suggestion


def available() -> dict[str, str]:
    """Every device, with its full name."""
    return {name: title for kind in map(backend_of, ["CPU", *NAMED]) for name, title in _listed(kind).items()}


def resolve(devices: Iterable[str]) -> tuple[str, ...]:
    """The devices as their back ends spell them. A `ValueError` names one that is absent."""
    return tuple(dict.fromkeys(map(_resolve, devices)))


@functools.cache
def cuda_obstacle() -> str:
    """Why the kernels of custom_ops cannot be tested here, or nothing."""
    if not _listed(cuda.Cuda):
        return f"{cuda.OTHER_SYSTEM or 'no GPU was found'}."
    outcome = worker.run(cuda.obstacle, timeout=cuda.BUILD_SECONDS, stage=Stage.COMPILE)
    # A build that dies is no reason to leave CUDA out: each test then fails with it.
    return "" if outcome.failure else outcome.value


def _resolve(device: str) -> str:
    name = device.strip().upper()
    backend = backend_of(name)
    for needed in backend.needs(name):
        if needed not in _listed(backend):
            if backend.absence:
                raise ValueError(f"the device {name} is not available: {backend.absence}")
            hint = suggestion(needed, [*available(), *NAMED])
            raise ValueError(f"the device {needed!r} is not available.{hint} Here are: {', '.join(available())}.")
    return name


@cachetools.cached({})
def _listed(backend: type[Backend]) -> dict[str, str]:
    outcome = worker.run(backend.devices, timeout=300)
    if outcome.failure:
        raise WorkerUnavailable(f"listing the devices failed: {outcome.message}")
    return outcome.value
